"""What the scripts promise of reserved jobs, beyond what the model states."""

import pytest

from fleet.model.records import ErrorInfo
from fleet.store import work
from fleet.store.formats import HAS_NO_SLOT
from tests.support.invariants import check_invariants
from tests.support.stores import Store, ids, succeed

LEASE_MS = 4000


def reserve(store, count, free=0, **options):
    return store.claim(free, reserve=count, short_tasks=b"a", **options)


def pass_time(store, seconds):
    """In steps too short to be taken for an outage."""
    for _ in range(seconds):
        store.advance(1000)
        store.maintain()


def test_nothing_is_reserved_while_another_domain_waits_for_a_slot(store):
    main = store(budget=1)
    main.submit(5)
    [holder] = main.claim()
    main.submit(domains=["canary"])
    assert main.claim(domain="canary") == []
    assert reserve(main, 3) == []
    main.exchange(settle=[succeed(holder)])
    main.exchange(settle=[succeed(claim) for claim in main.claim(domain="canary")], domain="canary")
    assert len(reserve(main, 3, free=1)) == 4


def test_nothing_is_reserved_while_a_caller_waits_for_a_slot(store):
    main = store(budget=1)
    main.submit(5)
    main.claim()
    assert not main.acquire("waiter")
    assert reserve(main, 3) == []


def test_nothing_is_reserved_during_a_repair(store):
    main = store(budget=1)
    main.submit(5)
    main.claim()
    main.client.hincrby(main.keys.state, "writes:begun")
    assert reserve(main, 3) == []
    main.maintain()
    assert len(reserve(main, 3)) == 3


def test_nothing_is_reserved_while_results_are_short_of_memory(own_server):
    main = Store(server := own_server("--maxmemory", "16mb"), budget=1)
    main.submit(60)
    while claims := main.claim():
        main.exchange(settle=[succeed(claims[0], value=bytes(2**20))])
    assert main.metrics().held_by_results
    assert reserve(main, 3) == []
    main.close()
    check_invariants(server.client)


def test_it_reserves_only_as_many_jobs_as_can_come_with_their_arguments(store):
    main = store(budget=1)
    jobs = main.submit(10, payload=bytes(600_000))
    claims = reserve(main, 9, free=1)
    assert 1 < len(claims) < 10 and ids(claims) == jobs[: len(claims)]
    assert not any(claim.lacks_payload for claim in claims)


def test_one_exchange_brings_no_more_jobs_than_one_can_settle(store):
    main = store(budget=10)
    main.submit(300)
    assert len(reserve(main, 300, free=10)) == work.MAX_EXCHANGE


def test_a_reserved_job_has_no_slot_to_hand_over(store):
    main = store(budget=1)
    main.submit(3)
    _, first, second = reserve(main, 2, free=1)
    assert main.exchange(settle=[succeed(first)], handovers=[(first, second)]).refused == [second.token]
    assert (main.metrics().in_flight, main.info(second.id.decode()).state) == (1, "queued")


def test_a_job_that_expires_while_it_is_reserved_has_not_started(store):
    main = store(budget=1)
    _, job = main.submit() + main.submit(deadline=2000)
    _, reserved = reserve(main, 1, free=1)
    main.advance(2000)
    info = main.info(job)
    assert (info.state, info.attempts, info.started_at, main.metrics().dead) == ("expired", 0, None, 0)
    assert "while the job waited" in info.error.message
    main.exchange(settle=[reserved.released(0)])
    assert (main.metrics().queued, main.size("unreported")) == (0, 1)


@pytest.mark.parametrize(
    ("settle", "attempts"),
    [
        (succeed, 2),
        (lambda claim: claim.released(0), 2),
        (None, 2),
        (lambda claim: claim.not_started(), 1),
        (lambda claim: claim.measured(b"+1"), 1),
    ],
    ids=["succeeded", "stopped", "lost", "not started", "measured"],
)
def test_a_cancel_counts_an_attempt_for_a_reserved_job_unless_its_worker_says_that_it_did_not_run(
    store, settle, attempts
):
    main = store(budget=1, lease=LEASE_MS / 1000)
    main.submit()
    main.claim()
    [job] = main.submit(key="k")
    # The error makes the outcome large, so its bytes are counted.
    main.exchange(settle=[reserve(main, 1)[0].retried(0, ErrorInfo("ValueError", "x" * 500))])
    [reserved] = reserve(main, 1)
    assert main.cancel(job)
    assert (main.info(job).attempts, main.info(job).stopping) == (2, True)
    main.exchange(settle=[settle(reserved)]) if settle else pass_time(main, 4)
    info = main.info(job)
    assert (info.state, info.attempts, info.key, info.stopping) == ("cancelled", attempts, "k", False)
    assert {bool(info.started_at), bool(info.worker)} == {attempts == 2}
    assert int(main.client.hget(main.keys.state, "results:bytes")) == main.client.hstrlen(
        main.keys.named("outcomes"), job
    )


