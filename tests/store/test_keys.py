"""Keys take turns, and each stays within its cap."""

import random
from collections import Counter

import pytest

from fleet.store import formats
from tests.support.stores import ERROR, ids, succeed


def test_a_second_tenant_starts_within_two_slots_of_a_flood(store):
    main = store(budget=1)
    main.submit(100_000, key="A")
    claims = main.claim()
    [quiet] = main.submit(key="B")
    started = []
    for _ in range(2):
        claims = main.claim(1, map(succeed, claims))
        started += ids(claims)
    assert quiet in started


def test_keys_and_jobs_without_one_take_turns(store):
    main = store(budget=9)
    owners = {job: key for key in (None, "A", "B") for job in main.submit(20, key=key)}
    assert Counter(owners[job] for job in ids(main.claim(9))) == {None: 3, "A": 3, "B": 3}


def test_capped_keys_cost_the_exchange_nothing(store):
    main = store(budget=20_000, key_budget=1)

    def cost(keys):
        for start in range(0, len(keys), 250):
            for copy in "xy":
                main.offer([copy + key for key in keys[start : start + 250]], keys=keys[start : start + 250])
        claims = []
        while batch := main.claim(256):
            claims += batch
        return main.commands(lambda: main.claim(5, map(succeed, claims[:5])))

    main.submit()
    main.exchange(settle=map(succeed, main.claim()))
    assert cost([f"few{n}" for n in range(10)]) == cost([f"many{n}" for n in range(10_000)])


@pytest.mark.parametrize("detour", ["retry", "crash", "unknown"])
def test_key_budget_1_keeps_strict_order(store, detour):
    main = store(budget=5, key_budget=1)
    order = main.submit(key="A", task="b") + main.submit(2, key="A")
    if detour != "unknown":
        [claim] = main.claim(5, tasks="a b")
        main.exchange(settle=[claim.retried(1, ERROR) if detour == "retry" else claim.crashed(ERROR)])
    assert main.claim(5) == []
    main.advance(1000)
    claims = []
    for job in order:
        claims = main.claim(5, map(succeed, claims), tasks="a b")
        assert ids(claims) == [job]
    main.exchange(settle=[succeed(claims[0])])
    assert main.left_over() - {"attempt_history"} == {"outcomes", "expiry", "finished", "dedup", "dedup_times"}, (
        "an idle key is free"
    )


def test_a_raised_key_budget_frees_capped_keys(store):
    main = store(budget=10, key_budget=1)
    main.submit(5, key="A")
    main.claim(5)
    main.declare(budget=10, key_budget=3)
    main.maintain()
    assert len(main.claim(5)) == 2


@pytest.mark.parametrize("key_budget", [None, 3])
@pytest.mark.parametrize("key_count", [3, 40, 300])
def test_large_batches_start_jobs_in_the_order_of_single_claims(server, store, key_count, key_budget):
    def order(most):
        server.client.flushall()
        main, chance, started = store(budget=1000, key_budget=key_budget), random.Random(key_count), []
        for part, priority in enumerate([0, 2, 0, -1]):
            # A few keys have most of the jobs, and key 0 stands for none.
            keys = [str(int(key_count * chance.random() ** 3) or "") for _ in range(100)]
            main.offer([f"j{part}-{n}" for n in range(100)], keys=keys, priority=priority)
        while claims := main.claim(most):
            started += ids(claims)
        return started

    singly = order(1)
    assert order(7) == order(256) == singly
    assert (len(singly) == 400) == (key_budget is None)


def test_a_batch_of_keyed_jobs_costs_one_read_a_key(store):
    main = store(budget=1000)
    for _ in range(4):
        main.submit(250, keys=[f"k{n}" for n in range(250)])

    def cost(batch):
        claims = main.claim(batch)
        return main.commands(lambda: main.claim(batch, map(succeed, claims)))

    cost(1)
    assert cost(120) - cost(20) == 100


def test_a_batch_that_is_put_back_keeps_each_keys_order(store):
    main = store(budget=100, key_budget=2)
    jobs = main.submit(200, keys=[f"k{n % 40}" for n in range(200)])
    claims = main.claim(100)
    assert set(ids(claims)) == set(jobs[:80])
    again = main.claim(100, [claim.put_back(formats.RELEASED) for claim in claims])
    assert set(ids(again[:40])) == set(jobs[:40]) and set(ids(again[40:])) == set(jobs[40:80])


def test_jobs_that_are_passed_over_cost_a_key_no_turn(store):
    main = store(budget=10)
    main.submit(30, key="A", deadline=1)
    main.submit(30, key="A", task="unknown")
    [a1, a2], [b1, b2] = main.submit(2, key="A"), main.submit(2, key="B")
    main.advance(1)
    assert ids(main.claim(4)) == [a1, b1, a2, b2]


@pytest.mark.parametrize("name", ["turns", "blocked", "running", "leases", "reserved"])
def test_a_repair_removes_the_member_that_half_a_batch_leaves(store, name):
    main = store(budget=5, key_budget=1)
    first, second = main.submit(2, key="none")
    [claim] = main.claim(5)
    size = main.size(name)
    # See bulk.expect_members.
    main.client.zadd(main.keys.named(name), {"none/-/" + " " * 64: 0})
    main.client.hincrby(main.keys.state, "writes:begun")
    main.maintain()
    assert (main.size(name), ids([claim])) == (size, [first])
    assert ids(main.claim(5, [succeed(claim)])) == [second]
