"""Runs one job: from its payload to its report, whatever the task raises."""

import asyncio
import decimal
import inspect
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncContextDecorator, ContextDecorator
from contextvars import ContextVar, copy_context
from functools import cached_property
from time import perf_counter_ns
from types import AsyncGeneratorType, GeneratorType, NoneType
from typing import Any

from fleet.errors import EncodeError
from fleet.executor import failures
from fleet.executor.messages import FAILED, SUCCEEDED, TASK, UNKNOWN, Instruction, Report, pack
from fleet.model import current, envelope
from fleet.model.current import CurrentJob
from fleet.model.definitions import ProfileDef, TaskDef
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
    def __init__(self, profile: ProfileDef, programs: Programs, on_progress: ProgressSink) -> None:
        self.programs = programs
        # Start-up hooks run in this context, and each job in a copy of it. If a job is running here already, and has
        # dispatched another, what it has set is left out.
        outer = current.running.get()
        self.context = outer.start_context.copy() if outer else copy_context()
        self._profile = profile.name
        self._tasks = profile.tasks_by_encoded_name()
        self._progress = _ProgressThrottle(on_progress)
        self._note_progress = self._progress.note

    def is_async(self, instruction: Instruction) -> bool:
        task = self._tasks.get(instruction[TASK])
        return task is not None and task.is_async

    def run(self, instruction: Instruction) -> Report:
        return self.context.copy().run(self._run, instruction)

    def _run(self, instruction: Instruction) -> Report:
        _, token, _, name, _, payload = instruction
        if (task := self._tasks.get(name)) is None:
            return UNKNOWN, token, 0, b"", False
        self._enter(task, instruction)
        started, in_task = perf_counter_ns(), False
        try:
            args, kwargs = envelope.read_call(payload, task.codec)
            in_task = True
            value = task.function(*args, **kwargs)
            # A plain wrapper around a coroutine function returns one too.
            if type(value) not in _DATA and inspect.isawaitable(value):
                value = self.run_coroutine(_awaited(value), token)
            in_task = False
            return self._succeeded(task, token, started, value)
        except BaseException as error:
            return self._failed(task, token, started, error, in_task)

    async def run_async(self, instruction: Instruction) -> Report:
        """Await it in an asyncio task that was given a copy of `context`."""
        _, token, _, name, _, payload = instruction
        task = self._tasks[name]
        self._enter(task, instruction)
        started, in_task = perf_counter_ns(), False
        try:
            args, kwargs = envelope.read_call(payload, task.codec)
            in_task = True
            value = await task.function(*args, **kwargs)
            if type(value) not in _DATA:
                value = await _awaited(value)
            in_task = False
            return self._succeeded(task, token, started, value)
        except BaseException as error:
            return self._failed(task, token, started, error, in_task)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        """Runs a job's coroutine to its end, from code that is not async."""
        return asyncio.run(coroutine)

    def _enter(self, task: TaskDef, instruction: Instruction) -> None:
        current.running.set(CurrentJob(self._profile, instruction, task.codec, self._note_progress, self.context))
        for var, settings in self._decimal_settings:
            var.set(settings.copy())

    @cached_property
    def _decimal_settings(self) -> list[tuple[ContextVar[Any], decimal.Context]]:
        """These are changed in place, as in `getcontext().prec = 3`, so each job needs its own."""
        return [(var, value) for var, value in self.context.items() if isinstance(value, decimal.Context)]

    def _succeeded(self, task: TaskDef, token: bytes, started: int, value: object) -> Report:
        if value is None:
            body = b"\xc0"
        elif type(value) not in _DATA and isinstance(value, _LAZY):
            kind = type(value).__name__
            raise EncodeError(f"task {task.name} returned a {kind} object, which nothing would run; return a list")
        else:
            body = task.codec.encode(value, f"the result of {task.name}") if task.settings.keep_result else b""
        return self._report(SUCCEEDED, token, started, body)

    def _failed(self, task: TaskDef, token: bytes, started: int, error: BaseException, in_task: bool) -> Report:
        body = pack(failures.describe(error, task.settings, in_task=in_task))
        return self._report(FAILED, token, started, body)

    def _report(self, kind: int, token: bytes, started: int, body: bytes) -> Report:
        if self._progress.unsent:
            self._progress.flush(token)
        return kind, token, (perf_counter_ns() - started) // 1000, body, self.programs.end(token)
