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
