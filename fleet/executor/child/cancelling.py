"""Cancels a child's coroutines, and knows when their work has really stopped."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fleet.executor.attempts import Attempts, Programs
from fleet.executor.child.channel import Channel
from fleet.executor.child.loops import new_loop
from fleet.executor.messages import CANCEL, KIND, PAYLOAD, STOPPING, TOKEN, Instruction
from fleet.executor.progress import ProgressSink
from fleet.model.definitions import ProfileDef


class CancellableAttempts(Attempts):
    """Runs jobs so that the supervisor can cancel their coroutines, and kill their programs."""

    # Set in a child that runs one job at a time. Nothing else reads the channel there while a coroutine runs.
    channel: Channel | None = None

    def __init__(self, profile: ProfileDef, programs: Programs, on_progress: ProgressSink) -> None:
        super().__init__(profile, programs, on_progress)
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
        if self.channel:
            self.channel.watch(loop, self.read_notices)
        try:
            return loop.run_until_complete(task)
        finally:
            del self.coroutines[token]
            if self.channel:
                loop.remove_reader(self.channel.socket)
            while token in self.stops and self.has_work(token):
                loop.run_until_complete(asyncio.sleep(0.01))

    def is_stopping(self, token: bytes) -> bool:
        """While a child has its one job, the supervisor sends it nothing but notices to stop."""
        return super().is_stopping(token) or bool(self.channel and self.channel.has_unread())

    def read_notices(self) -> None:
        assert self.channel
        if (instructions := self.channel.receive()) is None and self.coroutines:
            self.loop.remove_reader(self.channel.socket)
        for instruction in instructions or ():
            self.take_notice(instruction)

    def take_notice(self, instruction: Instruction) -> None:
        """Acts on CANCEL and STOPPING, and ignores any other instruction."""
        if instruction[KIND] == STOPPING:
            self.worker_stopping = True
        elif instruction[KIND] == CANCEL:
            token = instruction[TOKEN]
            task = self.coroutines.get(token)
            self.note_stop(token, instruction[PAYLOAD].decode(), raised=task is not None)
            if task:
                # Not at once, since a task that is cancelled before its first step would never report.
                task.get_loop().call_soon_threadsafe(task.cancel)
            self.programs.kill(token)

    def has_work(self, token: bytes) -> bool:
        """A coroutine that was cancelled must not report while it has calls on threads, or asyncio tasks."""
        return int(token) in list(self._work.values())
