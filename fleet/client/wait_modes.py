"""How a caller waits: by blocking its thread, or by awaiting.

The client's logic is written once, as coroutines that wait only through a `WaitMode`. Given `BLOCKING` they never
suspend, so `run_blocking()` runs them with no event loop. The `.aio` twins give them `AWAITING`.

Each process has one background loop, on a thread of its own. Waits for results and lease renewals run there, and so
does any `.aio` call that takes more than small requests. So they go on whatever a caller does to its own loop.
"""

import asyncio
import contextlib
import contextvars
import inspect
import os
import selectors
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, InvalidStateError
from typing import Any, Protocol, TypeVar

from fleet.errors import ResultTimeout, SubmitError, TaskFailed
from fleet.transport.plans import Plan
from fleet.util.host import off_the_loop, start_thread, wait_for_future

T = TypeVar("T")

# What one caller sleeps on, until another thread wakes it.
Wakeup = Future[None] | asyncio.Future[None]

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


class _BackgroundLoop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":  # type: ignore[override]
        """To connect, it looks up names and asks for credentials on other threads."""
        try:
            return super().run_in_executor(executor, function, *args)
        except RuntimeError:
            # Thread pools refuse work once the main thread has ended, and other threads may still hold leases.
            done: Future[T] = Future()

        def call() -> None:
            if done.set_running_or_notify_cancel():
                try:
                    done.set_result(function(*args))
                except Exception as error:
                    done.set_exception(error)

        if not start_thread(call, "fleet-connect"):
            call()
        return asyncio.wrap_future(done, loop=self)


def background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            # With epoll, a forked process would share the set of descriptors with its parent, and could empty it.
            new = _BackgroundLoop(selectors.PollSelector())
            # If the thread cannot start, the next call must try again, and not wait on a loop that never runs.
            threading.Thread(target=new.run_forever, name="fleet-client", daemon=True).start()
            _loop = new
        return _loop


def start_in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """The work may start tasks or fork children that outlive its caller, so it gets no context variables."""
    return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, background_loop())


def start_from_finaliser(work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """The garbage collector may call it on any thread, so it takes no lock. Without a loop, it does nothing."""
    if _loop:
        _loop.call_soon_threadsafe(lambda: start_in_background(work()), context=contextvars.Context())


def before_exit(work: Callable[[], object]) -> bool:
    """Does the work on a thread that the process waits for before it exits. False if none can be started."""
    try:
        threading.Thread(target=work, name="fleet-before-exit", daemon=False).start()
    except RuntimeError:
        return False
    return True


def _after_fork() -> None:
    global _lock, _loop
    if _loop is not None:
        # The loop's tasks belong to the parent. Their copies here never finish, and asyncio should not log that.
        _loop.set_exception_handler(lambda loop, context: None)
    _lock, _loop = threading.Lock(), None


os.register_at_fork(after_in_child=_after_fork)


class PlanRunner(Protocol):
    def run(self, plan: Plan[T]) -> T:
        """Runs the plan on this thread."""

    def run_awaited(self, plan: Plan[T]) -> Awaitable[T]:
        """Runs the plan without blocking this thread's event loop."""


class WaitMode(Protocol):
    blocking: bool

    async def plan(self, backend: PlanRunner, plan: Plan[T]) -> T: ...

    async def future(self, future: Future[T], timeout: float | None = None) -> T:
        """Raises TimeoutError after `timeout`. The future is not cancelled if the wait ends early."""

    def new_wakeup(self) -> Wakeup: ...

    async def sleep_until_woken(self, wakeup: Any, timeout: float | None) -> None:
        """Takes what `new_wakeup` gave, which serves for one sleep. It also returns after `timeout`."""

    async def call_user(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function of the user's, which may be a coroutine function."""


class _Blocking:
    blocking = True

    async def plan(self, backend: PlanRunner, plan: Plan[T]) -> T:
        return backend.run(plan)

    async def future(self, future: Future[T], timeout: float | None = None) -> T:
        if not wait_for_future(future, timeout):
            raise TimeoutError
        return future.result()

    def new_wakeup(self) -> Wakeup:
        return Future()

    async def sleep_until_woken(self, wakeup: Future[None], timeout: float | None) -> None:
        wait_for_future(wakeup, timeout)

    async def call_user(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        value = function(*args, **kwargs)
        return off_the_loop(lambda: asyncio.run(value)) if inspect.iscoroutine(value) else value


class _Awaiting:
    blocking = False

    async def plan(self, backend: PlanRunner, plan: Plan[T]) -> T:
        return await backend.run_awaited(plan)

    async def future(self, future: Future[T], timeout: float | None = None) -> T:
        if not future.done():
            wakeup = self.new_wakeup()
            future.add_done_callback(lambda _: wake_all([wakeup]))
            await self.sleep_until_woken(wakeup, timeout)
            if not future.done():
                raise TimeoutError
        if future.cancelled():
            raise asyncio.CancelledError
        return future.result()

    def new_wakeup(self) -> asyncio.Future[None]:
        return asyncio.get_running_loop().create_future()

    async def sleep_until_woken(self, wakeup: asyncio.Future[None], timeout: float | None) -> None:
        timer = None if timeout is None else wakeup.get_loop().call_later(timeout, _wake_here, wakeup)
        try:
            await wakeup
        finally:
            if timer:
                timer.cancel()

    async def call_user(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        value = function(*args, **kwargs)
        return await value if inspect.isawaitable(value) else value


BLOCKING: WaitMode = _Blocking()
AWAITING: WaitMode = _Awaiting()


def wake_all(wakeups: Iterable[Wakeup]) -> None:
    """Any thread may call it, even twice for a wakeup. An event loop is disturbed once for all its callers."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for wakeup in wakeups:
        if isinstance(wakeup, Future):
            with contextlib.suppress(InvalidStateError):
                wakeup.set_result(None)
        else:
            by_loop.setdefault(wakeup.get_loop(), []).append(wakeup)
    for loop, its_own in by_loop.items():
        # The loop may have been closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(_wake_here, *its_own)


def _wake_here(*wakeups: asyncio.Future[None]) -> None:
    for wakeup in wakeups:
        if not wakeup.done():
            wakeup.set_result(None)


def run_blocking(logic: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that was given `BLOCKING`."""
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
    """Runs the work on the background loop, and cancels it if the caller stops waiting."""
    future = start_in_background(work)
    try:
        return await waits.future(future)
    finally:
        future.cancel()
