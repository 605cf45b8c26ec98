"""Work runs once, and stops when it is told to, when outages, exits and messages come at awkward moments."""

import asyncio
import signal
import threading
import time

import pytest

import fleet
from fleet import Breaker, Fleet
from fleet.transport import scripts
from tests.support.projects import is_running
from tests.support.servers import Proxy, until
from tests.support.stores import Store, succeed

DAY_MS = 86_400_000
# With the default of `everysec`, Redis puts off writing while its disk is busy, and a kill loses what it has answered.
LOGGED = ("--appendonly", "yes", "--appendfsync", "always")

HELD = """
    main = app.profile("main", budget=17, lease=2, executor="thread")

    @main.task
    def job(n):
        note("ran", n)
        hold()
        note("done", n)
"""


@pytest.mark.parametrize("caller", ["slot", "dispatch", "drain"])
def test_a_caller_that_is_back_first_leaves_a_live_workers_leases_alone(store, caller):
    main = store(budget=17, lease=30)
    main.submit(16)
    claims = main.claim(16)
    main.advance(100_000)
    # A producer may be first of all, and must not use the grace up.
    main.submit(task="other", domains=["elsewhere"])
    {"slot": lambda: main.acquire("s"), "dispatch": lambda: main.submit(dispatch="c"), "drain": main.maintain}[caller]()
    main.advance(4000)
    assert main.maintain().recovered == 0
    assert main.exchange(settle=map(succeed, claims)).refused == []


def test_finished_jobs_do_not_run_again_after_an_outage_longer_than_the_lease(project, own_server):
    redis = own_server(*LOGGED)
    tasks = project.load(HELD.replace("lease=2", "lease=5"), url=redis.url)
    jobs, worker = tasks.job.submit_many([(n,) for n in range(16)]), project.worker(url=redis.url)
    project.noted("ran", 16)
    redis.stop()
    project.release()
    project.noted("done", 16)
    time.sleep(5)
    worker.signal(signal.SIGSTOP)
    redis.start()
    tasks.main.acquire().release()
    worker.signal(signal.SIGCONT)
    assert [job.wait(30).attempts for job in jobs] == [1] * 16
    assert (len(project.notes("ran")), tasks.app.metrics()["main"].leases_lost) == (16, 0)


def test_a_server_that_restarts_during_the_grace_gives_it_again(own_server):
    redis = own_server(*LOGGED)
    main = Store(redis, budget=2, lease=30)
    main.submit()
    [claim] = main.claim()
    for _ in range(3):
        redis.stop()
        redis.start()
        main.advance(100_000)
        assert main.maintain().recovered == 0
    assert main.exchange(settle=[succeed(claim)]).refused == []
    main.close()


def test_callers_that_come_rarely_still_recover_a_dead_holders_slot(store):
    main = store(budget=1, lease=30)
    assert main.acquire("dead")
    main.advance(600_000)
    assert not main.acquire("first", waits=False)
    main.advance(600_000)
    assert main.acquire("second", waits=False)


@pytest.mark.parametrize("runner", ["drain", "burst"])
def test_whoever_comes_to_finish_the_queue_waits_out_the_grace(project, runner):
    tasks = project.load(HELD)
    job, worker = tasks.job.submit(1), project.worker()
    project.noted("ran")
    worker.process.kill()
    until(lambda: not project.processes())
    time.sleep(2)
    project.release()
    tasks.app.drain() if runner == "drain" else project.burst()
    assert job.status() == "succeeded"


def is_claim(request):
    """An exchange that asks for jobs."""
    script = scripts.load("exchange")
    words = request.split(b"\r\n")[2::2]
    return script.sha in request and words[3 + len(script.keys) + script.args.index("free")] != b"0"


def test_a_claim_whose_reply_took_most_of_the_lease_does_not_start_and_then_get_killed(project, own_server):
    redis = own_server()
    proxy = Proxy(redis)
    tasks = project.load(HELD.replace("lease=2", "lease=4"), url=redis.url)
    worker = project.worker(url=proxy.url)
    project.release()
    tasks.job.call("warm")
    (project.folder / "go").unlink()
    stalled = []

    def stall(request):
        # The claim is sent again and again. Counted from an early try, a sliver of the lease is left.
        if is_claim(request) and not stalled:
            stalled.append(time.monotonic())
            redis.process.send_signal(signal.SIGSTOP)
            threading.Timer(5.1, redis.process.send_signal, [signal.SIGCONT]).start()
        elif scripts.load("renew").sha in request:
            time.sleep(0.3)

    proxy.lose = stall
    job = tasks.job.submit(1)
    project.noted("ran", 2)
    time.sleep(1)
    project.release()
    assert job.wait(30).state == "succeeded"
    assert (len(stalled), len(project.notes("ran")), "could not be renewed" in worker.log) == (1, 2, False)
    proxy.close()