def test_a_reserved_job_is_recovered_on_time_when_no_slot_is_taken(store):
    main = store(budget=1, lease=LEASE_MS / 1000)
    main.submit(2)
    holder, reserved = reserve(main, 1, free=1)
    main.exchange(settle=[succeed(holder)])
    main.advance(LEASE_MS - 100)
    assert main.maintain().next_in == 0.1
    main.advance(100)
    main.maintain()
    [again] = main.claim()
    assert (again.id, again.attempt, again.runs_singly) == (reserved.id, 1, True)


@pytest.mark.parametrize(("task", "crashes"), [("a", 0), ("long", 1)])
def test_a_job_with_reserved_jobs_behind_it_is_spared_a_loss_only_if_it_is_short(store, task, crashes):
    main = store(budget=2, lease=LEASE_MS / 1000)
    main.submit(task=task)
    main.submit()
    reserve(main, 1, free=1, tasks="a long")
    pass_time(main, 4)
    assert [claim.crashes for claim in main.claim(2, tasks="a long")] == [crashes, 0]


def test_work_that_runs_on_through_an_outage_keeps_its_reserved_jobs_as_long_as_its_slot(store):
    main = store(budget=1, lease=LEASE_MS / 1000, on_outage="finish")
    main.submit(2)
    holder, reserved = reserve(main, 1, free=1)
    pass_time(main, 6)
    assert (reserved.state, main.metrics().in_flight) == (HAS_NO_SLOT, 1)
    assert main.exchange(settle=[succeed(holder)], handovers=[(holder, reserved)]).refused == []
    assert main.info(reserved.id.decode()).state == "running"


@pytest.mark.parametrize(("left_in", "options"), [("reserved", {"free": 1}), ("leases", {"reserve": 1})])
def test_a_lease_that_half_a_script_only_listed_does_not_end_the_jobs_next_one(store, left_in, options):
    main = store(budget=1, lease=LEASE_MS / 1000)
    [job] = main.submit()
    main.client.zadd(main.keys.named(left_in), {job: main.now + 500})
    main.client.hincrby(main.keys.state, "writes:begun")
    main.maintain()
    [claim] = main.claim(**{"free": 0, "short_tasks": b"a"} | options)
    pass_time(main, 1)
    assert main.renew([claim]).lost == []


def test_a_job_that_half_a_handover_gave_a_slot_keeps_it(store):
    main = store(budget=2)
    _, job = main.submit(2)
    _, reserved = reserve(main, 1, free=1)
    main.client.zadd(main.keys.named("leases"), {job: main.now + LEASE_MS})
    main.client.hincrby(main.keys.state, "writes:begun")
    main.maintain()
    assert (main.metrics().in_flight, main.metrics().queued) == (2, 0)
    main.exchange(settle=[succeed(reserved)])
    assert (main.metrics().in_flight, main.metrics().queued) == (1, 0)


@pytest.mark.parametrize(("reservable", "order"), [(6, "ababcdcdefefabab"), (5, "abcdefabcdefabcd")])
def test_a_key_gets_two_jobs_a_turn_only_if_a_round_of_them_is_quick(store, reservable, order):
    main = store(budget=1)
    main.submit()
    main.claim()
    key_of = {short_id: key for key in "abcdef" for short_id in main.submit(5, key=key)}
    asked = {"reservable": reservable, "short_tasks": b"a"}
    taken = [claim for count in (4, 4, 4, 4) for claim in main.claim(0, reserve=count, **asked)]
    assert "".join(key_of[claim.id.decode()] for claim in taken) == order
