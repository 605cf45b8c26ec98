"""Which domain a job goes to, and how domains and slot holders share the budget."""

from collections import Counter

import pytest

from fleet.store import work, workers
from tests.support.stores import succeed


def send_heartbeat(main, name, domain, accepting=True):
    main.maintain(domain=domain, heartbeat=work.WorkerRecord(name, 15, accepting, 4, False, {}, ""))


def test_a_job_goes_to_the_first_domain_with_a_live_worker(store):
    main = store(budget=10)

    def lands_in():
        main.submit(domains=["laptop", "canary", ""])
        return next(domain for domain in ("laptop", "canary", "") if main.claim(domain=domain))

    assert lands_in() == ""
    send_heartbeat(main, "one", "canary")
    assert lands_in() == "canary"
    send_heartbeat(main, "two", "laptop")
    assert lands_in() == "laptop"
    send_heartbeat(main, "two", "laptop", accepting=False)
    assert lands_in() == "canary"
    send_heartbeat(main, "three", "canary")
    main.run(workers.leave(main.keys, "canary", "one"))
    assert lands_in() == "canary"
    main.advance(15_000)
    assert lands_in() == ""
    main.maintain()
    assert not main.left_over() & {"workers", "domains"}


@pytest.mark.parametrize("budget", [1, 8])
def test_domains_with_backlogs_share_the_budget(store, budget):
    main = store(budget=budget)
    main.submit(500), main.submit(500, domains=["canary"])
    running, served = {"": main.claim(8), "canary": []}, Counter()
    for _ in range(20):
        for domain in ("canary", "", "", ""):
            running[domain] = main.claim(8, map(succeed, running[domain]), domain=domain)
            served[domain] += len(running[domain])
    assert served["canary"] >= 19 * budget // 2
    assert served[""] >= 10


def test_a_share_that_nobody_collects_goes_back(store):
    main = store(budget=1)
    main.submit(5), main.submit(domains=["canary"])
    claims = main.claim()
    main.claim(domain="canary")
    assert main.claim(1, map(succeed, claims)) == []
    main.advance(2500)
    assert main.claim()


def test_slot_waiters_get_their_turn_in_order_beside_a_backlog(store):
    main = store(budget=1)
    main.submit(100)
    claims = main.claim()
    assert (main.acquire("first"), main.acquire("second")) == (None, None)
    assert main.claim(1, map(succeed, claims)) == []
    assert main.acquire("second") is None
    assert main.acquire("first")
    main.release("first")
    assert main.acquire("second") is None, "the workers' turn"
    assert main.claim(1, map(succeed, main.claim())) == []
    assert main.acquire("second")


def test_a_waiter_that_has_died_is_forgotten_with_nobody_behind_it(store):
    main = store(budget=1)
    assert (bool(main.acquire("holder")), main.acquire("dead")) == (True, None)
    main.advance(3000)
    main.maintain()
    assert not main.left_over() & {"waiters", "waiter_times"}


def test_a_batch_counts_as_one_slot_of_its_domains_share(store):
    main, running = store(budget=8), {"batches": [], "single": []}
    main.submit(500, domains=["batches"]), main.submit(100, domains=["single"])
    for _ in range(20):
        for domain, size in (("batches", 10), ("single", 1)):
            ended, rest = running[domain][:size], running[domain][size:]
            batches = "a 10 0" if size > 1 else ""
            free = 8 - len(rest) // size
            running[domain] = rest + main.claim(free, map(succeed, ended), domain=domain, batches=batches)
    assert (len(running["batches"]), len(running["single"])) == (40, 4)


@pytest.mark.parametrize(("weight", "batches", "size"), [(3, "", 1), (1, "a 2 0", 2)])
def test_workers_of_one_domain_that_know_different_tasks_both_get_slots(store, weight, batches, size):
    main, running, served = store(budget=8), {"a": [], "b": []}, Counter()
    main.submit(100, task="a"), main.submit(50, task="b", weight=weight)
    for turn in range(40):
        main.advance(100)
        for task, count, settings in (("a", size, batches), ("b", 1, "")):
            ended, rest = running[task][:count], running[task][count:]
            claims = main.claim(8, map(succeed, ended), tasks=task, batches=settings)
            running[task] = rest + claims
            served[task] += len(claims) if turn >= 20 else 0
    assert min(served.values()) >= 5, served
