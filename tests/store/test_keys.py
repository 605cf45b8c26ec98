"""Keys take turns, and each stays within its cap."""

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
        main.exchange(settle=[claim.retried(1, ERROR) if detour == "retry" else claim.put_back(formats.CRASHED)])
    assert main.claim(5) == []
    main.advance(1000)
    claims = []
    for job in order:
        claims = main.claim(5, map(succeed, claims), tasks="a b")
        assert ids(claims) == [job]
    main.exchange(settle=[succeed(claims[0])])
    assert main.left_over() == {"outcomes", "expiry", "finished", "dedup", "dedup_times"}, "an idle key is free"


def test_a_raised_key_budget_frees_capped_keys(store):
    main = store(budget=10, key_budget=1)
    main.submit(5, key="A")
    main.claim(5)
    main.declare(budget=10, key_budget=3)
    main.maintain()
    assert len(main.claim(5)) == 2
