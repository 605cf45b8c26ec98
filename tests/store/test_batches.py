"""Redis gathers the jobs of a batch task into one slot."""

from itertools import groupby

import pytest

from fleet import Breaker, Quota
from fleet.store import formats
from fleet.util.ids import new_ids
from tests.support.stores import ERROR, ids, succeed


def slots(claims):
    return [
        ids(list(each)) for _, each in groupby(claims, lambda claim: claim.slot if b"/" in claim.slot else claim.id)
    ]


@pytest.mark.parametrize("key", [None, "k"])
def test_a_batch_starts_once_it_is_full(store, key):
    main, waiting = store(budget=2), []
    for _ in range(3):
        waiting += main.submit(1, key)
        reply = main.exchange(2, batches="a 4 1000")
        assert (reply.claim_reply.claims, reply.ready, main.metrics().in_flight) == ([], 0, 0)
    waiting += main.submit(3, key)
    assert slots(main.claim(2, batches="a 4 1000", worker="another")) == [waiting[:4]]
    assert (main.size("delayed"), main.info(waiting[4]).state) == (2, "queued")


def test_a_batch_starts_when_its_oldest_job_has_waited_max_wait(store):
    main = store(budget=2)
    waiting = main.submit()
    assert main.exchange(2, batches="a 4 1000").ask_again_in == 1
    main.advance(999)
    waiting += main.submit()
    assert main.exchange(2, batches="a 4 1000").ask_again_in == 0.001
    main.advance(1)
    assert slots(main.claim(2, batches="a 4 1000")) == [waiting]


def test_a_job_keeps_half_of_its_time_to_a_deadline(store):
    main = store(budget=2)
    waiting = main.submit()
    main.claim(2, batches="a 4 60000")
    waiting += main.submit(deadline=1000)
    assert main.exchange(2, batches="a 4 60000").ask_again_in == 0.5
    main.advance(500)
    assert slots(main.claim(2, batches="a 4 60000")) == [waiting]


def test_a_batch_that_waits_holds_back_no_other_job_and_takes_none_that_is_delayed(store):
    main = store(budget=2)
    cancelled, waiting = main.submit(2)
    main.submit(delay=1000)
    other = main.submit(task="b")
    assert ids(main.claim(2, batches="a 3 1000", tasks="a b")) == other
    main.cancel(cancelled)
    more = main.submit()
    assert main.claim(1, batches="a 3 1000") == []
    more += main.submit()
    assert slots(main.claim(1, batches="a 3 1000")) == [[waiting, *more]]


@pytest.mark.parametrize("keyed", [False, True])
def test_a_batch_is_filled_past_other_tasks_jobs_which_come_next(store, keyed):
    main, of_task = store(budget=1), {"a": [], "b": [], "c": []}
    for _ in range(6):
        for task, submitted in of_task.items():
            submitted += main.submit(1, task if keyed else None, task=task)
    started, claims = [], []
    for _ in range(3):
        claims = main.claim(1, map(succeed, claims), batches="a 3 0 b 3 0", tasks="a b c")
        started += slots(claims)
    assert started == [of_task["a"][:3], of_task["b"][:3], of_task["c"][:1]]


def test_jobs_without_a_key_are_not_starved_by_a_keys_batches(store):
    main = store(budget=1)
    main.submit(20, "k", task="b")
    plain, started, claims = main.submit(2), [], []
    for _ in range(4):
        claims = main.claim(1, map(succeed, claims), batches="b 3 0", tasks="a b")
        started += ids(claims)
    assert set(plain) < set(started)


def test_the_jobs_of_each_slot_are_next_to_each_other(store):
    main = store(budget=2)
    mixed = [main.submit(task=task)[0] for task in "ababab"]
    assert slots(main.claim(2, batches="a 3 0 b 3 0", tasks="a b")) == [mixed[::2], mixed[1::2]]


def test_the_jobs_of_a_key_with_a_budget_of_one_stay_in_order(store):
    main = store(budget=1, key_budget=1)
    first, [earlier], _ = main.submit(key="other"), main.submit(key="k", task="b"), main.submit(key="k")
    claims = main.claim(1, batches="a 3 0", tasks="a b")
    assert ids(claims) == first
    assert ids(main.claim(1, map(succeed, claims), batches="a 3 0", tasks="a b")) == [earlier]


def test_the_largest_batch_comes_whole(store):
    main = store(budget=2)
    queued = main.submit(1001)
    claims = [claim for _ in range(6) for claim in main.claim(1, batches="a 1000 60000")]
    assert slots(claims) == [queued[:1000]]


@pytest.mark.parametrize("setting", [{"rate": 1, "burst": 2}, {"quotas": {"requests": Quota(2, per=60)}}])
def test_a_batch_is_one_start(store, setting):
    main = store(budget=3, **setting)
    queued = main.submit(20)
    assert slots(main.claim(3, batches="a 4 0")) == [queued[:4], queued[4:8]]


def test_a_batch_costs_what_its_jobs_do(store):
    main = store(budget=3, quotas={"tokens": Quota(100, per=60)})
    queued = main.submit(20, cost={"tokens": 15})
    assert slots(main.claim(3, batches="a 4 0")) == [queued[:4], queued[4:6]]


def test_the_breakers_trial_is_one_job(store):
    main = store(budget=3, breaker=Breaker(min_calls=2, cooldown=1))
    main.submit(20)
    main.exchange(settle=[claim.failed(ERROR, 1, formats.FAULT) for claim in main.claim(1, batches="a 4 0")])
    main.advance(1000)
    assert len(main.claim(3, batches="a 4 60000")) == 1


@pytest.mark.parametrize("settings", [{}, {"key_budget": 2}])
def test_a_batch_may_have_a_job_of_each_of_many_keys(store, settings):
    main, queued = store(budget=1, **settings), new_ids(250)
    main.offer(queued, keys=[f"k{number}" for number in range(250)])
    claims = [claim for _ in range(2) for claim in main.claim(1, batches="a 250 60000")]
    assert sorted(ids(claims)) == sorted(queued)


def test_a_claim_passes_over_no_more_expired_jobs_for_opening_many_batches(store):
    main = store(budget=30)
    for _ in range(25):
        main.submit(), main.submit(190, task="b", deadline=10), main.submit()
    main.advance(10)
    assert main.exchange(30, batches="a 2 60000", tasks="a b").startable
    assert main.metrics().expired < 500
