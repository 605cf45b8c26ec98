"""Cancels a child's coroutines, and knows when their work has really stopped."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fleet.executor.attempts import Attempts
from fleet.executor.child.channel import Channel
from fleet.executor.messages import TOKEN
from fleet.model import current


class _Loop(asyncio.SelectorEventLoop):
    """Remembers the work that each job has sent to a thread, which goes on even if the coroutine is cancelled."""

    def __init__(self, sent: dict[Future[Any], int]) -> None:
        super().__init__()
        self._sent = sent
        self._pool: Executor = ThreadPoolExecutor(thread_name_prefix="asyncio")

    def __del__(self) -> None:
        """Does not close the loop. It lasts as long as its thread, and by then its sockets may have been collected."""

    def set_default_executor(self, executor: Any) -> None:
        self._pool = executor

    def run_in_executor(self, executor: Executor | None, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = (executor or self._pool).submit(func, *args)
        if job := current.running.get():
            self._sent[future] = job.token
            future.add_done_callback(self._sent.pop)
        return asyncio.wrap_future(future, loop=self)


class CancellableAttempts(Attempts):
    """Runs jobs so that the supervisor can cancel their coroutines, and kill their programs."""

    # Set in a child that runs one job at a time. Nothing else reads the channel there while a coroutine runs.
    channel: Channel | None = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.cancelled: set[bytes] = set()
        self._coroutines: dict[bytes, asyncio.Task[Any]] = {}
        self._sent: dict[Future[Any], int] = {}
        self._thread = threading.local()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """A thread keeps its loop from job to job, because the clients that tasks cache are tied to it."""
        if not hasattr(self._thread, "loop"):
            self._thread.loop = _Loop(self._sent)
        return self._thread.loop  # type: ignore[no-any-return]

    def lend_loop(self) -> AbstractContextManager[asyncio.AbstractEventLoop]:
        return nullcontext(self.loop)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        loop = self.loop
        self._coroutines[token] = loop.create_task(coroutine)
        if self.channel:
            loop.add_reader(self.channel.socket, self._read_cancel, self.channel)
        try:
            return loop.run_until_complete(self._coroutines[token])
        finally:
            del self._coroutines[token]
            if self.channel:
                loop.remove_reader(self.channel.socket)
            while self.has_work_on_threads(token):
                time.sleep(0.01)

    def _read_cancel(self, channel: Channel) -> None:
        if (instructions := channel.receive()) is None:
            self.loop.remove_reader(channel.socket)
        for instruction in instructions or ():
            self.cancel(instruction[TOKEN])

    def cancel(self, token: bytes) -> None:
        if task := self._coroutines.get(token):
            self.cancelled.add(token)
            task.get_loop().call_soon_threadsafe(task.cancel)
        self.programs.kill(token)

    def has_work_on_threads(self, token: bytes) -> bool:
        """Whether this job was cancelled and still has work on a thread. It must not report until that has ended."""
        if token not in self.cancelled:
            return False
        if int(token) in list(self._sent.values()):
            return True
        self.cancelled.discard(token)
        return False
