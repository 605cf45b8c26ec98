"""No job expires unseen, and one that has failed before it expires is a dead letter."""

import pytest

import fleet
from tests.support.servers import until

TASKS = """
    main = app.profile("main", budget=1, executor="thread")
    app.on("failed", lambda info: note("event", info.id, info.state))

    def on_error(error, info):
        note("on_error", info.id, type(error).__name__)

    @main.task(retries=100, retry_delay=3600, deadline=3600, on_error=on_error)
    def flaky():
        if not (HERE / "mended").exists():
            raise OSError("down")
        return "fine"

    @main.task(on_error=on_error)
    def blocker():
        note("blocking")
        hold()
"""


def hook_calls(project, job):
    return [note.details[1] for note in project.notes("on_error") if note.details[0] == job.id]


def test_a_job_that_expires_after_failing_is_a_dead_letter(project, server):
    tasks = project.load(TASKS)
    job, worker = tasks.flaky.submit(), project.worker()
    until(lambda: job.status() == "delayed" and hook_calls(project, job))
    # The hour has passed.
    server.client.zadd("fleet:{main}:deadlines", {job.id.partition(":")[2]: 1})
    assert project.noted("event")[0].details == [job.id, "expired"]
    until(lambda: len(hook_calls(project, job)) == 2 and f"job {job.id} (flaky) expired" in worker.log)
    with pytest.raises(fleet.JobExpired, match="last error was OSError: down") as caught:
        tasks.app.job(job.id).result()
    assert 'raise OSError("down")' in caught.value.traceback
    assert [info.id for info in tasks.app.jobs("main", "dead")] == [job.id]
    project.release("mended")
    job.retry()
    assert (job.result(30), hook_calls(project, job)) == ("fine", ["OSError", "JobExpired"])


def test_it_is_kept_as_long_as_any_dead_letter(harness):
    failed = []
    harness.app.on("failed", failed.append)
    task = harness.app.profile("main", budget=1).task(lambda: 1 / 0, name="job", retries=100, deadline=86_400)
    job = task.submit()
    for _ in range(30):
        harness.drain()
        harness.advance(3600)
    assert (job.status(), [info.id for info in failed]) == ("expired", [job.id])
    assert harness.app.metrics()["main"].dead == 1


@pytest.mark.parametrize("submitted", ["with a deadline", "by name"])
@pytest.mark.parametrize("worker_options", [(), ("--burst",)])
def test_a_job_that_never_started_is_logged_and_listed_and_its_hook_runs(project, app, worker_options, submitted):
    tasks = project.load(TASKS.replace("deadline=3600", "deadline=0.001"))
    tasks.main.acquire().release()
    job = tasks.flaky.submit() if submitted == "with a deadline" else app.submit("main", "flaky")
    worker = project.worker(*worker_options)
    until(lambda: hook_calls(project, job) and f"job {job.id} (flaky) expired" in worker.log)
    assert [info.id for info in app.jobs("main", "expired")] == [job.id]
    assert job.id in project.fleet("jobs", "list", "main", "--state", "expired")
    with pytest.raises(fleet.JobExpired):
        job.result()
    assert (app.metrics()["main"].dead, project.notes("event"), hook_calls(project, job)) == (0, [], ["JobExpired"])


def test_a_hook_that_a_caller_ran_is_not_run_again_by_the_worker_that_logs_the_job(project):
    tasks = project.load(TASKS)
    job = tasks.flaky.options(deadline=0.01).submit()
    with pytest.raises(fleet.JobExpired):
        job.result()
    until(lambda: hook_calls(project, job))
    assert f"job {job.id} (flaky) expired" in project.burst().log
    assert hook_calls(project, job) == ["JobExpired"]


def test_a_worker_that_lacks_the_task_leaves_its_hook_to_one_that_has_it(project):
    project.load("app.profile('main', budget=1).task(lambda: None, name='older')", name="old")
    tasks = project.load(TASKS)
    project.worker("--poll-interval", "20ms", spec="old:app"), project.worker()
    until(lambda: tasks.app.metrics()["main"].workers == 2)
    for _ in range(12):
        tasks.flaky.options(deadline=0.001, delay=60).submit()
    assert len(project.noted("on_error", 12)) == 12


@pytest.mark.parametrize("worker_dies", [False, True])
def test_a_job_that_expires_while_it_runs_is_reported_once(project, server, worker_dies):
    tasks = project.load(TASKS.replace("budget=1", "budget=1, lease=3") if worker_dies else TASKS)
    worker = project.worker()
    project.release()
    tasks.blocker.call()
    (project.folder / "go").unlink()
    job = tasks.blocker.options(deadline=3).submit()
    project.noted("blocking", 2)
    if worker_dies:
        worker.process.kill()
        worker = project.worker()
    until(lambda: hook_calls(project, job) and not tasks.app.metrics()["main"].in_flight)
    worker.stop()
    assert worker.log.count(f"job {job.id} (blocker) expired") == 1
    assert (hook_calls(project, job), tasks.app.metrics()["main"].dead) == (["JobExpired"], 1)


def test_jobs_that_were_forgotten_before_a_worker_came_are_counted_in_the_log(harness, caplog):
    task = harness.app.profile("main", budget=1).task(lambda: None, name="job")
    for _ in range(3):
        task.options(deadline=1).submit()
    for _ in range(2):
        harness.advance(3601)
        task.submit()
    harness.drain()
    assert "3 jobs of profile main expired" in caplog.text
