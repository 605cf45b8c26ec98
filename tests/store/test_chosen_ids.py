"""An id that the caller chose names one job for as long as that job, its outcome or its lease is kept."""

import pytest

from fleet import ConfigError
from tests.support.stores import DAY, ERROR, fail, ids, large, succeed


def offer(main, *short_ids, **options):
    return main.offer(short_ids, chosen_ids=True, **options)


def test_the_id_is_taken_in_every_state_and_the_first_job_stays(store):
    main = store(budget=1)

    def assert_taken(state):
        again = offer(main, "job", payload=b"second", dispatch="caller")
        assert (again.letters, again.claim_reply, main.info("job").state) == ("=", None, state)

    assert offer(main, "job", "job", payload=b"first").letters == "+="
    assert_taken("queued")
    [claim] = main.claim()
    assert_taken("running")
    main.exchange(settle=[claim.retried(1, ERROR)])
    assert_taken("delayed")
    main.advance(1000)
    main.exchange(settle=map(fail, main.claim()))
    assert_taken("failed")
    main.revive("job")
    [claim] = main.claim()
    main.exchange(settle=[succeed(claim)])
    assert_taken("succeeded")
    assert (claim.payload, main.metrics().submitted, main.metrics().shed) == (b"\nfirst", 1, 0)


def test_a_taken_id_needs_no_room_and_a_resent_request_gets_its_first_answer(store):
    main = store(budget=1, max_queue=2)
    main.twice = True
    assert offer(main, "a", "b").letters == "++"
    assert offer(main, "b", "a", "c").letters == "=="


@pytest.mark.parametrize("swept", [False, True])
def test_the_id_is_free_once_the_outcomes_time_is_up(store, swept):
    main = store(budget=3)
    offer(main, "a", "ab", "b")
    main.exchange(settle=[succeed(claim, 10, large("old")) for claim in main.claim(3)])
    main.advance(9_999)
    assert offer(main, "a").letters == "="
    main.advance(1)
    if swept:
        main.maintain()
    assert offer(main, "a", payload=large("new")).letters == "+"
    # The sweep of the outcomes that ended with it must not take the new job along.
    main.maintain()
    [claim] = main.claim(3)
    assert (claim.payload, claim.attempt, main.size("outcomes"), main.size("blobs")) == (b"\n" + large("new"), 1, 0, 1)


def test_using_ids_again_forgets_no_more_outcomes_than_there_are_ids(store):
    main, chosen = store(budget=256), [f"job{n}" for n in range(10)]
    for short_id in chosen:
        offer(main, short_id), main.submit(99)
        main.exchange(settle=[succeed(claim, 10) for claim in main.claim(100)])
    main.advance(10_000)
    assert (offer(main, *chosen).letters, main.size("outcomes")) == ("+" * 10, 990)


def test_the_id_stays_taken_while_the_work_of_a_forgotten_job_runs_on(store):
    main = store(budget=2, lease=3600)
    offer(main, "job", keep=1000)
    [claim] = main.claim()
    main.cancel("job")
    main.advance(1000)
    assert offer(main, "job").letters == "="
    main.exchange(settle=[claim.released(0)])
    assert offer(main, "job").letters == "+"


def test_a_worker_that_lost_the_old_job_cannot_settle_the_new_one(store):
    main = store(budget=1)
    offer(main, "job")
    [old] = main.claim()
    main.exchange(settle=[fail(old)])
    main.discard("job")
    offer(main, "job")
    assert ids(main.claim()) == ["job"]
    assert (main.exchange(settle=[succeed(old)]).refused, main.info("job").state) == ([old.token], "running")


def test_an_expired_job_frees_its_id_with_no_worker(store):
    main = store(budget=1)
    offer(main, "job", deadline=100, keep=1000)
    main.advance(100)
    assert (offer(main, "job").letters, main.metrics().expired) == ("=", 1)
    main.advance(1000)
    assert offer(main, "job").letters == "+"
    main.advance(DAY)
    main.maintain()
    assert ids(main.claim()) == ["job"]


@pytest.mark.parametrize("short_id", ["", "a b", "a/b", "a=b", "a{b", "a\n", "x" * 129])
def test_an_id_that_would_break_a_stored_line_is_refused(store, short_id):
    main = store(budget=1)
    with pytest.raises(ConfigError, match="job id"):
        offer(main, "fine", short_id)
    assert main.metrics().submitted == 0
