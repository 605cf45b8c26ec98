"""What the coordinator measures and publishes, and how the lead passes."""

import asyncio
import json
import signal
from collections import Counter

import pytest

import fleet
from fleet.coordinator import published_metrics
from fleet.coordinator.metrics_tracker import MetricsTracker
from fleet.coordinator.publisher import Publisher
from fleet.model.histogram import Timings
from fleet.model.settings import ProfileSettings
from fleet.store import measuring, profiles, published, work
from fleet.store.measuring import Domain, Due
from tests.support.servers import until
from tests.support.stores import DAY, fail, succeed


def metrics(server, profile="main"):
    return {
        name.decode(): value.decode() for name, value in server.client.hgetall(f"{{fleet}}:metrics:{profile}").items()
    }


def coordinator(project):
    return project.start("fleet", "coordinator", "--no-http")


def published_after_now(server):
    seconds, microseconds = server.client.time()
    until(lambda: float(metrics(server).get("updated_at", 0)) > seconds + microseconds / 1e6)
    return metrics(server)


def test_published_totals_equal_the_jobs_and_producers_own_records(project, server):
    tasks = project.load("""
        main = app.profile("main", budget=4, max_queue=60)

        def noted(error, info):
            note("timed_out") if isinstance(error, fleet.TaskTimeout) else None

        @main.task(retries=1, retry_delay=0, timeout=3, on_error=noted)
        def job(kind):
            attempt = fleet.current_job().attempt
            if kind == "victim" and attempt == 1:
                note("leases_lost")
                hold()
            if kind == "slow" and attempt == 1:
                note("retried")
                time.sleep(600)
            if kind == "bad" or (kind == "flaky" and attempt == 1):
                note("retried" if attempt == 1 else "failed")
                raise ValueError
            time.sleep(0.02)
            note("succeeded")
    """)
    coordinator(project)
    jobs, own = [tasks.job.submit("victim")], Counter(cancelled=1, expired=1)
    victim = project.worker()
    project.noted("leases_lost")
    victim.signal(signal.SIGKILL)
    victim.wait()
    # Only this lease may run out, so it is ended here and the profile's stay long.
    [token] = server.client.zrange("fleet:{main}:leases", 0, -1)
    server.client.zadd("fleet:{main}:leases", {token: 1}, xx=True)
    jobs += [tasks.job.options(delay=600).submit("ok"), tasks.job.options(delay=600, deadline=0.01).submit("ok")]
    jobs[1].cancel()
    for kind in ["slow"] + ["ok", "ok", "flaky", "bad"] * 20:
        try:
            jobs.append(tasks.job.submit(kind))
        except fleet.QueueFull:
            own["shed"] += 1
    project.worker(), project.worker()
    for job in jobs:
        job.wait(60)
    project.noted("timed_out")

    own += Counter(note.event for note in project.notes()) + Counter(submitted=len(jobs))
    found = published_after_now(server)
    assert {name: int(found[name]) for name in published_metrics.TOTALS} == {
        name: own[name] for name in published_metrics.TOTALS
    }
    assert own["shed"] > 0
    assert (found["in_flight"], found["queued"], int(found["dead"]), found["breaker"]) == (
        "0",
        "0",
        own["failed"],
        "none",
    )
    assert 0 < float(found["call_p50"]) <= float(found["call_p95"]) <= float(found["call_p99"])
    timings = server.client.hgetall("fleet:{main}:timings")
    calls = sum(int(count) for name, count in timings.items() if name[1:].isdigit() and name[:1] == b"c")
    assert calls == own["succeeded"] + own["failed"] + own["retried"]


def test_the_lead_passes_and_the_scale_list_stays(project, server):
    tasks = project.load("""
        main = app.profile("main", budget=8, scaling=fleet.Scaling(worker_slots=4, cooldown=3600))
        job = main.task(lambda: 1, name="job")
    """)
    tasks.job.submit_many([()] * 100)
    tasks.job.options(domain="canary").submit()
    first = coordinator(project)
    until(lambda: metrics(server))
    others = [coordinator(project), coordinator(project)]
    tasks.app.drain()

    def lists():
        return [server.client.llen(key) for key in ("{fleet}:scale:main", "{fleet}:scale:main:canary")]

    for ending in (signal.SIGKILL, signal.SIGTERM):
        first.signal(ending)
        first.wait()
        assert lists() == [2, 1]
        assert published_after_now(server)["desired_workers"] == "2", "a successor keeps to the cool-down"
        [first] = until(lambda: [each for each in others if each.process.poll() is None and "leads" in each.log])
    first.signal(signal.SIGKILL)
    assert (lists(), server.client.ttl("{fleet}:scale:main")) == ([2, 1], -1)
    project.worker()
    assert tasks.job.call() == 1


