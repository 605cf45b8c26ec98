"""A job succeeds only if its work was done."""

import asyncio
import contextlib
import functools

import pytest

import fleet

pytestmark = pytest.mark.compat


def plain_wrapper(function):
    return functools.wraps(function)(lambda: function())


def async_wrapper(function):
    @functools.wraps(function)
    async def wrapper():
        return function()

    return wrapper


def generator():
    yield


async def async_generator():
    yield


class GeneratorObject:
    def __call__(self):
        yield


WRAPPED = {
    "generator": plain_wrapper(generator),
    "async generator": plain_wrapper(async_generator),
    "generator in a coroutine": async_wrapper(generator),
    "async generator in a coroutine": async_wrapper(async_generator),
    "callable object": GeneratorObject(),
}
LAZY = {
    "context manager": contextlib.contextmanager(generator),
    "map": lambda: map(print, "ab"),
}


@pytest.mark.parametrize("kind", WRAPPED)
def test_a_generator_that_a_wrapper_returns_is_run(harness, kind):
    assert harness.app.profile("main", budget=1).task(WRAPPED[kind], name="wrapped").call() == [None]


@pytest.mark.parametrize("keep_result", [0, 60])
@pytest.mark.parametrize("kind", LAZY)
def test_a_task_whose_body_never_ran_fails_with_no_retry(harness, kind, keep_result):
    task = harness.app.profile("main", budget=1).task(LAZY[kind], name="lazy", keep_result=keep_result, retries=2)
    job = task.submit()
    harness.drain()
    assert (job.status(), job.info().attempts) == ("failed", 1)
    assert "which nothing would run" in job.info().error.message


def test_a_wrapper_may_run_the_generator_itself(harness):
    listed = functools.wraps(generator)(lambda: list(generator()))
    assert harness.app.profile("main", budget=1).task(listed).call() == [None]


def test_whatever_a_wrapper_forgets_to_await_is_awaited(app):
    ran = []

    async def work():
        ran.append(True)

    class Query:
        def __await__(self):
            return work().__await__()

    main = app.profile("main", budget=1)
    for number, function in enumerate([async_wrapper(work), plain_wrapper(async_wrapper(work)), lambda: Query()]):
        task = main.task(function, name=f"task{number}", keep_result=0)
        task.dispatch()
        asyncio.run(task.aio.dispatch())
    assert len(ran) == 6


def test_a_command_that_exits_with_an_error_is_retried_and_fails(harness):
    tools = harness.app.profile("tools", budget=1)
    info = tools.command("checked", ["false"], retries=1, retry_delay=0).submit().wait()
    assert (info.state, info.attempts, info.error.type) == ("failed", 2, "CommandFailed")
    assert tools.command("unchecked", ["false"], check=False).call().exit_code == 1


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda task: [task.step(), task.step()], r"join several with fleet\.group"),
        (lambda task: task.options(delay=5).submit(), "do not submit it"),
        (lambda task: task, "to run it next"),
    ],
)
def test_a_task_that_means_to_go_on_as_other_work_is_told_how(harness, mistake, advice):
    main = harness.app.profile("main", budget=1)
    other = main.task(lambda: None, name="other")
    with pytest.raises(fleet.TaskFailed, match=advice):
        main.task(lambda: mistake(other), name="first").call()
