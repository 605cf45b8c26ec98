"""Jobs of a task that a worker does not know wait for one that does."""

import os
import random

import pytest

from tests.support.stores import DAY, ids, succeed


def test_a_task_that_nobody_knows_is_a_dead_letter_after_a_day(store):
    main = store(budget=1)
    [unknown] = main.submit(task="typo")
    assert main.claim() == []
    main.advance(DAY - 1)
    assert main.maintain().given_up == 0
    main.advance(1)
    assert main.maintain().given_up == 1
    info = main.info(unknown)
    assert (info.state, info.attempts, info.error.type) == ("failed", 0, "UnknownTask")


def test_old_workers_with_a_backlog_leave_a_slot_for_a_new_task(store):
    main = store(budget=1)
    [new] = main.submit(task="b")
    main.submit(50)
    old = main.claim()
    assert main.claim(tasks="a b") == []
    assert main.claim(1, map(succeed, old)) == []
    assert ids(main.claim(tasks="a b")) == [new]


def test_jobs_of_unknown_tasks_keep_their_turns_and_outlast_a_day_if_a_worker_knows_them(store):
    main = store(budget=1)
    main.submit(300, task="b", key="A")
    [quiet] = main.submit(task="b", key="B")
    while main.exchange(1).startable:
        pass
    started, claims = [], []
    for _ in range(30):
        claims = main.claim(1, map(succeed, claims), tasks="b")
        started += ids(claims)
        main.advance(DAY // 24)
        main.maintain(recover=False)
    assert (quiet in started[:2], main.metrics().dead) == (True, 0)


def starts_of(main, workers, rounds):
    """The ids that start as workers with these tasks take one job each in turn."""
    started = []
    for tasks in workers * rounds:
        while not (exchanged := main.exchange(1, tasks=tasks)).claim_reply.claims and exchanged.startable:
            pass
        started += ids(exchanged.claim_reply.claims)
        main.exchange(settle=map(succeed, exchanged.claim_reply.claims), tasks=tasks)
    return started


@pytest.mark.parametrize("key_budget", [None, 1])
@pytest.mark.parametrize("key", ["quiet", "busy0", None])
def test_a_job_that_an_old_worker_passes_over_keeps_its_turn(store, key, key_budget):
    main = store(budget=5, key_budget=key_budget)
    [new] = main.submit(task="b", key=key)
    main.submit(200, keys=[f"busy{n % 4}" for n in range(200)])
    assert new in starts_of(main, ["a", "a", "a", "a", "a", "a b"], 1)
    [new] = main.submit(task="b", key="later")
    assert new in starts_of(main, ["a", "a", "a b"], 3)


def test_each_task_that_was_set_aside_gets_its_turn(store):
    main = store(budget=5)
    main.submit(30, task="b", key="B")
    [other] = main.submit(task="c", key="C")
    assert other in starts_of(main, ["a", "b c"], 2)


@pytest.mark.parametrize("key", ["quiet", None])
def test_a_flood_that_was_set_aside_does_not_go_before_the_queue(store, key):
    main = store(budget=5)
    main.submit(100, task="b", key="flood")
    assert main.claim() == []
    quiet = main.submit(3, key=key)
    assert set(quiet) < set(starts_of(main, ["a b"], 7))


def test_priorities_hold_among_jobs_that_were_set_aside(store):
    main = store(budget=5)
    main.submit(10, task="b", keys=[f"k{n}" for n in range(10)])
    assert main.claim() == []
    urgent = main.submit(2, task="b", key="k5", priority=1)
    assert starts_of(main, ["a", "b"], 2) == urgent


def test_a_key_at_its_limit_holds_up_no_other_that_was_set_aside(store):
    main = store(budget=5, key_budget=2)
    main.submit(50, task="b", key="capped", priority=1)
    [other] = main.submit(task="b", key="other")
    assert main.claim() == []
    assert len(main.claim(2, tasks="b")) == 2
    assert ids(main.claim(tasks="b")) == [other]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLEET_TEST_SEEDS", 12))))
def test_no_key_waits_long_whatever_tasks_the_workers_know(store, seed):
    chance = random.Random(seed)
    main = store(budget=5, key_budget=chance.choice([None, 1, 3]))
    job_keys = ["", "k1", "k2", "k3", "k4"]
    key_of = {}
    for key in job_keys:
        tasks = chance.choice(["a", "b", "c", "ab", "abc"])
        for _ in range(10):
            key_of |= dict.fromkeys(main.submit(8, task=chance.choice(tasks), key=key), key)
    workers = [chance.choice(["a", "a b", "b"]) for _ in range(chance.randint(1, 3))] + ["a b c"]
    for _ in range(3):
        # The last worker alone would serve each key twice in this time.
        assert {key_of[job] for job in starts_of(main, workers, 2 * len(job_keys))} == set(job_keys)
        if len(workers) > 2:
            workers.pop(0)


def test_a_repair_removes_the_turn_of_a_job_that_is_no_longer_set_aside(store):
    main = store(budget=1)
    [job] = main.submit(task="b", key="A")
    assert main.claim() == []
    main.client.delete(main.keys.named("unknown"))
    main.client.hincrby(main.keys.state, "writes:begun")
    main.maintain()
    assert (main.size("turns"), ids(main.claim(tasks="b"))) == (1, [job])
