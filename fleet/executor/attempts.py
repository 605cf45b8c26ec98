"""Runs one job: from its payload to its report, whatever the task raises."""

import asyncio
import decimal
import inspect
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, AsyncContextDecorator, ContextDecorator, closing
from contextvars import ContextVar, copy_context
from functools import cached_property, partial
from time import perf_counter_ns
from types import AsyncGeneratorType, GeneratorType, NoneType
from typing import Any

from fleet.errors import EncodeError
from fleet.executor import failures, middleware
from fleet.executor.messages import FAILED, PAYLOAD, SUCCEEDED, TASK, TOKEN, UNKNOWN, Instruction, Report, pack
from fleet.executor.middleware import Ending
from fleet.model import current, envelope
from fleet.model.current import CurrentJob
from fleet.model.definitions import JobHook, ProfileDef
from fleet.util.host import start_thread

# The commonest results, which need no closer look.
_DATA = frozenset({NoneType, bool, int, float, str, bytes, list, tuple, dict})
# These do their work only when somebody iterates over them, or enters them.
_LAZY = (GeneratorType, AsyncGeneratorType, map, filter, ContextDecorator, AsyncContextDecorator)
_PROGRESS_SECONDS = 0.1

# Takes a job's id, its token and its progress.
ProgressSink = Callable[[bytes, bytes, bytes], None]


async def _awaited(value: Any) -> Any:
    while inspect.isawaitable(value):
        value = await value
    return value


def _encode(job: CurrentJob, value: object) -> bytes:
    task = job.definition
    try:
        if type(value) not in _DATA and isinstance(value, _LAZY):
            kind = type(value).__name__
            raise EncodeError(f"task {task.name} returned a {kind} object, which nothing would run; return a list")
        return task.codec.encode(value, f"the result of {task.name}") if task.settings.keep_result else b""
    except BaseException as error:
        job.codec_error = error
        raise


class Programs:
    """Follows the programs that jobs start. This base class follows none, for jobs in their caller's own process."""

    def end(self, token: bytes) -> bool:
        """Whether the job has left a program running."""
        return False

    def kill(self, token: bytes) -> None:
        pass


class _ProgressThrottle:
    """Passes jobs' progress on a few times a second, however often they report it."""

    def __init__(self, send: ProgressSink) -> None:
        self._send = send
        self.unsent: dict[bytes, tuple[bytes, bytes]] = {}
        self._lock = threading.Lock()
        self._sending = False

    def note(self, short_id: bytes, token: bytes, progress: bytes) -> None:
        with self._lock:
            if self._sending:
                self.unsent[token] = short_id, progress
                return
            self._sending = True
        # The first goes at once, because the job may hold the GIL from here on.
        self._send(short_id, token, progress)
        if not start_thread(self._follow_up, "fleet-progress"):
            self._sending = False

    def flush(self, token: bytes) -> None:
        """A job's last progress must arrive before its report."""
        with self._lock:
            if last := self.unsent.pop(token, None):
                self._send(last[0], token, last[1])

    def _follow_up(self) -> None:
        while True:
            time.sleep(_PROGRESS_SECONDS)
            with self._lock:
                if not self.unsent:
                    self._sending = False
                    return
                for token, (short_id, progress) in self.unsent.items():
                    self._send(short_id, token, progress)
                self.unsent.clear()


