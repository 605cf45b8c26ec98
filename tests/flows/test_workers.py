"""Flows on real workers."""

import signal

import pytest

from fleet import JobCancelled, TaskTimeout, group
from tests.flows.conftest import left_in
from tests.support.servers import until

TASKS = """
    home = app.profile("home", budget=1, lease=1)
    threads = app.profile("threads", budget=4, executor="thread", max_queue=50)
    loop = app.profile("loop", budget=4)

    @home.task
    def plan(count):
        note("plan")
        return fleet.group(double.step(n).then(pad) for n in range(count)).then(measure)

    @threads.task
    def double(n):
        return 2 * n

    @loop.task
    async def pad(n):
        return "x" * n

    @home.task
    def measure(texts):
        return [len(text) for text in texts]

    @threads.task(timeout=0.2, stop_grace=30)
    def stuck_once():
        note("stuck")
        if len((HERE / "notes").read_text().splitlines()) == 1:
            hold()
        return 1

    @home.task
    def waits():
        note("waits")
        try:
            hold()
        finally:
            note("unwound")
"""


@pytest.mark.compat
def test_a_flow_crosses_profiles_and_executors_with_a_budget_of_one(project, server):
    tasks = project.load(TASKS)
    job = tasks.plan.submit(1200)
    project.burst()
    assert job.result(0) == list(range(0, 2400, 2))
    job.forget()
    assert left_in(server) == []


def test_a_flow_goes_on_while_its_home_has_no_worker(project):
    tasks = project.load(TASKS)
    project.worker("-p", "threads", "-p", "loop")
    job = tasks.measure.step([]).then(tasks.double.step(2)).then(tasks.pad).submit()
    project.burst("-p", "home")
    assert job.result(20) == "xxxx"


def test_a_worker_finds_the_outbox_of_a_profile_whose_relay_has_died(project, monkeypatch):
    tasks = project.load(TASKS)
    monkeypatch.setattr("fleet.store.outbox.ALONE_SECONDS", 0)
    job = group([tasks.measure.step([]), tasks.double.step(2)]).submit()
    assert tasks.app.metrics()["home"].outbox == 1
    project.worker("-p", "threads")
    until(lambda: job.info().progress.done == 1, what="the other profile's step")


def test_a_retry_waits_until_the_work_of_a_step_that_timed_out_has_stopped(project):
    tasks = project.load(TASKS)
    project.worker()
    job = tasks.stuck_once.step().then(tasks.double).submit()
    with pytest.raises(TaskTimeout, match="step stuck_once"):
        job.result(20)
    job.retry()
    assert (job.status(), len(project.notes("stuck"))) == ("running", 1)
    project.release()
    assert job.result(20) == 2


def test_cancel_stops_a_running_step(project):
    tasks = project.load(TASKS)
    project.worker()
    job = tasks.double.step(1).then(tasks.waits.step()).submit()
    project.noted("waits")
    job.cancel()
    project.noted("unwound")
    with pytest.raises(JobCancelled):
        job.result()


def test_a_task_that_runs_again_after_returning_a_step_makes_its_children_once(project):
    tasks = project.load(
        TASKS
        + """
    @app.around_job
    def freeze_once(job):
        yield
        if job.task == "plan" and job.attempt == 1:
            note("returned")
            os.kill(int((HERE / "pid").read_text()), signal.SIGSTOP)
    """
    )
    frozen = project.worker("-p", "home")
    (project.folder / "pid").write_text(str(frozen.pid))
    job = tasks.plan.submit(3)
    project.noted("returned")
    project.worker()
    assert job.result(30) == [0, 2, 4]
    frozen.signal(signal.SIGCONT)
    frozen.stop()
    metrics = tasks.app.metrics()
    assert (len(project.notes("plan")), metrics["threads"].submitted, metrics["loop"].submitted) == (2, 3, 3)


def test_steps_whose_values_cannot_be_read_hold_no_slot_and_go_on_later(project, own_server):
    """The worker's user has no right to the other profile's keys, which to it is like an outage of that shard."""
    server = own_server()
    tasks = project.load(TASKS, url=server.url)
    job = group([tasks.pad.step(1000).then(tasks.measure)] * 3).submit()
    tasks.app.drain("loop")
    rights = ("ACL", "SETUSER", "worker", "on", ">secret", "&*", "+@all")
    server.client.execute_command(*rights, "~fleet:{home}:*", "~fleet:profiles", "~fleet:schedules")
    worker = project.worker("-p", "home", url=server.url.replace("//", "//worker:secret@"))
    assert tasks.measure.submit(["plain"]).result(20) == [5]
    until(lambda: "wait, as their values cannot be read" in worker.log, what="the warning")
    server.client.execute_command(*rights, "~*")
    assert job.result(20) == [[1] * 1000] * 3


def test_the_coordinator_asks_for_a_worker_to_relay_an_outbox(project, server, monkeypatch):
    tasks = project.load(TASKS)
    monkeypatch.setattr("fleet.store.outbox.ALONE_SECONDS", 0)
    group([tasks.measure.options(delay=3600).step([]), tasks.double.step(2)]).submit()
    project.start("fleet", "coordinator", "--no-http")
    until(lambda: server.client.hget("{fleet}:metrics:home", "desired_workers") == b"1", what="a worker to be wanted")