def test_a_cancel_that_overtakes_the_claims_reply_frees_the_slot_at_once(project, proxy, server):
    tasks = project.load(HELD.replace("lease=2", "lease=3600"))
    project.worker(url=proxy.url)
    project.release()
    tasks.job.call("warm")
    (project.folder / "go").unlink()
    cancelled = threading.Event()

    def hold_back_the_claim(reply):
        if b"the-argument" in reply:
            cancelled.wait(20)
            time.sleep(0.1)
        return reply

    proxy.reword = hold_back_the_claim
    job = tasks.job.submit("the-argument")
    until(lambda: job.status() == "running")
    assert job.cancel()
    cancelled.set()
    until(lambda: not tasks.app.metrics()["main"].in_flight, what="the slot, long before the next renewal")
    assert len(project.notes("done")) == 1


def test_cancelling_a_job_that_a_caller_runs_in_a_child_stops_it_at_once(project):
    tasks = project.load(HELD.replace("lease=2", "lease=3600").replace("@main.task", "@main.task(timeout=600)"))
    caller = project.start("python", "-c", "import tasks; tasks.job.dispatch(1)")
    [running] = project.noted("ran")
    assert tasks.app.job(tasks.app.jobs("main", "running")[0].id).cancel()
    assert caller.wait() == 1
    assert "JobCancelled" in caller.log
    until(lambda: not is_running(running.pid))
    project.workers.remove(caller)
    assert tasks.app.metrics()["main"].in_flight == 0


@pytest.mark.parametrize("options", ["", "timeout=0.5, retries=1", "deadline=600"])
def test_a_short_script_does_not_exit_before_redis_has_its_dispatchs_outcome(project, proxy, options):
    source = f"""
        app = Fleet(os.environ["FLEET_URL"].replace("127.0.0.1", "localhost"), timeout=0.5)

        @app.profile("main", budget=1).task({options})
        def job():
            note("ran")
    """
    tasks, exchange = project.load(source), scripts.load("exchange")
    project.run("python", "-c", "import tasks; tasks.job.dispatch()")
    answered = project.folder / "answered"
    script = "import tasks; assert tasks.job.dispatch().admitted; (tasks.HERE / 'answered').touch()"
    tasks.app.backend.timeout = 10

    def drop_until_answered(request):
        if exchange.sha in request and (not answered.exists() or time.time() < answered.stat().st_mtime + 0.5):
            raise OSError

    proxy.lose = drop_until_answered
    done = project.run("python", "-c", script, url=proxy.url)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    metrics = tasks.app.metrics()["main"]
    assert (metrics.succeeded, metrics.in_flight, len(project.notes("ran"))) == (2, 0, 2)


def test_cancelling_a_dispatch_is_no_failure_of_the_task(app):
    errors, started = [], []

    @app.profile("main", budget=1, breaker=Breaker(min_calls=2)).task(on_error=lambda *args: errors.append(args))
    async def slow():
        started.append(fleet.current_job().id)
        await asyncio.sleep(600)

    async def cancel_some():
        for count in range(1, 5):
            dispatch = asyncio.create_task(slow.aio.dispatch())
            await asyncio.to_thread(until, lambda count=count: len(started) == count)
            dispatch.cancel()
            with pytest.raises(asyncio.CancelledError):
                await dispatch

    asyncio.run(cancel_some())
    until(lambda: not app.metrics()["main"].in_flight)
    metrics = app.metrics()["main"]
    assert (metrics.cancelled, metrics.dead, metrics.breaker, errors) == (4, 0, "closed", [])


@pytest.mark.parametrize(("error", "state"), [(KeyboardInterrupt, "cancelled"), (SystemExit, "queued")])
def test_nor_is_an_interrupt_or_an_exit_of_its_caller(app, error, state):
    ids = []

    def interrupted():
        ids.append(fleet.current_job().id)
        raise error

    with pytest.raises(error):
        app.profile("main", budget=1).task(interrupted).dispatch()
    assert app.job(ids[0]).status() == state


