"""How flows fail, stop, go on again, and are forgotten."""

import logging
import sqlite3

import pytest

from fleet import JobCancelled, JobExpired, JobNotFound, Progress, TaskFailed, group, receipts
from fleet.store import work
from tests.flows.conftest import declare, left_in


def failure_of(job):
    with pytest.raises(TaskFailed) as raised:
        job.result(0)
    return raised.value


@pytest.mark.parametrize("retried", ["flow", "step that returned it", "dead letter"])
def test_a_failed_step_fails_the_flow_by_name_and_a_retry_repeats_nothing(tasks, server, caplog, retried):
    tasks.broken.add(2)
    job = tasks.fan_out.step(3).then(tasks.add).submit()
    tasks.app.drain()
    dead = {info.task: info.id for info in tasks.app.jobs("far")}
    assert str(failure_of(job)) == f"ValueError: step check ({dead['check']}) failed: 2 is broken"
    with pytest.raises(ValueError, match="2 is broken"):
        job.result(reraise=[ValueError])
    assert {record.fields["job"] for record in caplog.records if record.levelno == logging.ERROR} == {*dead.values()}

    tasks.broken.clear()
    tasks.ran.clear()
    tasks.app.job({"flow": job.id, "dead letter": dead["check"]}.get(retried, dead["fan_out"])).retry()
    assert job.status() == "running"
    tasks.app.drain()
    assert (job.result(0), tasks.ran) == (7, [("check", 2), ("total", 3), ("add", 6)])
    assert list(tasks.app.jobs("far")) == []
    job.forget()
    assert left_in(server) == []


def test_a_step_that_is_cancelled_with_no_worker_fails_the_flow_and_can_be_run_again(tasks):
    job = group([tasks.add.step(1), tasks.check.step(5)]).submit()
    step = job.steps().children[1]
    tasks.app.job(step.job_id).cancel()
    assert failure_of(job).message == f"step check ({step.job_id}) was cancelled: the job was cancelled"
    assert job.status() == "failed"
    job.retry()
    tasks.app.drain()
    assert job.result(0) == [2, 5]


def test_a_step_that_expires_fails_the_flow(harness):
    tasks = declare(harness.app)
    job = tasks.add.step(1).then(tasks.check.options(deadline=10)).submit()
    harness.advance(60)
    harness.run_one()
    harness.advance(11)
    with pytest.raises(JobExpired, match=r"step check .* expired"):
        job.result()


def test_other_branches_go_on_until_the_failed_flow_is_cancelled(tasks):
    tasks.broken.add(0)
    job = group([tasks.check.step(0), tasks.check.step(1).then(tasks.add).then(tasks.add)]).submit()
    tasks.app.drain("far")
    tasks.app.run_one("near")
    assert (job.status(), job.cancel(), tasks.app.drain()) == ("failed", False, 0)
    tasks.broken.clear()
    job.retry()
    tasks.app.drain()
    assert (job.result(0), sorted(tasks.ran)) == ([0, 3], [("add", 1), ("add", 2), *[("check", 0)] * 2, ("check", 1)])


def test_return_exceptions_gives_failures_as_values(tasks):
    tasks.broken.add(1)
    kinds = tasks.near.task(lambda values: [getattr(each, "message", each) for each in values], name="kinds")
    steps = [tasks.check.step(0), tasks.check.step(1).then(tasks.add)]
    first, second = (
        flow.submit()
        for flow in (group(steps, return_exceptions=True), group(steps, return_exceptions=True).then(kinds))
    )
    tasks.app.drain()
    zero, failure = first.result(0)
    assert (zero, type(failure), tasks.app.job(failure.job_id).status()) == (0, TaskFailed, "failed")
    assert second.result(0) == [0, "1 is broken"]


def test_on_failure_runs_after_every_branch_from_the_inside_out_and_again_after_a_retry(tasks):
    tasks.broken.add(1)
    job = tasks.fan_out.step(3).on_failure(tasks.tidy, "inner").then(tasks.add).on_failure(tasks.tidy, "outer").submit()
    for _ in range(2):
        tasks.app.drain()
        assert tasks.ran[-2:] == [("inner", "ValueError"), ("outer", "ValueError")]
        assert "step check" in failure_of(job).message
        tasks.ran.clear()
        job.retry()
    tasks.broken.clear()
    tasks.app.drain()
    assert (job.result(0), tasks.ran) == (7, [("check", 1), ("total", 3), ("add", 6)])


def test_a_handler_that_fails_does_not_hide_the_failure(tasks):
    tasks.broken.add(1)
    job = tasks.check.step(1).on_failure(tasks.add).submit()
    tasks.app.drain()
    assert failure_of(job).type == "ValueError"


def test_cancel_stops_every_step_and_runs_no_handler(tasks, server):
    job = group([tasks.fan_out.step(400), tasks.add.step(1)]).on_failure(tasks.tidy).submit()
    tasks.app.run_one("far")
    assert (job.cancel(), tasks.app.drain(), type(failure_of(job))) == (True, 0, JobCancelled)
    assert {child.state for child in job.steps().children[0].children} == {"cancelled"}
    job.forget()
    assert left_in(server) == []


