"""on_submit and around_job, and the headers that go from one to the other."""

import asyncio
import contextvars
import json
import logging

import pytest

from fleet import (
    Abort,
    ConfigError,
    EncodeError,
    JobNotFound,
    PayloadTooLarge,
    QueueFull,
    Retry,
    TaskFailed,
    current_job,
)

request_id = contextvars.ContextVar("request_id", default=None)


@pytest.fixture
def main(harness):
    return harness.app.profile("main", budget=4)


@pytest.mark.compat
def test_headers_reach_the_job_on_every_path(harness, main):
    app, submitted, seen = harness.app, [], []

    @app.on_submit
    def tag(submission):
        submitted.append(submission)
        submission.headers.update(via=submission.via, absent=request_id.get())

    @app.around_job
    def scope(job):
        seen.append((job.id, job.task, job.headers["via"], [each["via"] for each in job.item_headers]))
        assert "absent" not in job.headers
        yield

    task = main.task(lambda x=0: x, name="task")
    main.task(lambda: None, name="often", every=60)
    window = main.window(lambda window: None, name="window", max_items=2)

    async def awaited():
        await task.aio.submit()
        await task.aio.submit_many([()])
        await task.aio.call()
        await task.aio.dispatch()
        await window.aio.add_many("k", [1, bytes(50_000)])

    task.dispatch()
    task.submit(bytes(50_000))
    task.submit_many([(1,)])
    task.options(key="k", priority=1).call(x=2)
    app.submit("main", "task")
    window.add("k", 1), window.add("k", 2)
    harness.drain()
    asyncio.run(awaited())
    harness.advance(0), harness.advance(60)
    harness.drain()

    vias = ["dispatch", "submit", "submit_many", "call", "submit", "submit", "submit_many", "call", "dispatch"]
    assert sorted(via for _, name, via, _ in seen if name == "task") == sorted(vias)
    assert [each[2:] for each in seen if each[1] == "window"] == [("window", ["window"] * 2)] * 2
    assert [each[2:] for each in seen if each[1] == "often"] == [("schedule", [])]
    assert {each.id for each in submitted if each.task == "task"} == {each[0] for each in seen if each[1] == "task"}
    assert (submitted[3].profile, submitted[3].args, submitted[3].kwargs) == ("main", (), {"x": 2})


def test_headers_survive_retries_and_dead_letters_and_reach_listeners(project):
    tasks = project.load("""
        @app.on("failed")
        def failed(info):
            note("listener", info.headers)

        main = app.profile("main", budget=1)

        @main.task(retries=1, retry_delay=0, on_error=lambda _, info: note("hook", info.headers))
        def fails():
            note("task", fleet.current_job().headers)
            if not (HERE / "go").exists():
                raise OSError
    """)
    headers = {"tenant": "acmé\n\x1b[31m"}
    job = tasks.fails.options(headers=headers).submit()
    project.burst()
    assert job.headers() == asyncio.run(job.aio.headers()) == headers
    assert json.loads(project.fleet("jobs", "show", job.id, "--json"))["headers"] == headers
    assert "\x1b" not in project.fleet("jobs", "show", job.id)
    project.release()
    job.retry()
    project.burst()
    assert sorted(note.event for note in project.notes()) == ["hook"] * 2 + ["listener"] + ["task"] * 3
    assert all(note.details == [headers] for note in project.notes())
    with pytest.raises(JobNotFound, match="has succeeded"):
        job.headers()


def test_bad_headers_and_a_hook_that_raises_submit_nothing(harness, main):
    task, headers = main.task(lambda x=0: x, name="task"), {}

    @harness.app.on_submit
    def tag(submission):
        if submission.args == ("refuse",):
            raise PermissionError
        submission.headers.update(headers)

    with pytest.raises(PermissionError):
        task.submit_many([(1,), ("refuse",)])
    with pytest.raises(EncodeError, match="'n' is a int; use str"):
        task.options(headers={"n": 1})
    headers["n"] = 1
    with pytest.raises(EncodeError, match="'n' is a int; use str"):
        task.submit()
    headers["n"] = "x" * 9000
    with pytest.raises(PayloadTooLarge, match="may take 8,192"):
        task.call()
    assert harness.app.metrics()["main"].submitted == 0


def test_a_tick_is_not_lost_to_a_hook_that_raises(harness, main, caplog):
    seen = []
    harness.app.on_submit(lambda submission: submission.headers.update(first="kept"))
    harness.app.on_submit(lambda submission: submission.headers.update(bad=1))
    harness.app.on_submit(lambda submission: contextvars.ContextVar("unset").get())
    main.task(lambda: seen.append(current_job().headers), name="often", every=60)
    harness.advance(0), harness.advance(60)
    harness.drain()
    assert seen == [{"first": "kept"}]
    assert "LookupError" in caplog.text


