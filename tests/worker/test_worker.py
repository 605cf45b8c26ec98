"""Whatever a task does, it costs no other job and no slot."""

import json
import os
import signal

import pytest

import fleet
from tests.support.projects import is_running
from tests.support.servers import until

EXECUTORS = ["process", "thread", "async"]


def declare(executor, body, options=""):
    """The tasks in `body`, as coroutines on the async executor."""
    if executor == "async":
        body = body.replace("task\n        def ", "task\n        async def ")
        body = body.replace(")\n        def ", ")\n        async def ")
        body = body.replace("hold()", "await asyncio.to_thread(hold)")
    return f"        main = app.profile('main', budget=4, executor={executor!r}, {options})\n{body}"


def failure(job):
    with pytest.raises(fleet.TaskFailed) as caught:
        job.result(30)
    return caught.value


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_task_may_raise_anything(project, executor):
    body = """
        class Unprintable(Exception):
            def __str__(self):
                raise ValueError

        @main.task
        def throw(name):
            note("ran")
            raise eval(name)

        @main.task
        def give(name):
            return eval(name)
    """
    tasks = project.load(declare(executor, body))
    names = ["SystemExit", "KeyboardInterrupt", "GeneratorExit", "asyncio.CancelledError", "Unprintable"]
    jobs = tasks.throw.submit_many([(name,) for name in [*names, "ValueError('\\udc80' * 10**7)"]])
    unencodable, huge, fine = tasks.give.submit_many([("object()",), ("b'x' * 2**24",), ("b'x' * 2**23",)])
    project.burst()
    assert [failure(job).type for job in jobs] == [*(name.split(".")[-1] for name in names), "ValueError"]
    assert len(failure(jobs[-1]).message) < 5000
    assert "the result of give" in failure(unencodable).message
    assert failure(huge).type == "PayloadTooLarge"
    assert fine.result() == b"x" * 2**23
    assert len(project.notes("ran")) == len(jobs)
    metrics = tasks.app.metrics()["main"]
    assert (metrics.in_flight, metrics.failed, metrics.dead) == (0, 8, 8)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_crash_counts_against_its_job_alone(project, executor):
    body = """
        @main.task(max_crashes=2)
        def crash():
            note("crash")
            os.kill(os.getpid(), signal.SIGKILL)

        @main.task(max_crashes=1)
        def innocent():
            note("innocent")
            hold()
            return "done"
    """
    tasks = project.load(declare(executor, body))
    innocents = tasks.innocent.submit_many([()] * 3)
    project.worker("--slots", 4)
    project.noted("innocent", 3)
    culprit = tasks.crash.submit()
    error = failure(culprit)
    assert error.type == "WorkerCrashed"
    assert "SIGKILL" in error.message
    project.release()
    assert [(job.result(30), job.info().attempts) for job in innocents] == [("done", 1)] * 3
    assert culprit.info().attempts == 2
    assert len(project.notes("crash")) == (2 if executor == "process" else 3)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_programs_end_before_their_job_does(project, executor):
    body = """
        @main.task(max_crashes=1)
        def leave(crash):
            note("program", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
            if crash:
                os._exit(1)

        @main.task
        def tidy():
            subprocess.run(["true"])
            return os.getpid()
    """
    tasks = project.load(declare(executor, body))
    project.worker("--slots", 1)
    for crash, state in [(False, "succeeded"), (True, "failed")]:
        assert tasks.leave.submit(crash).wait(30).state == state
        assert not is_running(project.notes("program")[-1].details[0])
    assert tasks.tidy.call() == tasks.tidy.call()


def test_programs_started_at_import_and_pools_are_left_alone(project):
    tasks = project.load("""
        import multiprocessing
        if "FLEET_CHILD" in os.environ and multiprocessing.current_process().name == "MainProcess":
            subprocess.Popen(["sleep", "600"])

        @app.profile("main", budget=1).task
        def pooled(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(abs, [-1]), os.getpid()
    """)
    project.worker()
    assert tasks.pooled.call("fork") == tasks.pooled.call("spawn") == tasks.pooled.call("fork")


