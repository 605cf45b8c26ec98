"""One profile's results cannot fill Redis, and nothing piles up where there is no worker."""

import contextlib
import time

import pytest

import fleet
from fleet import Fleet
from fleet.coordinator.metrics_tracker import MetricsTracker
from fleet.store import jobs as stored_jobs
from fleet.store import measuring, work
from fleet.store.keys import SET_CLOCK
from fleet.transport import scripts
from tests.support.invariants import check_invariants
from tests.support.servers import until
from tests.support.stores import Store, ids, succeed

MIB = 1024 * 1024
LIMIT = 64 * MIB

TASKS = """
    big = app.profile("big", budget=3, executor="thread")

    @big.task
    def make(n, size=2 * 1024 * 1024):
        return bytes([n % 256]) * size

    @big.task
    def echo(data):
        return data

    @app.profile("other", budget=1).task
    def small(n):
        return n
"""


@pytest.fixture
def limited(own_server):
    server = own_server("--maxmemory", str(LIMIT))
    yield server
    server.client.config_set("maxmemory", 0)
    check_invariants(server.client)


def used(server):
    return server.client.info("memory")["used_memory"]


def held(app):
    """Jobs may still be in flight, since a worker keeps the results that there turns out to be no space for."""
    return app.metrics()["big"].held_by_results


def test_unread_results_wait_and_reading_lets_the_rest_go_on(project, limited):
    tasks = project.load(TASKS, url=limited.url)
    jobs = tasks.make.submit_many([(n,) for n in range(100)])
    worker = project.worker("--slots", 2, url=limited.url)
    until(lambda: held(tasks.app) and "results have been read" in tasks.app.narrate())
    until(lambda: "results have been read" in worker.log and used(limited) < LIMIT)
    assert tasks.small.call(1) == 1
    with tasks.big.slot(wait=0):
        assert jobs[0].wait().state == "succeeded"
    assert tasks.app.metrics()["big"].results_dropped == 0, "looking at a job is not reading its value"

    for n, job in enumerate(jobs):
        assert job.result(60) == bytes([n]) * 2 * MIB
    assert tasks.app.metrics()["big"].results_dropped > 60
    assert jobs[0].status() == "succeeded"
    with pytest.raises(fleet.ResultNotKept, match="had been read"):
        jobs[0].result()


def test_results_that_all_come_at_once_wait_in_the_worker(project, limited):
    source = TASKS.replace("budget=3", "budget=100").replace(
        "return bytes(", "note('began'); hold(f'go-{n == 0}'); return bytes("
    )
    tasks = project.load(source, url=limited.url)
    jobs = tasks.make.submit_many([(n,) for n in range(110)])
    project.worker("--slots", 100, url=limited.url)
    project.noted("began", 100)
    project.release("go-False")
    until(lambda: tasks.app.metrics()["big"].succeeded > 15 and tasks.app.metrics()["big"].held_by_results)
    # The first that the caller will read is the last to end.
    project.release("go-True")
    assert jobs[0].result(60) == bytes(2 * MIB)
    until(lambda: used(limited) < LIMIT)
    assert (tasks.small.call(1), tasks.app.metrics()["big"].succeeded < 40) == (1, True)
    for n, job in enumerate(jobs[1:], 1):
        assert job.result(60) == bytes([n]) * 2 * MIB
    assert len(project.notes("began")) == 110


def test_a_worker_that_stops_sends_the_results_that_it_kept(project, limited):
    source = TASKS.replace("budget=3", "budget=40").replace("return bytes(", "note('began'); hold(); return bytes(")
    tasks = project.load(source, url=limited.url)
    tasks.make.submit_many([(n,) for n in range(40)])
    worker = project.worker("--slots", 40, url=limited.url)
    project.noted("began", 40)
    project.release()
    until(lambda: tasks.app.metrics()["big"].succeeded > 15)
    worker.stop()
    assert tasks.app.metrics()["big"].succeeded == 40


