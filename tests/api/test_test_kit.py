"""What the test kit puts in place of real time and real waiting."""

import asyncio
import contextlib
import os
import time
import traceback

import pytest

from fleet import ConfigError, Fleet, ResultTimeout, Retry, Snooze, TaskFailed, current_job
from fleet.testing import Harness


def test_a_job_with_a_timeout_runs_to_its_end_in_the_test_process(harness):
    @harness.app.profile("main", budget=1).task(timeout=0.01)
    def slow():
        time.sleep(0.05)
        return os.getpid()

    assert (slow.call(), slow.dispatch().result) == (os.getpid(), os.getpid())


def test_drain_does_not_wait_for_a_lease_that_only_the_clock_can_end(harness):
    main = harness.app.profile("main", budget=1)
    task = main.task(lambda: 1, name="one")
    slot, job = main.acquire(), task.submit()
    harness.advance(31)
    assert (harness.drain(), job.status()) == (0, "queued")
    slot.release()
    assert job.result() == 1


def test_after_the_harness_a_timeout_of_zero_only_looks():
    with Fleet("memory://") as app:
        task = app.profile("main", budget=1).task(lambda: 1, name="one")
        with Harness(app):
            assert task.submit().result(timeout=0) == 1
        job = task.submit()
        with pytest.raises(ResultTimeout, match="did not end within"):
            job.result(timeout=0)
        assert (app.drain(), job.result()) == (1, 1)


def test_a_job_of_a_missing_task_is_not_blamed_on_the_clock(harness):
    harness.app.profile("main", budget=1).task(lambda: 1, name="one")
    with pytest.raises(ResultTimeout, match="this app has no task 'two'"):
        harness.app.submit("main", "two").result()


def check(value):
    assert value == 2


async def check_in_group(value):
    async def inner():
        check(value)

    async with asyncio.TaskGroup() as group:
        group.create_task(inner())


@pytest.mark.compat
@pytest.mark.parametrize("function", [check, check_in_group])
def test_a_failed_assertion_reaches_the_test_with_its_frames(fleet_harness, function):
    app, failures = Fleet("memory://"), []
    main = app.profile("main", budget=2)
    task = main.task(function, retries=3, fallback=lambda value: "hidden")
    app.on("retried", failures.append)

    @main.task
    def forgiving():
        with contextlib.suppress(BaseException):
            task.call(1)

    harness = fleet_harness(app, reraise=[AssertionError])
    ways = [
        lambda: task.call(1),
        lambda: task.dispatch(1),
        lambda: task.submit(1).wait(),
        lambda: asyncio.run(task.aio.call(1)),
        lambda: (task.submit(1), app.drain()),
        lambda: (task.submit(1), asyncio.run(app.aio.drain())),
        forgiving.call,
        lambda: (task.submit(1), harness.drain()),
    ]
    for way in ways:
        with pytest.raises(AssertionError, match="assert 1 == 2") as raised:
            way()
        assert traceback.extract_tb(raised.tb)[-1].line == "assert value == 2"
    assert len(failures) == app.metrics()["main"].delayed == len(ways)


def test_by_default_only_what_is_meant_for_pytest_reaches_the_test(fleet_harness):
    app = Fleet("memory://")
    main, harness = app.profile("main", budget=1), fleet_harness(app)
    with pytest.raises(TaskFailed, match="AssertionError"):
        main.task(check).call(1)
    main.task(lambda: pytest.fail("no mail may be sent"), name="send", retries=2).submit()
    with pytest.raises(pytest.fail.Exception, match="no mail may be sent"):
        harness.drain()


def test_reraising_every_exception_leaves_retry_and_snooze_alone(fleet_harness):
    app = Fleet("memory://")
    harness = fleet_harness(app, reraise=[Exception])

    @app.profile("main", budget=1).task(retries=1)
    def again():
        raise Retry(after=5)

    @app.profiles["main"].task
    def later():
        raise Snooze(5)

    jobs = [again.submit(), later.submit()]
    assert (harness.drain(), [job.status() for job in jobs]) == (2, ["delayed", "delayed"])
    with pytest.raises(ConfigError, match="reraise must be an exception class"):
        Harness(app, reraise=True)


