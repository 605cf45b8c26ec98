"""A job that has to stop is told so, and gets to clean up. Its child lives on if nothing of the job is left."""

import signal

import pytest

from fleet import JobCancelled, JobExpired, TaskFailed, TaskTimeout
from tests.support.projects import is_running
from tests.support.servers import until

TASKS = """
    from concurrent.futures import ThreadPoolExecutor

    main = app.profile("main", budget=1, executor=EXECUTOR)
    other = app.profile("other", budget=1)
    pool = ThreadPoolExecutor(1)

    def run(code):
        job = fleet.current_job()
        try:
            exec(code)
        except BaseException as error:
            note("raised", type(error).__name__, job.stop_reason, job.stopping)
            raise
        finally:
            note("finally")

    plain = main.task(run, name="plain")
    timed = main.task(run, name="timed", timeout=0.3)
    patient = main.task(run, name="patient", stop_grace=60)
    abrupt = main.task(run, name="abrupt", stop_grace=0)

    @main.task(stop_grace=60)
    async def coroutine():
        try:
            note("started")
            await asyncio.sleep(60)
        finally:
            await asyncio.sleep(0.01)
            note("finally", fleet.current_job().stop_reason)

    @main.task
    def pid():
        return os.getpid()

    @other.task
    def inner():
        note("started")
        hold()
"""
WAIT = "note('started'); hold()"


def load(project, executor="'process'"):
    return project.load(TASKS.replace("EXECUTOR", executor))


def cancel(project, task, code):
    before = len(project.notes("started"))
    job = task.submit(code)
    child = project.noted("started", before + 1)[-1].pid
    assert job.cancel()
    with pytest.raises(JobCancelled):
        job.result(10)
    return child


@pytest.mark.compat
def test_a_stopped_task_unwinds_and_its_child_lives_on(project):
    tasks = load(project)
    project.worker("-p", "main")
    child = cancel(project, tasks.patient, WAIT)
    with pytest.raises(TaskTimeout):
        tasks.timed.call("time.sleep(60)")
    with pytest.raises(JobExpired):
        tasks.patient.options(deadline=1).call("while True: pass")
    assert tasks.pid.call() == child
    assert [note.details for note in project.notes("raised")] == [
        ["Stopped", reason, True] for reason in ("cancelled", "timeout", "deadline")
    ]

    # None of these leaves any work behind.
    for code in [
        "note('started'); subprocess.run(['sleep', '60'])",
        "pool.submit(int).result(); " + WAIT,
        f"with other.slot(): {WAIT}",
        f"try: {WAIT}\nexcept BaseException: time.sleep(0.1)",
        "note('started'); asyncio.run(asyncio.sleep(60))",
        "note('started'); plain.options(delay=60).call('')",
    ]:
        assert cancel(project, tasks.patient, code) == child
    assert tasks.pid.call() == child
    assert tasks.app.metrics()["other"].in_flight == 0


@pytest.mark.parametrize(
    "code",
    [
        "while True:\n try: note('started'); hold()\n except BaseException: hold()",
        "subprocess.Popen(['sleep', '60']); " + WAIT,
        "threading.Thread(target=hold, daemon=True).start(); " + WAIT,
        "pool.submit(hold); " + WAIT,
        "other.acquire(); " + WAIT,
        "import slow",
        "signal.signal(signal.SIGURG, signal.SIG_IGN); " + WAIT,
    ],
    ids=["goes on", "program", "thread", "pool", "slot", "import", "no handler"],
)
def test_the_child_is_killed_if_anything_of_the_job_is_left(project, code):
    tasks = load(project)
    (project.folder / "slow.py").write_text("from tasks import *\n" + WAIT)
    project.worker("-p", "main")
    child = cancel(project, tasks.plain, code)
    until(lambda: not any(each.in_flight for each in tasks.app.metrics().values()))
    assert not is_running(child)