def test_a_caller_that_reads_in_order_is_not_stuck_behind_a_retry(project, limited):
    source = TASKS.replace("@big.task\n    def make", "@big.task(retries=10_000, retry_delay=0.2)\n    def make")
    source = source.replace("return bytes(", "assert n or (HERE / 'go').exists(); return bytes(")
    tasks = project.load(source, url=limited.url)
    jobs = tasks.make.submit_many([(n,) for n in range(40)])
    project.worker(url=limited.url)
    until(lambda: held(tasks.app) and jobs[0].status() == "queued")
    project.release()
    assert [len(job.result(60)) for job in jobs] == [2 * MIB] * 40


def test_a_caller_may_wait_for_the_last_flow_first(project, limited):
    tasks = project.load(TASKS, url=limited.url)
    jobs = [tasks.small.step(n).then(tasks.make).submit() for n in range(60)]
    project.worker("--slots", 2, url=limited.url)
    until(lambda: held(tasks.app))
    assert jobs[-1].result(60) == bytes([59]) * 2 * MIB


def test_a_kept_result_gives_up_its_slot_to_a_job_that_a_caller_waits_for(limited):
    main, value = Store(limited, budget=3), bytes(2 * MIB)
    main.submit(15)
    while claims := main.claim():
        main.exchange(settle=[claims[0].succeeded(60, 1, value)])
    *_, awaited = main.submit(4)
    claims = main.claim(3)
    kept = [claim.succeeded(60, 1, value) for claim in claims]
    main.close()
    until(lambda: limited.client.info("clients")["connected_clients"] == 1)
    limited.client.config_set("maxmemory", round(used(limited) / 0.85))
    assert main.run(work.result_space(main.keys, kept)) == (0, [])

    main.run(stored_jobs.collect(main.keys, [awaited]))
    assert main.run(work.result_space(main.keys, kept)) == (0, [claims[0].token])
    main.close()


def test_a_short_script_that_reads_a_value_frees_it(project, limited):
    tasks = project.load(TASKS, url=limited.url)
    jobs = tasks.make.submit_many([(n,) for n in range(40)])
    project.worker(url=limited.url)
    until(lambda: held(tasks.app))
    source = f"import tasks; [tasks.app.job(each).result() for each in {[job.id for job in jobs[:5]]}]"
    assert project.run("python", "-c", source, url=limited.url).returncode == 0
    until(lambda: tasks.app.metrics()["big"].results_dropped)


def test_values_stay_readable_while_there_is_room(project, limited):
    tasks = project.load(TASKS, url=limited.url)
    job = tasks.make.submit(1)
    project.worker(url=limited.url)
    assert job.result(30)
    until(lambda: limited.client.exists("fleet:{big}:read"))
    assert tasks.make.call(2)
    assert (len(job.result()), tasks.app.metrics()["big"].results_dropped) == (2 * MIB, 0)