def test_a_generator_hears_what_became_of_its_job_and_changes_nothing(harness, caplog):
    task, ended = harness.app.profile("main", budget=1, max_queue=2).task(lambda x: x, name="task"), {}

    @harness.app.on_submit
    def span(submission):
        assert request_id.get() is None, "it sees nothing of the submission before"
        token = request_id.set(submission.id)
        try:
            yield
            ended[submission.args] = "accepted"
        except QueueFull:
            ended[submission.args] = "shed"
        request_id.reset(token)
        raise OSError("after the yield")

    with caplog.at_level(logging.ERROR), pytest.raises(QueueFull) as raised:
        task.submit_many([(1,), (2,), (3,)])
    assert ended == {(1,): "accepted", (2,): "accepted", (3,): "shed"}
    assert (len(raised.value.accepted), caplog.text.count("hook span raised OSError"), request_id.get()) == (2, 3, None)


HOOKS = """
    import contextvars
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

    main = app.profile("main", budget=2, executor=EXECUTOR)
    path = contextvars.ContextVar("path", default="")

    def entered(job, name):
        note(job.id, "enter", name)
        return path.set(path.get() + name)

    def outer(job):
        token = entered(job, "a")
        try:
            note(job.id, "value", (yield))
        except Exception as error:
            note(job.id, "error", getattr(error, "live", type(error).__name__))
            raise
        finally:
            path.reset(token)

    @app.around_job
    async def middle(job):
        await asyncio.sleep(0)
        token, own = entered(job, "b"), asyncio.current_task()
        try:
            yield
        finally:
            await asyncio.sleep(0)
            path.reset(token)
            note(job.id, "left in its task", asyncio.current_task() is own)

    @app.around_job
    def inner(job):
        entered(job, "c")
        job.kwargs["injected"] = job.args[0]
        yield

    app.around_job(outer, outermost=True)

    @main.task
    def plain(how, injected=None):
        assert injected == how
        if how == "raises":
            error = OSError()
            error.live = "the same object"
            raise error
        return object() if how == "unencodable" else path.get()

    @main.task
    async def coroutine(how, injected=None):
        await asyncio.sleep(0)
        return plain(how, injected)

    @main.task
    def wrapper(how, injected=None):
        return coroutine(how, injected)
"""
EXPECTED = {
    "returns": ["value", "abc"],
    "raises": ["error", "the same object"],
    "unencodable": ["error", "EncodeError"],
}


@pytest.mark.compat
@pytest.mark.parametrize("executor", ["'process'", "'thread'", "'async'", "ThreadPoolExecutor(2)", "caller"])
def test_plain_and_async_hooks_nest_around_any_task(project, executor):
    tasks = project.load(HOOKS.replace("EXECUTOR", executor.replace("caller", "None")))
    jobs = [(how, task.submit(how)) for how in EXPECTED for task in (tasks.plain, tasks.coroutine, tasks.wrapper)]
    if executor == "caller":
        tasks.app.run_one(), tasks.app.run_one(), tasks.app.run_one(), tasks.app.run_one()
        asyncio.run(tasks.app.aio.drain())
    else:
        project.burst()
    for how, job in jobs:
        steps = [*(["enter", name] for name in "abc"), ["left in its task", True], EXPECTED[how]]
        assert [note.details for note in project.notes(job.id)] == steps
        assert job.status() == ("succeeded" if how == "returns" else "failed")
    traceback = jobs[3][1].info().error.traceback
    assert "in plain" in traceback
    assert "fleet/executor" not in traceback


def test_a_hook_can_fail_or_retry_a_job_but_not_hide_its_failure(harness, main):
    @harness.app.around_job
    def decide(job):
        if job.args == ["guarded"]:
            raise Abort("not allowed")
        try:
            yield
        except ConnectionError as error:
            raise Retry(after=0) from error
        except OSError:
            return
        if job.args == ["commit fails"]:
            raise ValueError("at the commit")

    @main.task(retries=1, retry_on=())
    def task(how):
        if how == "stops iterating":
            next(iter(()))
        if how == "swallowed" or (how == "translated" and current_job().attempt == 1):
            raise OSError("disk") if how == "swallowed" else ConnectionError
        return how

    assert task.call("translated") == "translated"
    errors = {
        "guarded": "Abort",
        "swallowed": "OSError",
        "commit fails": "ValueError",
        "stops iterating": "StopIteration",
    }
    assert {how: task.submit(how).wait().error.type for how in errors} == errors


def no_yield(job):
    return
    yield


def two_yields(job):
    yield
    yield


async def two_async_yields(job):
    yield
    yield


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (no_yield, "no_yield returned without a yield"),
        (two_yields, "two_yields yields more than once"),
        (two_async_yields, "two_async_yields yields more than once"),
        (lambda job: 7, "must be a generator, and one returned a int"),
    ],
)
def test_a_hook_of_the_wrong_shape_is_named(harness, main, hook, message):
    harness.app.around_job(hook)
    with pytest.raises(TaskFailed, match=message):
        main.task(lambda: None, name="task").call()


def test_hooks_that_cannot_work_are_refused_when_they_are_declared(app):
    async def coroutine(argument): ...

    with pytest.raises(ConfigError, match="cannot be async"):
        app.on_submit(coroutine)
    with pytest.raises(ConfigError, match="must have a yield"):
        app.around_job(coroutine)
    with pytest.raises(ConfigError, match="must be a function"):
        app.around_job("name")