def test_the_pytest_setting_applies_to_every_harness(project):
    project.load(
        """
        @app.profile("main", budget=1).task
        def checked(value):
            assert value == 2, "not two"

        def test_drain(fleet_harness):
            harness = fleet_harness(app)
            checked.submit(1)
            harness.drain()

        def test_opting_out(fleet_harness):
            fleet_harness(app, reraise=[])
            assert checked.submit(1).wait().state == "failed"
        """,
        name="test_tasks",
    )
    (project.folder / "pytest.ini").write_text("[pytest]\nfleet_reraise = AssertionError json.JSONDecodeError\n")
    done = project.run("python", "-m", "pytest", "-p", "no:django", "test_tasks.py")
    assert "1 failed, 1 passed" in done.stdout, done.stdout
    assert '>       assert value == 2, "not two"' in done.stdout


@pytest.mark.parametrize("way", ["submit", "dispatch"])
def test_listeners_and_on_error_may_wait_for_jobs(harness, monkeypatch, way):
    # A callback that waited for itself would never end.
    monkeypatch.setattr("fleet.inline.turns._CALLBACK_SECONDS", 600)
    main, heard = harness.app.profile("main", budget=1), []
    echo = main.task(lambda text: text, name="echo")
    fails = main.task(lambda: 1 / 0, name="fails", on_error=lambda error, info: heard.append(echo.call("on_error")))
    for event in ("started", "failed"):
        harness.app.on(event, lambda info, event=event: info.task == "fails" and heard.append(echo.call(event)))

    with contextlib.suppress(TaskFailed):
        getattr(fails, way)()
    harness.drain()
    assert sorted(heard) == ["failed", "on_error", "started"]


def test_the_error_of_a_job_that_a_listener_ran_reaches_the_test(fleet_harness):
    harness = fleet_harness(Fleet("memory://"), reraise=[AssertionError])
    main = harness.app.profile("main", budget=1)
    checked = main.task(check)
    harness.app.on("succeeded", lambda info: checked.call(1))
    checked.submit(2)
    with pytest.raises(AssertionError):
        harness.drain()


@pytest.mark.parametrize("callback", ["listener", "on_error"])
def test_a_callbacks_own_error_reaches_the_test_if_its_class_is_listed(fleet_harness, callback):
    harness = fleet_harness(Fleet("memory://"), reraise=[AssertionError])
    errors = [AssertionError("listed"), KeyError("only logged")]

    def fail(*_):
        raise errors.pop()

    main = harness.app.profile("main", budget=1)
    fails = main.task(lambda: 1 / 0, name="fails", on_error=fail if callback == "on_error" else None)
    if callback == "listener":
        harness.app.on("failed", fail)
    fails.submit_many([(), ()])
    harness.run_one()
    with pytest.raises(AssertionError, match="listed"):
        harness.run_one()


def test_the_error_of_a_listener_that_nothing_waited_for_comes_at_the_end():
    app = Fleet("memory://")
    work = app.profile("main", budget=1).task(lambda: None, name="work")
    app.on("succeeded", lambda info: pytest.fail("late"))
    with pytest.raises(pytest.fail.Exception, match="late"), Harness(app):
        work.dispatch()


def test_time_left_starts_from_the_tests_clock(harness):
    main = harness.app.profile("main", budget=1)

    def hours_left():
        return (left := current_job().time_left) and round(left / 3600)

    plain = main.task(hours_left, name="plain")
    timed = main.task(hours_left, name="timed", timeout=2 * 3600)
    due = main.task(hours_left, name="due", deadline=9 * 3600)
    batch = main.batch(lambda items: [hours_left()] * len(items), name="batch")
    jobs = [plain.submit(), timed.submit(), due.submit(), timed.options(deadline=4 * 3600).submit()]
    jobs += [batch.options(deadline=hours * 3600).submit(0) for hours in (5, 8)]
    harness.advance(3 * 3600)
    assert [job.result() for job in jobs] == [None, 2, 6, 1, 5, 5]
    assert due.dispatch().result == 9