def test_the_deadline_is_for_the_whole_flow_and_a_retry_goes_on_from_there(harness):
    tasks = declare(harness.app)
    job = tasks.fan_out.step(2).then(tasks.add).on_failure(tasks.tidy).options(deadline=60).submit()
    for _ in range(2):
        harness.run_one()
    harness.advance(61)
    assert (harness.drain(), tasks.ran[-1], type(failure_of(job))) == (1, ("tidy", "JobExpired"), JobExpired)
    job.retry()
    assert job.result() == 4
    assert len(tasks.ran) == len(set(tasks.ran)) == 8


def test_a_task_whose_flow_fails_has_its_on_error_called(harness):
    tasks, errors = declare(harness.app), []
    tasks.broken.add(1)
    plan = tasks.near.task(lambda: tasks.check.step(1), name="plan", on_error=lambda error, info: errors.append(error))
    plan.submit()
    harness.drain()
    assert [(error.type, error.message[:10]) for error in errors] == [("ValueError", "step check")]


def test_a_flow_and_its_steps_are_forgotten_in_time(harness):
    tasks = declare(harness.app)
    job = tasks.fan_out.step(2).then(tasks.make).submit()
    assert (job.status(), job.info().progress) == ("queued", Progress(0, 2))
    job.result()
    step = harness.app.job(job.steps().children[0].job_id)
    assert (step.result(), step.steps().children[0].count) == (3, 2)
    harness.advance(3601)
    harness.drain()
    for each in (job, step):
        with pytest.raises(JobNotFound):
            each.steps()


def test_discarding_a_failed_flow_stops_and_deletes_the_rest(tasks, server):
    tasks.broken.add(0)
    job = group([tasks.check.step(0), tasks.fan_out.step(300)]).submit()
    tasks.app.drain("far")
    job.discard()
    assert (tasks.app.drain(), left_in(server)) == (0, [])


def test_a_cancel_does_not_wait_behind_the_starts_of_a_large_group(tasks, server, monkeypatch):
    monkeypatch.setattr("fleet.store.outbox.ALONE_SECONDS", 0)
    job = tasks.add.step(0).then(group([tasks.check.step(1)] * 5000)).submit()
    tasks.app.run_one("near")
    for _ in range(30):
        tasks.app.backend.run(work.maintain(tasks.app.backend.keys("near")))
    monkeypatch.undo()
    job.cancel()
    far = tasks.app.metrics()["far"]
    assert 0 < far.submitted == far.cancelled < 2000


def test_a_handler_gets_its_error_even_if_the_step_is_retried_first(tasks):
    tasks.broken.add(1)
    job = tasks.check.step(1).on_failure(tasks.tidy, "x" * 40_000).submit()
    tasks.app.run_one("far").retry()
    tasks.broken.clear()
    tasks.app.drain("far")
    tasks.app.drain()
    assert (job.result(0), tasks.ran[-1]) == (1, ("x" * 40_000, "ValueError"))


@pytest.mark.parametrize("size", [1, 40_000])
def test_a_handler_has_a_receipt_for_each_failure(tasks, size):
    database, cleaned = sqlite3.connect(":memory:"), []
    receipts.setup(database)

    @tasks.near.task
    def undo(error, padding):
        with database:
            receipts.once(database, lambda: cleaned.append(error.type))

    tasks.broken.add(1)
    job = tasks.check.step(1).on_failure(undo, "x" * size).submit()
    tasks.app.drain()
    job.retry()
    tasks.app.drain()
    assert cleaned == ["ValueError"] * 2


def test_a_loop_that_fails_is_reported_by_its_ends_and_not_by_each_round(tasks, caplog):
    tasks.broken.add(0)
    loop = tasks.near.task(lambda left: loop.step(left - 1) if left else tasks.check.step(0), name="loop")
    job = loop.submit(20)
    tasks.app.drain()
    reported = [record.fields["job"] for record in caplog.records if record.levelno == logging.ERROR]
    assert (len(reported), job.id in reported) == (3, True)


def test_a_flow_whose_steps_redis_has_lost_fails_again_when_it_is_retried(tasks, server):
    job = tasks.add.options(delay=60).step(1).submit()
    server.client.delete("fleet:{near}:flow_nodes")
    server.client.hincrby("fleet:{near}:state", "writes:begun")
    for then in job.retry, job.discard:
        tasks.app.drain()
        with pytest.raises(TaskFailed, match="Redis has lost the steps"):
            job.result(0)
        then()


def test_a_cancel_succeeds_though_a_newer_release_has_upgraded_the_profile_of_a_step(tasks, server):
    job = group([tasks.add.step(1), tasks.check.step(2)]).submit()
    server.client.hset("fleet:{far}:state", "format", 3)
    assert job.cancel()
    server.client.hset("fleet:{far}:state", "format", 2)
    assert tasks.app.drain() == 0
