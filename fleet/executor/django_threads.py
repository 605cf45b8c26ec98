"""Chooses the thread on which a coroutine's ORM calls run, and with that their database connections.

Outside a request, asgiref sends every `sync_to_async` call in the process to one thread. All coroutines would then
share one connection and one transaction, and nothing would ever close it.
"""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, Self

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, async_to_sync

from fleet.executor import django_connections
from fleet.util.host import loop_is_running, off_the_loop

# Each has one thread, which no job is using. There are never more than the jobs that have needed one at once.
_idle: list[ThreadPoolExecutor] = []
os.register_at_fork(after_in_child=_idle.clear)


class OrmThread(Executor):
    """Takes the `sync_to_async` calls of one job, in a `with` or `async with` block. The first one takes a thread."""

    def __init__(self, *, keep: bool) -> None:
        self._keep = keep
        self._on_thread: contextlib.ExitStack
        self._lock = threading.Lock()
        self._thread: ThreadPoolExecutor | None = None
        self._ended = False

    @property
    def is_used(self) -> bool:
        return self._thread is not None and not self._ended

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        with self._lock:
            # An asyncio task may outlive the job that made it, and by then the thread may be another job's.
            if self._ended:
                return SyncToAsync.single_thread_executor.submit(function, *args, **kwargs)
            if self._thread is None:
                try:
                    self._thread = _idle.pop()
                except IndexError:
                    self._thread = ThreadPoolExecutor(1, "fleet-django")
                self._on_thread = contextlib.ExitStack()
                self._thread.submit(self._on_thread.enter_context, django_connections.owned(keep=self._keep))
            return self._thread.submit(function, *args, **kwargs)

    def __enter__(self) -> Self:
        context = ThreadSensitiveContext()
        SyncToAsync.context_to_thread_executor[context] = self
        self._token = SyncToAsync.thread_sensitive_context.set(context)
        return self

    def __exit__(self, *exception: Any) -> None:
        if finishing := self._end(exception):
            finishing.result()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: Any) -> None:
        if finishing := self._end(exception):
            # The shield keeps a cancellation from taking the work off the thread's queue.
            await asyncio.shield(asyncio.wrap_future(finishing))

    def _end(self, exception: tuple[Any, ...]) -> Future[None] | None:
        """The thread finishes after any call that a cancelled coroutine has left running on it."""
        SyncToAsync.thread_sensitive_context.reset(self._token)
        with self._lock:
            self._ended = True
        return self._thread.submit(self._finish, self._thread, exception) if self._thread else None

    def _finish(self, thread: ThreadPoolExecutor, exception: tuple[Any, ...]) -> None:
        try:
            self._on_thread.__exit__(*exception)
        finally:
            _idle.append(thread)


def has_thread() -> bool:
    """Whether this coroutine's ORM calls have a thread already: an ASGI request's, `async_to_sync`'s or a hook's."""
    if getattr(AsyncToSync.executors, "current", None):
        return True
    if context := SyncToAsync.thread_sensitive_context.get(None):
        executor = SyncToAsync.context_to_thread_executor.get(context)
        return executor.is_used if isinstance(executor, OrmThread) else True
    return asyncio.get_running_loop() in AsyncToSync.loop_thread_executors


def run_in_caller(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs a job's coroutine from code that is not async. If that has a connection open, the ORM calls use it."""
    if any(each.connection is not None for each in django_connections.of_this_thread()) and not loop_is_running():
        return _run_with_this_thread(coroutine)

    async def run() -> Any:
        # These may point to the caller's thread, which is blocked until the job ends.
        AsyncToSync.executors.current = None
        async with OrmThread(keep=False):
            return await coroutine

    return off_the_loop(lambda: asyncio.run(run()))


def _run_with_this_thread(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The event loop runs on another thread, while this one makes the ORM calls."""
    started: Future[tuple[Any, Any]] = Future()
    ended: Future[None] = Future()

    async def run() -> Any:
        if not started.set_running_or_notify_cancel():
            return None
        started.set_result((asyncio.current_task(), AsyncToSync.executors.current))
        try:
            return await coroutine
        finally:
            ended.set_result(None)

    try:
        return async_to_sync(run, force_new_loop=True)()
    finally:
        if started.cancel():
            coroutine.close()
        elif not ended.done():
            # The caller was interrupted. The job's slot is freed when this returns, so its work must end first.
            task, this_thread = started.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            this_thread.run_until_future(ended)


def forget_parent() -> None:
    """For a forked process, which does not have the thread that asgiref had started."""
    SyncToAsync.single_thread_executor = ThreadPoolExecutor(max_workers=1)