def test_a_job_that_cannot_be_decoded_fails_alone(project, server):
    tasks = project.load("app.profile('main', budget=2).task(lambda n: n, name='echo')")
    jobs = [tasks.app.submit("main", "echo", (n,)) for n in range(3)]
    server.client.hset("fleet:{main}:jobs", jobs[1].id.split(":")[1], b"\xc1 garbage")
    project.burst()
    assert (jobs[0].result(), failure(jobs[1]).type, jobs[2].result()) == (0, "DecodeError", 2)


def test_a_job_that_holds_the_gil_for_several_leases_runs_once(project):
    tasks = project.load("""
        import ctypes

        @app.profile("main", budget=2, lease=4, executor="thread").task
        def hold_gil():
            note("ran")
            ctypes.PyDLL(None).sleep(10)
    """)
    project.worker(), project.worker()
    assert tasks.hold_gil.submit().wait(60).attempts == 1
    assert len(project.notes("ran")) == 1


def test_an_unknown_task_waits_for_a_worker_that_knows_it(project):
    old = "main = app.profile('main', budget=2)\nmain.task(lambda: 'old', name='old')\n"
    project.load(old, "old")
    app = project.load(old + "main.task(lambda: 'new', name='new', keep_result=60)").app
    waiting = app.profiles["main"].tasks["new"].submit_many([()] * 1200)
    behind = app.submit("main", "old")
    project.burst(spec="old:app")
    assert behind.result(0) == "old"
    assert (app.metrics()["main"].queued, app.metrics()["main"].unknown) == (1200, 1200)
    project.burst()
    assert {(job.result(0), job.info().attempts) for job in waiting[::100]} == {("new", 1)}


def test_code_that_changes_under_a_running_worker(project):
    source = "main = app.profile('main', budget=2)\nmain.task(lambda: 1, name='stays')\n"
    app = project.load(source + "main.task(lambda: 1, name='goes')").app
    worker = project.worker()
    (project.folder / "tasks.py").write_text("raise ImportError('half deployed')")
    goes, stays = app.submit("main", "goes"), app.submit("main", "stays")
    until(lambda: "half deployed" in worker.log)
    assert (stays.status(), stays.info().attempts) == ("queued", 0)
    project.load(source)
    assert stays.result(30) == 1
    until(lambda: app.metrics()["main"].unknown == 1)
    assert goes.info().attempts == 0


def test_executors_run_the_other_kind_of_function(project):
    tasks = project.load("""
        async def coroutine():
            await asyncio.sleep(0)
            return id(asyncio.get_running_loop())

        async def exits():
            async def inner():
                sys.exit(1)
            await asyncio.gather(inner())

        app.profile("processes", budget=1, executor="process").task(coroutine)
        loop = app.profile("loop", budget=2, executor="async")
        loop.task(coroutine), loop.task(hold), loop.task(exits)
        default = app.profile("default", budget=1)
        default.task(coroutine)
    """)
    assert tasks.default.executor == "async"
    project.worker()
    submit = tasks.app.submit
    assert submit("processes", "coroutine").result(20) == submit("processes", "coroutine").result(20)
    blocking = submit("loop", "hold")
    assert submit("loop", "coroutine").result(20)
    assert failure(submit("loop", "exits")).type == "SystemExit"
    project.release()
    assert blocking.wait(20).attempts == 1


HELD = """
    @app.profile("main", budget=100).task
    def held(n):
        note("started", n, subprocess.Popen(["sleep", "600"]).pid if n == "program" else 0)
        hold()
        note("finished", n)
"""


def test_a_dead_childs_buffers_do_not_wait_for_the_garbage_collector(project):
    tasks = project.load("""
        import gc

        @app.profile("main", budget=1).task(max_crashes=3, timeout=60)
        def crash():
            os._exit(1)

        def count_handles():
            hold()
            for _ in range(300):
                note("handles", sum(type(each).__name__ == "ChildProcess" for each in gc.get_objects()))
                time.sleep(0.1)

        if sys.argv[0].endswith("fleet-worker"):
            gc.disable()
            threading.Thread(target=count_handles, daemon=True).start()
    """)
    project.worker()
    assert failure(tasks.crash.submit()).type == "WorkerCrashed"
    project.release()
    # One may be a child that was started for the next job.
    until(lambda: any(note.details[0] <= 1 for note in project.notes("handles")), what="the handles to be freed")