def test_a_deposed_coordinator_cannot_overwrite_its_successor(store, server):
    run = store(budget=1).run

    def publish(term, desired):
        return run(
            published.publish(
                "fleet", term, 3, [published.Publication("main", {"n": str(desired)}, {"": desired}, "[]")]
            )
        )

    old = run(published.lead("fleet", "old", 0.2))
    new = until(lambda: run(published.lead("fleet", "new", 600)))
    assert (int(new) > int(old), run(published.lead("fleet", "old", 600))) == (True, None)
    for desired in (5, 2, 0, 3):
        assert publish(new, desired)
        assert not publish(old, 9)
        assert (metrics(server), server.client.llen("{fleet}:scale:main")) == ({"n": str(desired)}, desired)
    assert server.client.llen("{fleet}:history:main") == 3


def test_old_or_missing_metrics_are_an_error(store, server):
    run = store(budget=1).run
    with pytest.raises(fleet.StaleMetrics, match="no metrics"):
        published_metrics.fresh(run(published_metrics.read("fleet")), "main")
    server.client.hset(
        "{fleet}:metrics:main", mapping={"updated_at": server.client.time()[0] - 60, "desired_workers": 3}
    )
    with pytest.raises(fleet.StaleMetrics, match="s old"):
        published_metrics.fresh(run(published_metrics.read("fleet")), "main")


def test_a_measurement_covers_ages_domains_caps_and_what_falls_due(store):
    main = store(budget=2000, key_budget=1, lease=3600)
    main.submit(1200)
    main.claim(1)
    main.advance(1000)
    while main.claim(256):
        pass
    main.submit(50, key="A", priority=-5, domains=["canary"])
    main.claim(5, domain="canary")
    main.advance(2000)
    main.submit(3), main.submit(500, delay=10_000), main.submit(9, delay=3_600_000)
    measured = main.run(measuring.measure(main.keys))
    assert (measured.oldest_running, measured.oldest_waiting) == (3, pytest.approx(2, abs=0.01))
    assert measured.domains == {
        "": Domain(1200, 3, 3, 500, newest_running=2, due=(Due(10, 10, 50),) * 10),
        "canary": Domain(1, 49, 0, 0, newest_running=2),
    }


def test_a_measurement_costs_the_same_for_any_backlog(store):
    main = store(budget=8)

    def cost(backlog):
        main.submit(backlog)
        main.run(measuring.measure(main.keys))
        return main.commands(lambda: main.run(measuring.measure(main.keys)))

    assert cost(10) == cost(50_000)


def test_rates_and_history_follow_the_clock(store):
    main, tracker, points = store(budget=50), MetricsTracker({}), []
    for _ in range(20):
        main.submit(30)
        main.exchange(settle=list(map(succeed, main.claim(10))))
        publication = tracker.advance(main.run(measuring.measure(main.keys)))
        points += filter(None, [publication.point])
        main.advance(1000)
    fields = publication.fields
    main.submit(30)
    successor = MetricsTracker(fields).advance(main.run(measuring.measure(main.keys)))
    assert successor.fields["arrival_rate"] == "30"
    assert (fields["arrival_rate"], fields["completion_rate"], fields["call_p50"], len(points)) == ("30", "10", "", 4)


def test_expired_and_cancelled_jobs_are_no_throughput(store):
    main, tracker = store(budget=50), MetricsTracker({})
    tracker.advance(main.run(measuring.measure(main.keys)))
    main.submit(5)
    *good, bad = main.claim(5)
    main.exchange(settle=[*map(succeed, good), fail(bad)])
    main.cancel(*main.submit()), main.submit(20, deadline=1)
    main.advance(10_000)
    main.maintain()
    publication = tracker.advance(main.run(measuring.measure(main.keys)))
    rates = {"completion_rate": 0.5, "failure_rate": 0.1, "expiry_rate": 2}
    assert {name: float(publication.fields[name]) for name in rates} == rates

    as_release_0_1_wrote = json.dumps(json.loads(publication.point)[:11])
    main.client.rpush("{fleet}:history:main", as_release_0_1_wrote, publication.point)
    old, new = main.run(published_metrics.read_history("fleet", "main"))
    assert (new.items() >= rates.items(), old) == (True, new | {"expiry_rate": None, "failure_rate": None})