def test_a_queue_that_has_filled_redis_drains_though_nobody_reads(project, limited):
    tasks, jobs = project.load(TASKS, url=limited.url), []
    with pytest.raises(fleet.Unavailable, match="out of memory"):
        for _ in range(1000):
            jobs.append(tasks.echo.submit(bytes(MIB // 4)))
    project.burst(url=limited.url)
    assert {len(job.result(0)) for job in jobs} == {MIB // 4}


def test_it_drains_behind_an_unread_result_too(project, limited):
    tasks, jobs = project.load(TASKS, url=limited.url), []
    first = tasks.make.submit(0)
    with pytest.raises(fleet.Unavailable, match="out of memory"):
        for _ in range(1000):
            jobs.append(tasks.echo.submit(bytes(MIB // 4)))
    project.worker("--slots", 1, url=limited.url)
    until(lambda: tasks.app.metrics()["big"].succeeded >= len(jobs), 60)
    assert len(first.result(30)) == 2 * MIB


def test_results_no_larger_than_their_arguments_leave_room_for_other_profiles(project, limited):
    tasks, jobs = project.load(TASKS, url=limited.url), []
    project.worker(url=limited.url)
    with pytest.raises(fleet.Unavailable, match="results of profile 'big'"):
        for _ in range(1000):
            jobs.append(tasks.echo.submit(bytes(MIB // 4)))
            jobs[-1].wait(30)
    assert tasks.small.call(1) == 1
    assert {len(job.result(0)) for job in jobs} == {MIB // 4}
    until(lambda: tasks.app.metrics()["big"].results_dropped)
    assert tasks.echo.call(b"again") == b"again"


def test_a_cache_that_keeps_the_server_full_holds_no_profile_back(project, own_server):
    server = own_server("--maxmemory", str(LIMIT), "--maxmemory-policy", "volatile-lru")
    for n in range(300):
        server.client.set(f"cache:{n}", bytes(MIB // 4), ex=3600)
    tasks = project.load(TASKS, url=server.url)
    jobs = tasks.make.submit_many([(n, MIB) for n in range(10)])
    project.burst(url=server.url)
    assert {len(job.result(0)) for job in jobs} == {MIB}


def test_held_jobs_go_on_once_the_results_have_expired(limited):
    main = Store(limited, budget=1)
    main.submit(60)
    while claims := main.claim():
        main.exchange(settle=[claims[0].succeeded(60, 1, bytes(2 * MIB))])
    assert main.metrics().held_by_results
    main.advance(60_000)
    main.maintain()
    assert len(main.claim()) == 1
    main.close()


def test_with_no_worker_max_queue_bounds_the_arguments_of_expired_jobs(server):
    with Fleet(server.url) as app:
        task = app.profile("main", budget=1, max_queue=3).task(lambda data: None, name="job", deadline=0.001)
        before = used(server)
        for _ in range(100):
            last = task.submit(bytes(MIB))
            until(lambda last=last: last.status() == "expired")
        assert used(server) - before < 20 * MIB
        assert (app.metrics()["main"].expired, last.arguments()) == (100, ([bytes(MIB)], {}))


@pytest.mark.parametrize("options", [{}, {"priority": 1}])
def test_with_no_worker_a_producer_forgets_what_is_past_its_time(store, options):
    main = store(budget=1)
    main.submit()
    main.exchange(settle=[succeed(claim) for claim in main.claim()])
    main.submit(3, deadline=100)
    for _ in range(2):
        main.advance(3_600_000)
        main.submit(**options)
    assert (main.client.hlen("fleet:{main}:jobs"), main.left_over() & {"outcomes", "expired"}) == (2, set())


def test_with_no_worker_a_full_redis_makes_room_again(limited):
    main = Store(limited, budget=1)
    with pytest.raises(fleet.Unavailable, match="out of memory"):
        for _ in range(1000):
            main.submit(deadline=100, payload=bytes(MIB // 4))
    for _ in range(20):
        # The test's clock is a key too, which a full Redis would not set.
        limited.client.config_set("maxmemory", 0)
        main.advance(3_600_000)
        limited.client.config_set("maxmemory", LIMIT // 2)
        with contextlib.suppress(fleet.Unavailable):
            main.submit()
    assert main.metrics().queued
    main.close()


def test_with_no_worker_callers_that_wait_forget_as_many_outcomes_as_they_make(store):
    main = store(budget=1)
    for _ in range(50):
        [job] = main.submit(deadline=100, keep="1000")
        main.advance(200)
        assert main.info(job).state == "expired"
    assert main.client.hlen("fleet:{main}:outcomes") <= 6


def test_a_refusal_reaches_a_producer_whose_request_takes_long_to_arrive(limited):
    main, sends = Store(limited, budget=1), []
    for _ in range(17):
        main.submit(payload=bytes(2 * MIB))
        main.exchange(settle=[claim.succeeded(3600, 1, bytes(2 * MIB)) for claim in main.claim()])

    def slowly(plan):
        command = next(plan)
        while len(sends) < 5:
            if command.script is scripts.load("push", SET_CLOCK):
                sends.append(time.sleep(1.5))
                main.advance(2500)
            try:
                reply = yield command
            except fleet.FleetError as error:
                command = plan.throw(error)
            else:
                command = plan.send(reply)

    # Its connections' buffers would come and go.
    main.close()
    until(lambda: limited.client.info("clients")["connected_clients"] == 1)
    limited.client.config_set("maxmemory", used(limited) + MIB)
    main.maintain()
    with pytest.raises(fleet.Unavailable, match="results of profile"):
        main.run(slowly(stored_jobs.push(main.keys, main.sender.next(), "a", ["id"], [b"\npayload"])))
    main.close()


@pytest.fixture
def holding(limited):
    """A profile that is held back, with room for about four more results."""
    main = Store(limited, budget=3)
    main.submit(30)
    while claims := main.claim():
        main.exchange(settle=[claims[0].succeeded(60, 1, bytes(2 * MIB))])
        # Redis would free the connection's large buffer at some later time, and so make room.
        main.close()
        until(lambda: limited.client.info("clients")["connected_clients"] == 1)
    assert main.metrics().held_by_results
    yield main
    main.close()


def test_being_held_back_is_published(holding):
    measured = holding.run(measuring.measure(holding.keys, measuring.NO_HISTOGRAMS, 0))
    assert MetricsTracker({}).advance(measured).fields["held_by_results"] == "1"


def wait_for(main, *jobs):
    main.run(stored_jobs.collect(main.keys, jobs))


@pytest.mark.parametrize(("options", "batches"), [({"priority": -1}, ""), ({"key": "k"}, ""), ({}, "a 8 1000")])
def test_a_job_that_a_caller_waits_for_starts_out_of_turn(holding, options, batches):
    for key in "abcd":
        holding.submit(key=key)
    [last] = holding.submit(**options)
    wait_for(holding, last)
    assert holding.claim(3, tasks="other") == holding.claim(3, domain="other") == []
    assert ids(holding.claim(3, batches=batches)) == [last]
    assert holding.claim(3) == []


def test_a_job_that_a_caller_waits_for_keeps_its_keys_order(holding):
    holding.declare(budget=3, key_budget=1)
    too_far, (first, second) = holding.submit(20, key="far")[-1], holding.submit(2, key="near")
    wait_for(holding, too_far, second)
    [claim] = holding.claim(3)
    wait_for(holding, too_far, second)
    assert (ids([claim]), holding.claim(3)) == ([first], [])
    # Its result is not kept back in the worker, where it would hold the key.
    holding.advance(5000)
    wait_for(holding, too_far, second)
    ended = claim.succeeded(60, 1, bytes(MIB))
    assert holding.run(work.result_space(holding.keys, [ended]))[1] == [claim.token]
    assert ids(holding.claim(3, [ended])) == [second]


def test_only_as_many_jobs_start_out_of_turn_as_there_is_room_for(holding):
    holding.declare(budget=100)
    wait_for(holding, *holding.submit(50))
    assert 1 <= sum(len(holding.claim(50)) for _ in range(50)) <= 6


@pytest.mark.parametrize("is_batch", [False, True])
def test_a_caller_may_wait_for_the_last_job_first(project, limited, is_batch):
    batch = "@big.batch(max_size=2)\n    def make(ns):\n        return [bytes([n]) * 2**21 for n in ns]\n"
    source = TASKS.replace("@big.task\n    def make", batch + "    def unused") if is_batch else TASKS
    tasks = project.load(source, url=limited.url)
    jobs = tasks.make.submit_many([(n,) for n in range(60)])
    project.worker(url=limited.url)
    until(lambda: held(tasks.app))
    assert jobs[-1].result(30) == bytes([59]) * 2 * MIB