def test_children_start_as_needed_up_to_the_cpu_count(project):
    tasks = project.load(HELD)
    worker = project.worker()
    cpus = len(os.sched_getaffinity(0))
    assert f"main ({min(cpus, 100)} process slots)" in worker.log
    assert worker.family() == []
    tasks.held.submit(0)
    project.noted("started")
    assert len(worker.family()) == 2, "one child and its reaper"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_lets_running_jobs_finish_and_claims_no_more(project, number):
    tasks = project.load(HELD.replace("budget=100", "budget=1, lease=4"))
    running, waiting = tasks.held.submit_many([(0,), (1,)])
    worker = project.worker()
    project.noted("started")
    for process in worker.family():  # as a service manager does
        process.send_signal(number)
    worker.signal(number)
    until(lambda: running.info().call_duration > 5, what="the lease to be renewed during the grace")
    project.release()
    assert worker.wait() == 0
    assert (running.status(), running.info().attempts, waiting.status()) == ("succeeded", 1, "queued")


@pytest.mark.parametrize("second_signal", [False, True])
def test_jobs_past_the_grace_go_back_to_the_front_and_use_no_attempt(project, second_signal):
    tasks = project.load(HELD)
    first, _ = tasks.held.submit_many([("program",), ("second",)])
    worker = project.worker("--slots", 1, "--grace", "1h" if second_signal else "200ms")
    [started] = project.noted("started")
    worker.signal(signal.SIGTERM)
    if second_signal:
        until(lambda: "stopping" in worker.log)
        worker.signal(signal.SIGINT)
    assert worker.wait() == 0
    assert not is_running(started.pid)
    assert not is_running(started.details[1])
    assert (first.status(), first.info().attempts, tasks.app.metrics()["main"].in_flight) == ("queued", 0, 0)
    project.release()
    project.burst("--slots", 1)
    assert [note.details[0] for note in project.notes("finished")] == ["program", "second"]


def test_burst_follows_jobs_from_profile_to_profile(project):
    tasks = project.load("""
        @app.profile("even", budget=1).task
        def even(n):
            return n and odd.submit(n - 1).id

        @app.profile("odd", budget=1).task
        def odd(n):
            even.submit(n - 1)
    """)
    tasks.even.submit(10)
    project.burst()
    assert [profile.succeeded for profile in tasks.app.metrics().values()] == [6, 5]


def test_logs_are_one_line_an_event(project):
    tasks = project.load("""
        @app.profile("main", budget=1).task
        def job(fail):
            if fail:
                raise ValueError("two\\nlines \\x1b[31m")
    """)
    _, failed = tasks.job.submit_many([(False,), (True,)])
    lines = [line for line in project.burst().log.splitlines() if not line.startswith("  | ")]
    assert len(lines) == 3
    assert f"job {failed.id} (job) failed: ValueError: two\\nlines \\x1b[31m (at tasks.py:" in lines[1]

    tasks.job.submit_many([(False,), (True,)])
    events = list(map(json.loads, project.burst("--log-format", "json", "--log-level", "debug").log.splitlines()))
    assert [event["event"] for event in events] == [
        "worker_started",
        "job_succeeded",
        "job_failed",
        "worker_stopped",
    ]
    assert "raise ValueError" in events[2]["traceback"]


@pytest.mark.parametrize("executor", ["thread", "async"])
def test_a_detached_program_holds_its_slot_but_not_its_outcome_or_its_siblings(project, executor):
    body = """
        @main.task
        def sibling():
            note("sibling")
            hold()

        @main.task
        def detach():
            return int(subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True))
    """
    tasks = project.load(declare(executor, body))
    sibling = tasks.sibling.submit()
    project.worker()
    project.noted("sibling")
    program = tasks.detach.call()
    assert tasks.app.metrics()["main"].in_flight == 2
    os.kill(program, signal.SIGKILL)
    until(lambda: tasks.app.metrics()["main"].in_flight == 1)
    project.release()
    assert (sibling.wait(30).state, len(project.notes("sibling"))) == ("succeeded", 1)