def test_a_job_that_submits_its_own_unique_value_makes_its_successor(project):
    tasks = project.load("""
        @app.profile("main", budget=2, executor="thread").task
        def step(n):
            following = n < 3 and step.options(unique="chain", delay=3600 if n == 2 else None).submit(n + 1).id
            note("step", n, following)
    """)
    tasks.step.options(unique="chain").submit(0)
    project.worker()
    until(lambda: tasks.app.metrics()["main"].succeeded == 3)
    successors = dict(note.details for note in project.notes("step"))
    assert tasks.step.options(unique="chain").submit(99).id == successors[2]


def test_a_refused_publish_leaves_no_submit_half_done(own_server):
    redis = own_server()
    redis.client.execute_command("ACL SETUSER mute on >secret ~* resetchannels +@all")
    with Fleet(f"redis://mute:secret@127.0.0.1:{redis.port}") as app:
        task = app.profile("main", budget=1).task(lambda: 1, name="job")
        jobs = [task.submit(), task.options(priority=1).submit(), task.options(delay=3600).submit()]
        assert (jobs[2].cancel(), app.drain(), app.metrics()["main"].submitted) == (True, 2, 3)


LARGE = """
    main = app.profile("main", budget=4, lease=3, executor="thread")

    @main.task
    def size(data):
        note("ran", len(data))
        return len(data)
"""


def test_a_download_longer_than_the_lease_happens_once_and_holds_up_no_other_job(project, proxy):
    tasks, megabytes = project.load(LARGE), 10
    project.worker(url=proxy.url)
    tasks.size.call(b"")
    proxy.rate, before = 2_000_000, proxy.received
    large = tasks.size.submit(bytes(megabytes * 1_000_000))
    until(lambda: large.status() == "running")
    assert (tasks.size.call(b"small"), large.status()) == (5, "running")
    assert (large.result(60), large.info().attempts) == (megabytes * 1_000_000, 1)
    assert proxy.received - before < 1.5 * megabytes * 1_000_000


def test_a_payload_that_would_make_every_claim_late_is_fetched_apart(project, proxy):
    tasks = project.load(LARGE)
    project.worker(url=proxy.url)
    tasks.size.call(b"")
    proxy.rate = 500_000
    assert tasks.size.submit(bytes(1_000_000)).result(30) == 1_000_000


def test_a_job_whose_deadline_passes_during_its_download_is_no_dead_letter(project, proxy, app):
    tasks = project.load(LARGE.replace("@main.task", "@main.task(deadline=2)"))
    project.worker(url=proxy.url)
    tasks.size.options(deadline=600).call(b"")
    proxy.rate = 200_000
    # By name, so that only the worker knows of the deadline, and Redis cannot be first to see it pass.
    info = app.submit("main", "size", (bytes(15_000_000),)).wait(30)
    assert (info.state, info.attempts, app.metrics()["main"].dead) == ("expired", 0, 0)


@pytest.mark.parametrize("end", ["cancel", "stop"])
def test_a_download_ends_with_its_job_or_its_worker(project, proxy, end):
    tasks = project.load(LARGE.replace("lease=3", "lease=3600"))
    worker = project.worker("--grace", "0", url=proxy.url)
    tasks.size.call(b"")
    proxy.rate, before = 200_000, proxy.received
    large = tasks.size.submit(bytes(15_000_000))
    until(lambda: proxy.received > before + 100_000)
    large.cancel() if end == "cancel" else worker.stop()
    until(lambda: not tasks.app.metrics()["main"].in_flight)
    assert (large.status(), len(project.notes("ran"))) == ("cancelled" if end == "cancel" else "queued", 1)


def test_a_worker_takes_no_more_jobs_than_it_can_send_the_results_of(project, proxy):
    tasks = project.load("""
        main = app.profile("main", budget=100, executor="thread")

        @main.task
        def draw():
            note("ran")
            time.sleep(0.03)
            return bytes(2_200_000)
    """)
    proxy.rate, unsent = 40_000_000, []
    tasks.draw.submit_many([()] * 60)
    project.worker("--slots", 4, url=proxy.url)

    def all_sent():
        ran, sent = len(project.notes("ran")), tasks.app.metrics()["main"].succeeded
        unsent.append(ran - sent)
        return sent == 60

    until(all_sent, 60)
    assert max(unsent) <= 16


def test_large_payloads_reach_a_task_that_runs_in_the_caller(app):
    task, data = app.profile("main", budget=1).task(lambda data: len(data), name="size"), bytes(3_000_000)
    assert task.dispatch(data).result == len(data)
    job = task.submit(data)
    assert (app.drain(), job.result()) == (1, len(data))
