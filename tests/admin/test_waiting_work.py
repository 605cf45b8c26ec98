"""Whenever work is due and is not starting, a finding says why. These tests go from Redis to the findings."""

import signal

import pytest

from fleet import ProfileMetrics
from fleet.admin.findings import findings, worst_first
from fleet.store import work
from tests.support.servers import until
from tests.support.stores import DAY, succeed


def labels(metrics):
    return [f"{each.severity}: {each.label}" for each in findings(metrics)]


def found(main):
    return labels(main.metrics())


def beat(main, slots=2, *, domain="", accepting=True, active=False, running=0):
    """Lists a worker for a week."""
    record = work.WorkerRecord("w", 7 * 86400, accepting, slots, active, {"running": running}, "")
    main.maintain(domain=domain, heartbeat=record)


def test_a_real_worker_that_is_full_and_then_draining(project):
    tasks = project.load("""
        main = app.profile("main", budget=50, rate=1000, lease=600, executor="thread")

        @main.task
        def held():
            note("started")
            hold()
    """)
    tasks.held.submit_many([()] * 200)
    worker = project.worker("--slots", "2")
    project.noted("started", 2)
    until(lambda: labels(tasks.app.metrics()["main"]) == ["limit: workers busy"])
    assert "198 queued jobs. The budget has room, but the workers' slots are all busy" in tasks.app.narrate()
    worker.signal(signal.SIGTERM)
    until(lambda: labels(tasks.app.metrics()["main"]) == ["problem: no worker"])
    assert "Its workers are paused, are draining" in tasks.app.narrate()
    project.release()
    assert worker.wait() == 0


@pytest.mark.parametrize(
    ("start", "before", "what"),
    [
        (lambda main: main.submit(2, delay=1000), ["warning: no worker"], "2 delayed jobs"),
        (lambda main: main.add_items([b"\x01"], max_items=9, max_wait=1), ["warning: no worker"], "1 window"),
        (lambda main: main.put_schedule("a%20b", every=60_000), [], "schedule 'a b'"),
        (lambda main: (main.submit(), main.claim()), [], "1 job whose lease has run out"),
    ],
)
def test_work_that_falls_due_with_no_worker_is_a_problem(store, start, before, what):
    main = store(budget=4)
    start(main)
    assert found(main) == before
    main.advance(DAY)
    [finding] = findings(main.metrics())
    assert (finding.severity, finding.brief) == ("problem", f"no worker (for {what})")


def test_a_lapsed_slot_holder_needs_no_worker(store):
    main = store(budget=4)
    main.acquire("holder")
    main.advance(DAY)
    assert found(main) == []


def test_workers_that_leave_due_work_alone_are_named(store):
    main = store(budget=4)
    beat(main)
    main.submit(delay=1000)
    main.put_schedule("report", every=1000)
    main.advance(2000)
    assert found(main) == []
    main.advance(10_000)
    assert found(main) == ["problem: overdue", "warning: schedule late"]
    # A worker that takes a tick and cannot make its job puts off only its next look at it.
    ticks = main.take_ticks()
    beat(main)
    assert found(main) == ["warning: schedule late", "warning: not starting"]
    main.fire(ticks)
    main.advance(60_000)
    main.fire(main.take_ticks())
    assert found(main) == ["problem: not starting"]


def test_the_rate_is_named_between_two_starts_and_only_if_slots_are_free(store):
    main = store(budget=50, rate=5, lease=3600)
    beat(main, slots=2)
    main.submit(200)
    main.claim()
    assert found(main) == ["limit: rate limited"]
    main.advance(210)
    assert (main.metrics().rate_limited, found(main)) == (False, ["limit: rate limited"])
    main.claim()
    for ms in (0, 210, 60_000):
        main.advance(ms)
        assert found(main) == ["limit: workers busy"]


def test_a_capped_key_hides_no_busy_worker(store):
    main = store(budget=50, key_budget=1)
    beat(main, slots=1)
    main.submit(3, key="flood")
    main.claim()
    assert found(main) == ["limit: key budget"]
    main.submit(key="other")
    assert found(main) == ["limit: workers busy", "limit: key budget"]


def test_each_domain_is_judged_by_its_own_workers(store):
    main = store(budget=50)
    beat(main, slots=1), beat(main, domain="gpu")
    main.submit(3), main.submit(domains=["gpu"]), main.submit(domains=["eu"])
    main.claim()
    expected = ["problem: no worker in domain eu", "warning: not starting in domain gpu", "limit: workers busy"]
    assert found(main) == expected


def test_short_jobs_that_are_not_caught_running_are_starting(store):
    main = store(budget=50)
    main.submit(3)
    main.advance(DAY)
    beat(main, active=True)
    assert found(main) == ["limit: workers busy"]


def test_a_ready_window_waits_for_the_running_one_of_its_key(store):
    main = store(budget=50)
    beat(main)
    main.add_items([b"\x01"] * 2, max_items=2)
    [claim] = main.claim()
    main.add_items([b"\x01"], max_items=2)
    assert found(main) == []
    main.add_items([b"\x01"], max_items=2)
    assert found(main) == ["limit: windows busy"]
    main.claim(settle=[succeed(claim)])
    assert found(main) == []


def test_a_snapshot_costs_the_same_for_any_number_of_due_things(store):
    main = store(budget=1000)

    def cost(count):
        main.submit(count), main.submit(count, delay=1)
        while main.claim(250):
            pass
        for _ in range(count):
            main.put_schedule(f"s{main.size('schedule_names')}")
        main.advance(DAY)
        return main.commands(main.metrics)

    main.metrics()
    assert cost(110) == cost(220)


def test_profiles_sort_by_their_worst_finding():
    cases = {
        "paused-and-stuck": {"paused": True, "queued": 1, "unknown": 1},
        "paused": {"paused": True},
        "full": {"queued": 1, "in_flight": 2},
        "dead": {"dead": 1},
        "running": {"in_flight": 1},
        "a-idle": {},
    }
    profiles = [ProfileMetrics(name, 2, None, 30, workers=1, **cases[name]) for name in sorted(cases)]
    assert [each.name for each in sorted(profiles, key=worst_first)] == list(cases)