def test_durations_say_how_old_they_are_also_to_a_new_leader(store):
    main, tracker, began = store(budget=1), MetricsTracker({}), 1_800_000_000

    def publish(tracker, waits_ms=(), calls_us=()):
        timings = Timings()
        timings.waits_ms += waits_ms
        for call_us in calls_us:
            timings.calls_us[b"a"].append(call_us)
        main.exchange(timings=timings.take())
        publication = tracker.advance(main.run(measuring.measure(main.keys)))
        found = published_metrics._parse(publication.fields, 0)
        recent = [found.recent_duration(name) is not None for name in ("queue_p95", "call_p95")]
        return publication, found.values["timed_at"] and round(found.values["timed_at"]), recent

    assert publish(tracker)[1:] == (None, [False, False])
    assert publish(tracker, [5], [1000])[1:] == (began, [True, True])
    main.advance(61_000)
    publication, timed_at, recent = publish(tracker)
    assert (timed_at, recent, float(publication.fields["queue_p95"]) > 0) == (began, [False, False], True)
    assert json.loads(publication.point)[published_metrics.HISTORY_FIELDS.index("queue_p95")] is None
    successor = MetricsTracker(publication.fields)
    assert publish(successor)[1:] == (began, [False, False])
    assert publish(successor, calls_us=[1000])[1:] == (began + 61, [False, True])


def test_a_deleted_profile_leaves_nothing_published_and_starts_afresh(app, server):
    def declare(budget):
        app.backend.run(profiles.declare(app.backend.keys("main"), ProfileSettings(budget), "worker"))

    async def run():
        publisher = Publisher(app.backend.address, "fleet")

        async def publish(condition):
            while not condition():
                await publisher.run_pass()

        declare(8)
        app.profile("main", budget=8).task(lambda: 1, name="job").options(domain="gpu").submit()
        await publish(lambda: server.client.exists("{fleet}:scale:main:gpu"))
        server.client.delete("fleet:profiles", *server.client.keys("fleet:{main}:*"))
        await publisher.run_pass()
        assert server.client.keys("{fleet}:*") == [b"{fleet}:coordinator"]
        declare(3)
        await publish(lambda: metrics(server))
        await publisher._pool.close()

    asyncio.run(asyncio.wait_for(run(), 60))
    assert [name for name in metrics(server) if name.startswith("domain:")] == []


def test_a_measurement_sees_unknown_task_capped_and_overdue_jobs_where_they_are(store):
    main = store(budget=100, key_budget=10, lease=7200)

    def domains():
        return main.run(measuring.measure(main.keys)).domains

    main.submit(50, task="new", domains=["gpu"])
    main.claim(domain="gpu")
    assert domains()["gpu"] == Domain(queued=50)
    main.exchange(tasks="new", domain="gpu")
    assert domains()["gpu"] == Domain(queued=50, ready=50)

    main.submit(500, key="flood", domains=["keyed"])
    main.claim(50, domain="keyed")
    for key in "abc":
        main.submit(key=key, domains=["keyed"])
    assert domains()["keyed"] == Domain(running=10, queued=493, ready=3)

    main.submit(100, delay=1000, domains=["canary"]), main.submit(50, delay=2000)
    main.advance(3_600_000)
    assert domains()[""].due_soon > 0


def test_only_jobs_that_are_due_within_the_lead_ask_for_workers_and_by_when_they_come(store):
    main = store(budget=1000, scaling=fleet.Scaling(worker_slots=4))

    def desired(lead=0):
        tracker = MetricsTracker({"desired_workers": "0", "call_mean": "1"})
        return [tracker.advance(main.run(measuring.measure(main.keys, lead=lead))).scale[""] for _ in range(2)][-1]

    main.submit(3000, delay=DAY)
    assert desired() == 0
    for second in range(20):
        main.submit(20, delay=5000 + 1000 * second)
    assert desired() == 5
    main.submit(400, delay=100_000)
    assert (desired(), desired(lead=110)) == (5, 100)


def test_a_measurement_tells_workers_that_drain_or_load_from_the_others(store):
    main = store(budget=100)
    for name, accepting, slots, details in [
        ("ready", True, 4, {"load_seconds": 12.5}),
        ("loading", True, 4, {"loading": "0 of 1 children are ready"}),
        ("draining", False, 1, {"load_seconds": 9}),
    ]:
        main.maintain(heartbeat=work.WorkerRecord(name, 60, accepting, slots, False, details, ""))
    measured = main.run(measuring.measure(main.keys))
    assert measured.domains[""] == Domain(workers=3, slots=9, accepting=2, accepting_slots=8, loading=1)
    assert measured.load_seconds == 12.5
