"""A wait that has no timeout, and the leases that cannot end before it does."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from fleet.client.wait_modes import WaitMode, Wakeup, wake_all
from fleet.errors import Deadlock
from fleet.executor.attempts import Attempts
from fleet.executor.current_batch import CurrentBatch
from fleet.model.current import CurrentJob, current_job
from fleet.store.waits import Lease

T = TypeVar("T")

# Gives the ids of the jobs whose end a caller waits for. An id that ends at its colon stands for room in that profile's
# queue. Any thread may call it.
JobIds = Callable[[], Iterable[str]]

_RUN, _RUN_ASYNC = Attempts._run.__code__, Attempts.run_async.__code__
_BLOCKS_LOOP = ". This wait also blocks the event loop, and so every job on it; in a coroutine, await the .aio call"
# The jobs that were running when this process was forked. They go on in its parent.
_of_parent: list[CurrentJob] = []


class Caller(NamedTuple):
    """Where some code runs."""

    thread: int
    task: "asyncio.Task[Any] | None"


def this_caller() -> Caller:
    try:
        return Caller(threading.get_ident(), asyncio.current_task())
    except RuntimeError:
        return Caller(threading.get_ident(), None)


def jobs_on_this_thread() -> list[CurrentJob]:
    """The jobs that have led to this call, innermost first. A thread that a job has started has none."""
    found = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        runs_job = frame.f_code is _RUN or frame.f_code is _RUN_ASYNC
        if runs_job and isinstance(job := frame.f_locals.get("job"), CurrentJob) and job not in _of_parent:
            found.append(job)
        frame = frame.f_back
    return found


os.register_at_fork(after_in_child=lambda: _of_parent.extend(jobs_on_this_thread()))


def leases_of(job: CurrentJob) -> list[Lease]:
    jobs = job.jobs if isinstance(job, CurrentBatch) else [job]
    return [Lease(job.profile, each.id.partition(":")[2], each.token) for each in jobs]


class Wait:
    """It is also the `WaitMode` that its caller sleeps through, so that the monitor can end the sleep."""

    def __init__(self, mode: WaitMode, job_ids: JobIds) -> None:
        self.job_ids = job_ids
        self.began = time.monotonic()
        self.caller = this_caller()
        self.jobs = jobs_on_this_thread() if mode.blocking and current_job() else []
        self.blocking = mode.blocking
        self.blocked_loop = task.get_loop() if mode.blocking and (task := self.caller.task) else None
        self._mode = mode
        self._wakeup: Wakeup | None = None
        self._failure = ""

    @property
    def can_fail(self) -> bool:
        """False while its caller does not sleep through it, but runs the job itself."""
        return self._wakeup is not None

    def fail(self, message: str) -> None:
        """Any thread may call it."""
        self._failure = message + _BLOCKS_LOOP if self.blocked_loop else message
        wake_all([self._wakeup] if self._wakeup else [])

    async def sleep_until_woken(self, wakeup: Any, timeout: float | None) -> None:
        self._wakeup = wakeup
        if not self._failure:
            await self._mode.sleep_until_woken(wakeup, timeout)
        if self._failure:
            raise Deadlock(self._failure)

    async def future(self, future: Future[T], timeout: float | None = None) -> T:
        if not future.done():
            wakeup = self.new_wakeup()
            future.add_done_callback(lambda _: wake_all([wakeup]))
            await self.sleep_until_woken(wakeup, timeout)
        return await self._mode.future(future, 0)

    def new_wakeup(self) -> Wakeup:
        return self._mode.new_wakeup()

    async def plan(self, backend: Any, plan: Any) -> Any:
        return await self._mode.plan(backend, plan)

    async def call_user(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return await self._mode.call_user(function, *args, **kwargs)


class Blocked(NamedTuple):
    """The holder of a lease does nothing until one of these waits ends."""

    waits: frozenset[Wait]
    # None for the holder of a slot().
    job: CurrentJob | None = None


def blocked_by_threads(waits: Iterable[Wait], slots: dict[Lease, Caller]) -> dict[Lease, Blocked]:
    """Takes the waits oldest first. Only the last of a thread counts, since the others cannot end before it."""
    innermost = {wait.caller.thread: wait for wait in waits if wait.blocking}
    found = {
        lease: Blocked(frozenset([wait]), job)
        for wait in innermost.values()
        for job in wait.jobs
        for lease in leases_of(job)
    }
    for lease, entered_by in slots.items():
        if wait := innermost.get(entered_by.thread):
            found[lease] = Blocked(frozenset([wait]))
    return found