class Attempts:
    in_caller = False

    def __init__(self, profile: ProfileDef, programs: Programs, on_progress: ProgressSink) -> None:
        self.programs = programs
        # Start-up hooks run in this context, and each job in a copy of it. If a job is running here already, and has
        # dispatched another, what it has set is left out.
        outer = current.running.get()
        self.context = outer.host.context.copy() if outer else copy_context()
        self._hooks = profile.registry.job_hooks
        self._tasks = profile.tasks_by_encoded_name()
        self._progress = _ProgressThrottle(on_progress)
        self.note_progress = self._progress.note

    def is_async(self, instruction: Instruction) -> bool:
        task = self._tasks.get(instruction[TASK])
        return task is not None and task.is_async

    def run(self, instruction: Instruction) -> Report:
        return self.context.copy().run(self._run, instruction)

    def _run(self, instruction: Instruction) -> Report:
        token, started = instruction[TOKEN], perf_counter_ns()
        if (job := self._enter(instruction)) is None:
            return UNKNOWN, token, 0, b"", False
        try:
            if not (self._hooks or "django.db" in sys.modules):
                return self._succeeded(token, started, *self._call(job, token))
            if job.is_async:
                ending = self.run_coroutine(self._call_async_in_hooks(job), token)
            else:
                call = partial(self._call, job, token)
                ending = middleware.run_blocking(self._all_hooks(), job, call, self.lend_loop)
        except BaseException as error:
            return self._failed(job, token, started, error)
        return self._ended(job, token, started, ending)

    async def run_async(self, instruction: Instruction) -> Report:
        """Await it in an asyncio task that was given a copy of `context`."""
        token, started = instruction[TOKEN], perf_counter_ns()
        if (job := self._enter(instruction)) is None:
            return UNKNOWN, token, 0, b"", False
        try:
            if not (self._hooks or "django.db" in sys.modules):
                return self._succeeded(token, started, *await self._call_async(job))
            ending = await self._call_async_in_hooks(job)
        except BaseException as error:
            return self._failed(job, token, started, error)
        return self._ended(job, token, started, ending)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        """Runs a job's coroutine to its end, from code that is not async."""
        return asyncio.run(coroutine)

    def lend_loop(self) -> AbstractContextManager[asyncio.AbstractEventLoop]:
        """A loop for the async hooks of a plain task."""
        return closing(asyncio.new_event_loop())

    def _enter(self, instruction: Instruction) -> CurrentJob | None:
        """None if this process's code lacks the task."""
        if (task := self._tasks.get(instruction[TASK])) is None:
            return None
        current.running.set(job := CurrentJob(task, instruction, self))
        for var, settings in self._decimal_settings:
            var.set(settings.copy())
        try:
            job.args, job.kwargs = envelope.read_call(instruction[PAYLOAD], task.codec)
        except BaseException as error:
            # It is raised in the task's place, so that the hooks see it.
            job.args, job.kwargs, job.codec_error = [], {}, error
        return job

    def _all_hooks(self) -> Sequence[JobHook]:
        if "django.db" not in sys.modules:
            return self._hooks
        from fleet.executor import django_jobs

        return [django_jobs.around_job, *self._hooks]

    def _call(self, job: CurrentJob, token: bytes) -> tuple[object, bytes]:
        """Returns the task's value, as it is and encoded."""
        if job.codec_error:
            raise job.codec_error
        value = job.definition.function(*job.args, **job.kwargs)
        # A plain wrapper around a coroutine function returns one too.
        if type(value) not in _DATA and inspect.isawaitable(value):
            value = self.run_coroutine(_awaited(value), token)
        return value, b"\xc0" if value is None else _encode(job, value)

    async def _call_async(self, job: CurrentJob) -> tuple[object, bytes]:
        if job.codec_error:
            raise job.codec_error
        value = await job.definition.function(*job.args, **job.kwargs)
        if type(value) not in _DATA:
            value = await _awaited(value)
        return value, b"\xc0" if value is None else _encode(job, value)

    def _call_async_in_hooks(self, job: CurrentJob) -> Coroutine[Any, Any, Ending]:
        return middleware.run_async(self._all_hooks(), job, partial(self._call_async, job))

    @cached_property
    def _decimal_settings(self) -> list[tuple[ContextVar[Any], decimal.Context]]:
        """These are changed in place, as in `getcontext().prec = 3`, so each job needs its own."""
        return [(var, value) for var, value in self.context.items() if isinstance(value, decimal.Context)]

    def _ended(self, job: CurrentJob, token: bytes, started: int, ending: Ending) -> Report:
        value, body, error = ending
        return (
            self._succeeded(token, started, value, body) if error is None else self._failed(job, token, started, error)
        )

    def _succeeded(self, token: bytes, started: int, value: object, body: bytes) -> Report:
        return self._report(SUCCEEDED, token, started, body)

    def _failed(self, job: CurrentJob, token: bytes, started: int, error: BaseException) -> Report:
        body = pack(failures.describe(error, job.definition.settings, in_task=error is not job.codec_error))
        # The error's frames refer to the job, and the circle would keep its arguments in memory.
        job.codec_error = None
        return self._report(FAILED, token, started, body)

    def _report(self, kind: int, token: bytes, started: int, body: bytes) -> Report:
        if self._progress.unsent:
            self._progress.flush(token)
        return kind, token, (perf_counter_ns() - started) // 1000, body, self.programs.end(token)
