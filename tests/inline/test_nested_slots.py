"""Slots that a job took in other profiles come back as soon as the job's work is gone."""

import os
import signal

import pytest

import fleet
from tests.support.projects import is_running
from tests.support.servers import until

# No wait in these tests is as long as a lease of `db`, and no worker serves it unless a test says so.
APP = """
    import multiprocessing
    main = app.profile("main", budget=2, executor=EXECUTOR)
    db = app.profile("db", budget=1, lease=600)
    other = Fleet(namespace="other").profile("db", budget=1, lease=600)

    def hold_slot(profile=db):
        with profile.slot():
            note("inside")
            hold()

    use = main.task(hold_slot, name="use", max_crashes=1, stop_grace=0)
    timed = main.task(hold_slot, name="timed", timeout=5, stop_grace=0)

    @main.task(stop_grace=0)
    def elsewhere():
        hold_slot(other)

    @main.task(stop_grace=0)
    def in_subprocess():
        process = multiprocessing.get_context("spawn").Process(target=hold_slot)
        process.start()
        process.join()

    @db.task
    def query():
        note("inside")
        hold()

    timed_query = db.task(query.function, name="timed_query", timeout=300)

    @main.task(stop_grace=0)
    def dispatching(name):
        db.tasks[name].dispatch()
"""


def load(project, executor="process"):
    return project.load(APP.replace("EXECUTOR", repr(executor)))


def assert_comes_back(project, profile):
    [inside] = project.noted("inside")
    with profile.slot(wait=30):
        assert not is_running(inside.pid)


@pytest.mark.parametrize(
    ("executor", "way"),
    [("process", way) for way in ("timeout", "cancel", "crash", "shutdown")]
    + [("thread", "cancel"), ("async", "crash")],
)
def test_a_killed_job_gives_its_slot_back(project, executor, way):
    tasks = load(project, executor)
    job = (tasks.timed if way == "timeout" else tasks.use).submit()
    worker = project.worker("-p", "main", "--grace", 0)
    [inside] = project.noted("inside")
    if way == "cancel":
        job.cancel()
    elif way == "crash":
        os.kill(inside.pid, signal.SIGKILL)
    elif way == "shutdown":
        worker.stop()
    assert_comes_back(project, tasks.db)


@pytest.mark.parametrize("task", ["elsewhere", "in_subprocess"])
def test_so_does_one_that_took_it_through_another_app_or_process(project, task):
    tasks = load(project)
    job = tasks.main.submit(task)
    project.worker("-p", "main")
    project.noted("inside")
    job.cancel()
    assert_comes_back(project, tasks.other if task == "elsewhere" else tasks.db)
    tasks.other.app.close()


def test_so_does_a_job_that_a_caller_dispatched(project):
    tasks = load(project)
    with pytest.raises(fleet.TaskFailed, match="timeout"):
        tasks.timed.dispatch()
    assert_comes_back(project, tasks.db)


def test_a_killed_job_is_no_longer_a_waiter(project, server):
    tasks = load(project)
    with tasks.db.slot():
        job = tasks.use.submit()
        project.worker("-p", "main")
        until(lambda: tasks.app.metrics()["db"].waiters == 1)
        job.cancel()
        # A silent waiter stops being counted, but only leaving takes it off the waiters.
        until(lambda: not server.client.exists("fleet:{db}:waiters"))
    with tasks.db.slot(wait=0):
        assert project.notes("inside") == []


@pytest.mark.parametrize("name", ["query", "timed_query"])
def test_the_job_that_a_killed_job_dispatched_goes_back_to_the_queue(project, name):
    tasks = load(project)
    job = tasks.dispatching.submit(name)
    project.worker("-p", "main")
    project.noted("inside", timeout=40)
    job.cancel()
    assert_comes_back(project, tasks.db)
    project.release()
    project.burst("-p", "db")
    assert [(info.state, info.attempts) for info in tasks.app.results("db")] == [("succeeded", 1)]


def test_nothing_is_left_on_disk(project):
    tasks, temporary = load(project), project.folder / "temporary"
    temporary.mkdir()
    tasks.use.submit()
    worker = project.worker("-p", "main", TMPDIR=str(temporary))
    project.noted("inside")
    worker.signal(signal.SIGKILL)
    until(lambda: not project.processes())
    assert list(temporary.iterdir()) == []
