"""Raises Stopped inside a plain task, in a child that runs one job at a time.

Nothing reads the channel there while a task runs. So the supervisor follows its CANCEL with a signal, and repeats that
until the job has ended. The handler looks at the stack to see where the job is, so a job that runs to its end pays
nothing for all this.
"""

import functools
import signal
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import thread as thread_pools
from types import FrameType

from fleet.executor import lease_files
from fleet.executor.attempts import Attempts
from fleet.executor.child import shared_memory
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel
from fleet.executor.messages import STOP_SIGNAL
from fleet.model import current
from fleet.model.current import CurrentJob

# How long a job that has unwound gets for its threads to end, and its slots to be released.
_SETTLE_SECONDS = 0.2
# These start their threads on first use, which may be in a job, and keep them for the whole process.
_LIBRARIES_WITH_LASTING_THREADS = ("opentelemetry", "psycopg_pool", "sentry_sdk", "tqdm")


class StopSignal:
    def __init__(self, channel: Channel, attempts: CancellableAttempts) -> None:
        self._channel = channel
        self._attempts = attempts
        self._stopped_an_import = False
        self._started_by: weakref.WeakKeyDictionary[threading.Thread, int] = weakref.WeakKeyDictionary()
        # A checkpoint is finished first, a coroutine is cancelled instead, and the handler must not interrupt itself.
        protected = (CurrentJob.checkpoint, CancellableAttempts.run_coroutine, StopSignal._handle)
        self._protected = {function.__code__ for function in protected}
        # Those of the start-up hooks. Any other that is not unlinked is freed only when this process ends.
        self._shared_blocks = set(shared_memory.created)
        self._follow_threads()
        signal.signal(STOP_SIGNAL, self._handle)

    def _follow_threads(self) -> None:
        start = threading.Thread.start

        @functools.wraps(start)
        def starting(thread: threading.Thread) -> None:
            module = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
            if (job := current.running.get()) and module.partition(".")[0] not in _LIBRARIES_WITH_LASTING_THREADS:
                self._started_by[thread] = job.token
            start(thread)

        threading.Thread.start = starting  # type: ignore[method-assign, assignment]

    def _handle(self, number: int, frame: FrameType | None) -> None:
        frames = [each for each, _ in traceback.walk_stack(frame)]
        codes = {each.f_code for each in frames}
        if Attempts._run.__code__ not in codes or self._channel.forked:
            return
        if not codes.isdisjoint(self._protected):
            return
        if self._channel.has_unread():
            self._attempts.read_notices()
        # The outermost is this child's job. Any other is one that it has dispatched.
        tokens = [each.f_locals["token"] for each in frames if each.f_code is Attempts._call.__code__]
        if tokens and tokens[-1] in self._attempts.stops:
            self._stopped_an_import |= any(code.co_filename == "<frozen importlib._bootstrap>" for code in codes)
            self._attempts.raise_if_stopped(tokens[-1])

    def is_clean_after(self, token: bytes) -> bool:
        """Whether the child may take another job, after this one was stopped. Its programs are checked elsewhere."""
        give_up = time.monotonic() + _SETTLE_SECONDS
        while self._has_work_on_threads(int(token)) or lease_files.any_noted():
            if time.monotonic() > give_up:
                return False
            time.sleep(0.005)
        # Many a module cannot be imported again once it has been imported halfway.
        return not self._stopped_an_import and self._shared_blocks >= shared_memory.created

    def _has_work_on_threads(self, token: int) -> bool:
        """A pool's idle thread may stay, whoever started it. A busy one may be working for this job."""
        stacks = sys._current_frames()
        for thread in threading.enumerate():
            if thread.name.startswith("fleet-") or not (frame := stacks.get(thread.ident or 0)):
                continue
            codes = {each.f_code for each, _ in traceback.walk_stack(frame)}
            if thread_pools._WorkItem.run.__code__ in codes:
                return True
            if self._started_by.get(thread) == token and thread_pools._worker.__code__ not in codes:
                return True
        return False
