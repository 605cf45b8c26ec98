"""An outcome that is forgotten before its time leaves nothing behind, and takes no other with it."""

import pytest

from fleet.store import jobs
from tests.support.stores import DAY, fail, ids, large, succeed


def forget(main, short_id):
    return main.run(jobs.forget(main.keys, main.sender.next(), short_id)) != "unfinished"


def test_every_kind_of_outcome_leaves_nothing(store):
    main = store(budget=3)
    small, big, dead = main.submit(3, payload=large("arguments"))
    [cancelled], [expired] = main.submit(delay=DAY), main.submit(delay=DAY, deadline=1)
    claims = main.claim(3)
    main.exchange(settle=[succeed(claims[0]), succeed(claims[1], value=large("value")), fail(claims[2])])
    main.cancel(cancelled)
    main.advance(1)
    main.twice = True
    assert all(forget(main, each) for each in (small, big, dead, cancelled, expired, "unknown"))
    assert main.left_over() <= {"dedup", "dedup_times", "timings"}
    assert main.client.hget(main.keys.named("state"), "results:bytes") == b"0"


@pytest.mark.parametrize("places", [[1, 2], [0, 5], [7, 0, 2, 4], range(8), [3, 3]])
def test_any_part_of_a_batch_can_be_freed(store, places):
    main = store(budget=8)
    ended = main.submit(8)
    main.exchange(settle=[succeed(claim, value=bytes(600)) for claim in main.claim(8)])
    assert main.run(jobs.free(main.keys, [ended[place] for place in places])) == (8, None)
    left = [each for place, each in enumerate(ended) if place not in places]
    assert main.listed("ended") == left[::-1]
    counted = sum(main.client.hstrlen(main.keys.named("outcomes"), each) for each in left)
    assert int(main.client.hget(main.keys.named("state"), "results:bytes")) == counted


def test_an_unfinished_job_stays(store):
    main = store(budget=1)
    running, queued = main.submit(2)
    main.claim()
    assert (forget(main, running), forget(main, queued)) == (False, False)
    assert (main.info(running).state, main.info(queued).state) == ("running", "queued")


def test_the_sweep_of_its_old_batch_spares_a_new_job_with_the_same_id(store):
    main = store(budget=3)
    main.offer(["a", "a.b", "b"], chosen_ids=True)
    main.exchange(settle=[succeed(claim, 10) for claim in main.claim(3)])
    forget(main, "a")
    assert main.listed("ended") == ["b", "a.b"]
    assert main.offer(["a"], chosen_ids=True).letters == "+"
    main.advance(10_000)
    main.maintain()
    assert (ids(main.claim()), main.size("outcomes")) == (["a"], 0)


def test_a_batch_that_is_rewritten_during_a_repair_names_no_unfinished_job(store):
    main = store(budget=2)
    main.offer(["a", "b"], chosen_ids=True)
    main.exchange(settle=[succeed(claim, 10) for claim in main.claim(2)])
    main.client.hdel(main.keys.named("outcomes"), "b")
    main.client.hset(main.keys.named("state"), "repair", "outcomes")
    forget(main, "a")
    assert (main.size("expiry"), main.size("finished")) == (0, 0)
    main.maintain()
