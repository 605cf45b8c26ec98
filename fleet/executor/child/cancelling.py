"""Acts on a child's instructions: it cancels coroutines, and knows when their work has really stopped."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from fleet.executor import messages
from fleet.executor.attempts import Attempts, Programs
from fleet.executor.child.channel import Channel
from fleet.executor.child.loops import new_loop
from fleet.executor.child.next_jobs import NextJobs
from fleet.executor.messages import KIND, PAYLOAD, RUN, TOKEN, Instruction
from fleet.executor.progress import ProgressSink
from fleet.model.definitions import ProfileDef


class CancellableAttempts(Attempts):
    """Runs jobs so that the supervisor can cancel their coroutines, and kill their programs."""

    # Set in a child that runs one job at a time. Nothing else reads the channel there while a coroutine runs.
    reads_channel = False

    def __init__(
        self,
        profile: ProfileDef,
        programs: Programs,
        on_progress: ProgressSink,
        on_last_note: ProgressSink,
        channel: Channel,
        permit_pipe: int | None,
    ) -> None:
        super().__init__(profile, programs, on_progress, on_last_note)
        self.profile_name = profile.name
        self.next_jobs = NextJobs(channel, permit_pipe)
        # In a child that runs one job at a time, the jobs that have been read and have yet to begin.
        self.to_start: deque[Instruction] = deque()
        self._channel = channel
        self._loop_factory = profile.settings.loop_factory
        self.coroutines: dict[bytes, asyncio.Task[Any]] = {}
        self._work: dict[object, int] = {}
        self._thread = threading.local()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """A thread keeps its loop from job to job, because the clients that tasks cache are tied to it."""
        if not hasattr(self._thread, "loop"):
            self._thread.loop = new_loop(self._loop_factory, self._work)
        return self._thread.loop  # type: ignore[no-any-return]

    def lend_loop(self) -> AbstractContextManager[asyncio.AbstractEventLoop]:
        return nullcontext(self.loop)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        loop = self.loop
        task = self.coroutines[token] = loop.create_task(coroutine)
        # The notice may have come before there was a coroutine to cancel.
        if self.take_stop(token):
            loop.call_soon(task.cancel)
        if self.reads_channel:
            self._channel.watch(loop, self._read_on_loop)
        try:
            return loop.run_until_complete(task)
        finally:
            del self.coroutines[token]
            if self.reads_channel:
                loop.remove_reader(self._channel.socket)
            while token in self.stops and self.has_work(token):
                loop.run_until_complete(asyncio.sleep(0.01))

    def is_stopping(self, token: bytes) -> bool:
        if self.reads_channel:
            self.read_notices()
        return super().is_stopping(token)

    def wait_for_jobs(self) -> bool:
        """For a child that runs one job at a time. False once the supervisor has hung up."""
        with self._channel.reading:
            return bool(self.to_start) or self.obey_next(self.to_start.append)

    def read_notices(self) -> bool:
        """The same while a job runs. It never waits, and any thread may call it."""
        if self._channel.forked or not self._channel.reading.acquire(blocking=False):
            return True
        try:
            with suppress(BlockingIOError):
                while self.obey_next(self.to_start.append, wait=False):
                    pass
                return False
            return True
        finally:
            self._channel.reading.release()

    def _read_on_loop(self) -> None:
        if not self.read_notices():
            self.loop.remove_reader(self._channel.socket)

    def obey_next(self, start: Callable[[Instruction], object], *, wait: bool = True) -> bool:
        """Acts on what one read brings. False once the supervisor has hung up."""
        if (instructions := self._channel.receive(wait=wait)) is None:
            return False
        for instruction in instructions:
            if (kind := instruction[KIND]) == RUN:
                start(instruction)
            elif kind == messages.RESERVE:
                for job in self.next_jobs.add(*instruction[1:]):
                    start(job)
            elif kind == messages.FORGET:
                self.next_jobs.forget(instruction[1])
            elif kind == messages.PING:
                self._channel.send(messages.report(messages.PONG))
            elif kind == messages.STOPPING:
                self.worker_stopping = True
            elif kind == messages.CANCEL:
                self._cancel(instruction[TOKEN], instruction[PAYLOAD].decode())
        return True

    def _cancel(self, token: bytes, reason: str) -> None:
        # A coroutine that has got Stopped from a checkpoint or a stream is cleaning up already.
        task = None if token in self.stops and self.stops[token].raised else self.coroutines.get(token)
        self.note_stop(token, reason, raised=task is not None)
        if task:
            # Not at once, since a task that is cancelled before its first step would never report.
            task.get_loop().call_soon_threadsafe(task.cancel)
        self.programs.kill(token)

    def has_work(self, token: bytes) -> bool:
        """A coroutine that was cancelled must not report while it has calls on threads, or asyncio tasks."""
        return int(token) in list(self._work.values())
