"""The two ways to wait.

The client's logic is written once, as coroutines that wait only through a `Waits`. Given `Blocking`
they never suspend, so `now()` runs them with no event loop. The `.aio` twins give them `Awaiting`.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from fleet.client import background
from fleet.client.backend import Backend
from fleet.errors import ResultTimeout, SubmitError, TaskFailed
from fleet.transport.plans import Plan

T = TypeVar("T")


class WaitMode(Protocol):
    blocking: bool

    async def plan(self, backend: Backend, plan: Plan[T]) -> T: ...

    async def future(self, future: Future[T], timeout: float | None = None) -> T:
        """Raises TimeoutError in time. The future is left alone if the wait ends early."""

    async def users(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls the user's function, which may be a coroutine function."""


def off_the_loop(function: Callable[[], T]) -> T:
    """For a function that runs an event loop, which it cannot do on a thread that runs one already."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return function()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, function).result()


class Blocking:
    blocking = True

    async def plan(self, backend: Backend, plan: Plan[T]) -> T:
        return backend.run(plan)

    async def future(self, future: Future[T], timeout: float | None = None) -> T:
        return future.result(timeout)

    async def users(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        value = function(*args, **kwargs)
        return off_the_loop(lambda: asyncio.run(value)) if inspect.iscoroutine(value) else value


class Awaiting:
    blocking = False

    async def plan(self, backend: Backend, plan: Plan[T]) -> T:
        return await asyncio.wrap_future(background.start(backend.connections.on_loop.run(plan, backend.timeout)))

    async def future(self, future: Future[T], timeout: float | None = None) -> T:
        wrapped = asyncio.wrap_future(future)
        wrapped.add_done_callback(lambda done: done.cancelled() or done.exception())
        if not (await asyncio.wait([wrapped], timeout=timeout))[0]:
            raise TimeoutError
        return wrapped.result()

    async def users(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        value = function(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value


BLOCKING = Blocking()
AWAITING = Awaiting()


def now(logic: Coroutine[Any, Any, T]) -> T:
    try:
        logic.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    except (TaskFailed, SubmitError, ResultTimeout) as error:
        # The client's own frames say nothing about these, and would bury the worker's traceback.
        error.__traceback__ = None
        raise
    raise AssertionError("blocking logic must not suspend")


async def in_background(waits: WaitMode, work: Coroutine[Any, Any, T]) -> T:
    future = background.start(work)
    try:
        return await waits.future(future)
    finally:
        future.cancel()


async def plan_within(
    waits: WaitMode, backend: Backend, plan: Plan[T], seconds: float | None, if_left: Callable[[T], object]
) -> T:
    """Gives up after `seconds`. If the caller has left by the time of the result, `if_left` gets it."""
    connections = backend.connections
    timeout = backend.timeout if seconds is None else min(seconds, backend.timeout)
    future = background.start(connections.on_loop.run(plan, timeout))
    try:
        return await waits.future(future, seconds)
    except BaseException as error:
        future.add_done_callback(lambda done: done.exception() or if_left(done.result()))
        if isinstance(error, TimeoutError):
            raise connections.server.unavailable("it did not answer by the deadline") from None
        raise
