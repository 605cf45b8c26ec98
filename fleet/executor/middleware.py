"""Runs a job inside the app's around_job hooks, each of which is a plain or an async generator.

The logic is written once, as coroutines. Around a plain task they never suspend, and need no event loop. An exception
passes between them as a value, because a coroutine would turn a task's StopIteration into another error.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractContextManager
from contextvars import copy_context
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import Any, NamedTuple, TypeVar

from fleet.errors import ConfigError
from fleet.model.current import CurrentJob
from fleet.model.definitions import JobHook
from fleet.util.host import off_the_loop

T = TypeVar("T")


class Ending(NamedTuple):
    """How a task has ended: with a value, which is encoded as `body`, or with an error."""

    value: object = None
    body: bytes = b""
    error: BaseException | None = None


Inner = Callable[[], Awaitable[Ending]]
# Gives an event loop that is not running.
LendLoop = Callable[[], AbstractContextManager[asyncio.AbstractEventLoop]]


def run_blocking(
    hooks: Sequence[JobHook], job: CurrentJob, call: Callable[[], tuple[object, bytes]], lend_loop: LendLoop
) -> Ending:
    async def inner() -> Ending:
        try:
            return Ending(*call())
        except BaseException as error:
            return Ending(error=error)

    return drive(_run(hooks, job, inner, lend_loop))


async def run_async(
    hooks: Sequence[JobHook], job: CurrentJob, call: Callable[[], Awaitable[tuple[object, bytes]]]
) -> Ending:
    async def inner() -> Ending:
        try:
            return Ending(*await call())
        except BaseException as error:
            return Ending(error=error)

    return await _run(hooks, job, inner, None)


def drive(logic: Coroutine[Any, Any, T]) -> T:
    try:
        logic.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("blocking logic must not suspend")


async def _run(hooks: Sequence[JobHook], job: CurrentJob, call: Inner, lend_loop: LendLoop | None) -> Ending:
    """The first hook is the outermost."""
    if not hooks:
        return await call()
    inner = partial(_run, hooks[1:], job, call, lend_loop)
    try:
        if (step := hooks[0](job)) is None:
            return await inner()
        if not isinstance(step, GeneratorType | AsyncGeneratorType):
            raise ConfigError(f"an around_job hook must be a generator, and one returned a {type(step).__name__}")
        if lend_loop and isinstance(step, AsyncGeneratorType):
            with lend_loop() as loop:
                return _around_on_loop(step, inner, loop)
        return await _around(step, inner)
    except BaseException as error:
        return Ending(error=error)


async def _around(step: Any, inner: Inner) -> Ending:
    """A hook can fail the job by raising. It cannot make a failure a success, as the job would have no value."""
    ending = Ending()
    try:
        if not await _resume(step, ending):
            raise ConfigError(f"around_job hook {step.__name__} returned without a yield, so the task did not run")
        ending = await inner()
        if await _resume(step, ending):
            step.close() if isinstance(step, GeneratorType) else await step.aclose()
            raise ConfigError(f"around_job hook {step.__name__} yields more than once")
    except BaseException as error:
        # That is what a generator makes of a StopIteration that passes through it.
        is_converted = isinstance(ending.error, StopIteration | StopAsyncIteration) and error.__cause__ is ending.error
        return ending if is_converted else Ending(error=error)
    return ending


async def _resume(step: Any, ending: Ending) -> bool:
    """Returns whether the hook has yielded."""
    value, _, error = ending
    try:
        if isinstance(step, GeneratorType):
            step.send(value) if error is None else step.throw(error)
        else:
            await (step.asend(value) if error is None else step.athrow(error))
    except (StopIteration, StopAsyncIteration):
        return False
    return True


def _around_on_loop(
    step: Any, inner: Callable[[], Coroutine[Any, Any, Ending]], loop: asyncio.AbstractEventLoop
) -> Ending:
    """For an async hook around a plain task. The loop stands still while the task runs, since that may need its own."""
    context, entered, ended = copy_context(), loop.create_future(), loop.create_future()

    async def wait_for_task() -> Ending:
        entered.set_result(None)
        return await ended  # type: ignore[no-any-return]

    hook = loop.create_task(_around(step, wait_for_task), context=context)
    first = asyncio.wait([entered, hook], return_when=asyncio.FIRST_COMPLETED)
    off_the_loop(lambda: loop.run_until_complete(first))
    if not hook.done():
        ending = context.run(drive, inner())
        if not ended.done():
            ended.set_result(ending)
    return off_the_loop(lambda: loop.run_until_complete(hook))