def test_the_outcome_does_not_wait_for_the_job_to_unwind_and_the_slot_does(project):
    tasks = project.load("""
        @app.profile("main", budget=1).task(timeout=0.1, stop_grace=60)
        def slow_to_stop():
            try:
                time.sleep(60)
            finally:
                note("unwinding")
                hold()
    """)
    project.worker()
    with pytest.raises(TaskTimeout):
        tasks.slow_to_stop.call()
    [unwinding] = project.noted("unwinding")
    assert tasks.app.metrics()["main"].in_flight == 1
    project.release()
    until(lambda: tasks.app.metrics()["main"].in_flight == 0)
    assert is_running(unwinding.pid)


def test_with_no_grace_the_child_is_killed_and_a_task_that_raises_stopped_itself_fails(project):
    tasks = load(project)
    project.worker("-p", "main")
    with pytest.raises(TaskFailed, match="Stopped: by hand"):
        tasks.plain.call("raise fleet.Stopped('by hand')")
    child = cancel(project, tasks.abrupt, f"try: {WAIT}\nfinally: hold()")
    until(lambda: not is_running(child))


def test_a_job_that_a_stopped_job_had_dispatched_goes_back_to_the_queue(project):
    tasks = load(project)
    project.worker("-p", "main")
    child = cancel(project, tasks.patient, "inner.dispatch()")
    assert tasks.pid.call() == child
    assert [note.details[0] for note in project.notes("raised")] == ["Stopped"]
    [queued] = tasks.app.jobs("other", "queued")
    assert queued.attempts == 0


@pytest.mark.parametrize("executor", ["'process'", "'thread'", "'async'", "ThreadPoolExecutor(2)"])
def test_a_deploy_gives_notice_and_then_lets_jobs_clean_up(project, executor):
    tasks = project.load(TASKS.replace("EXECUTOR", executor).replace('"main", budget=1', '"main", budget=2'))
    watch = "note('started')\nwhile not job.stopping: time.sleep(0.01)\nnote('noticed', job.stop_reason)"
    watcher, sleeper = tasks.plain.submit(watch), tasks.coroutine.submit()
    worker = project.worker("-p", "main", "--slots", 2)
    project.noted("started", 2)
    worker.signal(signal.SIGTERM)
    assert watcher.result(10) is None
    assert project.notes("noticed")[0].details == [None]
    worker.stop()
    assert project.notes("finally")[-1].details == ["shutdown"]
    assert (sleeper.info().state, sleeper.info().attempts, sleeper.info().error) == ("queued", 0, None)


def test_a_job_that_swallows_the_stop_at_a_deploy_runs_again(project):
    tasks = load(project)
    job = tasks.patient.submit(f"try: {WAIT}\nexcept BaseException: pass")
    worker = project.worker("-p", "main", "--grace", 0)
    project.noted("started")
    worker.stop()
    assert (job.info().state, job.info().attempts) == ("queued", 0)


def test_a_further_signal_ends_the_wait_for_a_job_to_unwind(project):
    tasks = load(project)
    job = tasks.patient.submit(f"try: {WAIT}\nfinally: note('unwinding'); hold()")
    worker = project.worker("-p", "main", "--grace", 0)
    project.noted("started")
    worker.signal(signal.SIGTERM)
    project.noted("unwinding")
    worker.stop()
    assert job.status() == "queued"


def test_a_thread_sees_that_it_is_out_of_time_and_keeps_its_child(project):
    tasks = load(project, "'thread'")
    project.worker("-p", "main")
    child = tasks.pid.call()
    with pytest.raises(TaskTimeout):
        tasks.timed.call("note('left', job.time_left)\nwhile not job.stopping: time.sleep(0.01)")
    assert 0 <= project.notes("left")[0].details[0] <= 0.3
    assert cancel(project, tasks.patient, "note('started')\nwhile True: job.checkpoint(1)") == child
    assert tasks.pid.call() == child
    assert [note.details[0] for note in project.notes("raised")] == ["Stopped"]
