"""Runs one job: from its payload to its report, whatever the task raises."""

import asyncio
import decimal
import inspect
import sys
import time
from collections.abc import Coroutine, Sequence
from contextlib import AbstractContextManager, AsyncContextDecorator, ContextDecorator, closing
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cached_property, partial
from time import perf_counter_ns
from types import AsyncGeneratorType, GeneratorType, NoneType
from typing import Any

from fleet.errors import BadArguments, DefinitionMismatch, EncodeError, Stopped
from fleet.executor import failures, generators, messages, middleware
from fleet.executor.current_batch import CurrentBatch
from fleet.executor.messages import (
    CONTINUED,
    FAILED,
    HAS_CHECKPOINT,
    MEASURED,
    PAYLOAD,
    RESOURCES,
    SNOOZED,
    STOPPED,
    SUCCEEDED,
    TASK,
    TOKEN,
    Instruction,
    Report,
    pack,
)
from fleet.executor.middleware import Ending
from fleet.executor.progress import ProgressSink, ProgressThrottle
from fleet.executor.spent import SpentNotes
from fleet.model import current, envelope, throttling
from fleet.model.current import Caller, CurrentJob
from fleet.model.definitions import JobHook, ProfileDef
from fleet.model.flows import FLOW_MARK, Continuation
from fleet.model.records import ErrorInfo

# The commonest results, which need no closer look.
_DATA = frozenset({NoneType, bool, int, float, str, bytes, list, tuple, dict})
# These do their work only when somebody iterates over them, or enters them.
_LAZY = (map, filter, ContextDecorator, AsyncContextDecorator)
# A job may end just as it is told to stop, and nothing then removes the notice. One this old is dropped.
_STOP_NOTICE_SECONDS = 3600


def _encode(job: CurrentJob, value: object) -> bytes:
    task = job.definition
    try:
        if isinstance(value, Continuation):
            return value._encode_for(task, job.depth)
        if type(value) not in _DATA and isinstance(value, _LAZY):
            kind = type(value).__name__
            raise EncodeError(f"task {task.name} returned a {kind} object, which nothing would run")
        return task.codec.encode(value, f"the result of {task.name}") if task.settings.keep_result or job.depth else b""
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


@dataclass
class _Stop:
    reason: str
    told_at: float
    # Stopped is raised only once, so that the job can clean up.
    raised: bool


class Attempts:
    in_caller = False
    caller = Caller()

    def __init__(
        self,
        profile: ProfileDef,
        programs: Programs,
        on_progress: ProgressSink,
        on_last_note: ProgressSink | None = None,
    ) -> None:
        self.programs = programs
        # Start-up hooks run in this context, and each job in a copy of it. If a job is running here already, and has
        # dispatched another, what it has set is left out.
        outer = current.running.get()
        self.context = outer.host.context.copy() if outer else copy_context()
        self.checkpoints = profile.checkpoints
        self.streams = profile.streams
        self.worker_stopping = False
        # The jobs that were told to stop, by token.
        self.stops: dict[bytes, _Stop] = {}
        self._sweep_stops_at = 0.0
        self._hooks = profile.registry.job_hooks
        self._tasks = profile.tasks_by_encoded_name()
        self._progress = ProgressThrottle(on_progress)
        self.note_progress = self._progress.note
        self.note_time_read = self._progress.note_time_read
        self._spent = SpentNotes(profile.settings.quotas, on_progress, on_last_note or on_progress)
        self.note_spent = self._spent.note

    def is_async(self, instruction: Instruction) -> bool:
        task = self._tasks.get(instruction[TASK])
        return task is not None and task.is_async

    def run(self, instruction: Instruction) -> Report:
        return self.context.copy().run(self._run, instruction)

    def _run(self, instruction: Instruction) -> Report:
        token, started = instruction[TOKEN], perf_counter_ns()
        if isinstance(job := self._enter(instruction, started), tuple):
            return job
        try:
            if not (self._hooks or "django.db" in sys.modules):
                value, body = self._call(job, token)
                return self._report(SUCCEEDED, job, started, body, value)
            if job.is_async:
                ending = self.run_coroutine(self._call_async_in_hooks(job), token)
            else:
                call = partial(self._call, job, token)
                ending = middleware.run_blocking(self._all_hooks(), job, call, self.lend_loop)
        except BaseException as error:
            return self._failed(job, started, error)
        return self._ended(job, started, ending)

    async def run_async(self, instruction: Instruction) -> Report:
        """Await it in an asyncio task that was given a copy of `context`."""
        started = perf_counter_ns()
        if isinstance(job := self._enter(instruction, started), tuple):
            return job
        try:
            if not (self._hooks or "django.db" in sys.modules):
                value, body = await self._call_async(job)
                return self._report(SUCCEEDED, job, started, body, value)
            ending = await self._call_async_in_hooks(job)
        except BaseException as error:
            return self._failed(job, started, error)
        return self._ended(job, started, ending)

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Any], token: bytes) -> Any:
        """Runs a job's coroutine to its end, from code that is not async."""
        return asyncio.run(coroutine)

    def lend_loop(self) -> AbstractContextManager[asyncio.AbstractEventLoop]:
        """A loop for the async hooks of a plain task."""
        return closing(asyncio.new_event_loop())

    # Stopping

    def note_stop(self, token: bytes, reason: str, *, raised: bool = False) -> None:
        """With `raised`, the job is told in another way than by Stopped."""
        now = time.monotonic()
        if now > self._sweep_stops_at:
            self._sweep_stops_at = now + _STOP_NOTICE_SECONDS
            for old, stop in self.stops.copy().items():
                if stop.told_at < now - _STOP_NOTICE_SECONDS:
                    self.stops.pop(old, None)
        self.stops.setdefault(token, _Stop(reason, now, raised))

    def is_stopping(self, token: bytes) -> bool:
        return self.worker_stopping or token in self.stops

    def stop_reason(self, token: bytes) -> str | None:
        return stop.reason if (stop := self.stops.get(token)) else None

    def take_stop(self, token: bytes) -> str | None:
        """The reason to raise Stopped in this job, the first time that there is one."""
        if (stop := self.stops.get(token)) is None or stop.raised:
            return None
        stop.raised = True
        return stop.reason

    def raise_if_stopped(self, token: bytes, *, lease_lost: bool) -> None:
        if lease_lost:
            self.note_stop(token, "lease lost", raised=True)
        if reason := self.take_stop(token) or (lease_lost and self.stop_reason(token)):
            raise Stopped(reason)

    # One attempt

    def _enter(self, instruction: Instruction, started: int) -> CurrentJob | Report:
        """Returns a report if the job is not to begin: this code cannot run it, or it has been stopped already."""
        if (task := self._tasks.get(instruction[TASK])) is None:
            return messages.report(messages.UNKNOWN, instruction[TOKEN])
        kind = CurrentBatch if task.settings.batch else CurrentJob
        current.running.set(job := kind(task, instruction, self, started))
        for var, settings in self._decimal_settings:
            var.set(settings.copy())
        try:
            if type(job) is CurrentBatch:
                if ending := job.read_items():
                    return self._report(ending[0], job, started, ending[1])
            else:
                job.args, job.kwargs = args, kwargs = envelope.read_call(instruction[PAYLOAD], task.codec)
                if kwargs or len(args) not in task.valid_shapes:
                    task.check_signature(args, kwargs)
                if task.estimator and task.lacks_resources(known := instruction[RESOURCES]):
                    return self._report(MEASURED, job, started, task.measure(args, kwargs, known))
        except (BadArguments, DefinitionMismatch) as error:
            # The jobs were claimed before the worker had loaded this code, and can run one by one.
            if envelope.is_batch(instruction[PAYLOAD]):
                return self._report(STOPPED, job, started, b"")
            return self._refused(job, started, error)
        except BaseException as error:
            # It is raised in the task's place, so that the hooks see it.
            job.args, job.kwargs, job.codec_error = [], {}, error
        return self._report(STOPPED, job, started, b"") if instruction[TOKEN] in self.stops else job

    def _all_hooks(self) -> Sequence[JobHook]:
        if "django.db" not in sys.modules:
            return self._hooks
        from fleet.executor import django_jobs

        return django_jobs.around(self._hooks)

    def _call(self, job: CurrentJob, token: bytes) -> tuple[object, bytes]:
        """Returns the task's value, as it is and encoded."""
        if job.codec_error:
            raise job.codec_error
        value = job.definition.function(*job.args, **job.kwargs)
        if type(job) is CurrentBatch and not inspect.isawaitable(value):
            return job.encode_results(value, _encode)
        if type(value) not in _DATA:
            # A plain wrapper around an `async def` returns what that does.
            if inspect.isawaitable(value) or isinstance(value, AsyncGeneratorType):
                return self.run_coroutine(self._complete(job, value), token)  # type: ignore[no-any-return]
            if isinstance(value, GeneratorType):
                return self._with_items(job, middleware.drive(generators.run(job, value, blocking=True)))
        return value, b"\xc0" if value is None else _encode(job, value)

    async def _call_async(self, job: CurrentJob) -> tuple[object, bytes]:
        if job.codec_error:
            raise job.codec_error
        if job.instruction[HAS_CHECKPOINT]:
            await job.aio.load_checkpoint()
        value = job.definition.function(*job.args, **job.kwargs)
        if type(value) is not AsyncGeneratorType:
            value = await value
        if type(value) not in _DATA or type(job) is CurrentBatch:
            return await self._complete(job, value)
        return value, b"\xc0" if value is None else _encode(job, value)

    async def _complete(self, job: CurrentJob, value: Any) -> tuple[object, bytes]:
        """Does the work that a task's value may still stand for."""
        while inspect.isawaitable(value):
            value = await value
        if type(job) is CurrentBatch:
            return job.encode_results(value, _encode)
        if isinstance(value, GeneratorType | AsyncGeneratorType):
            return self._with_items(job, await generators.run(job, value, blocking=False))
        return value, b"\xc0" if value is None else _encode(job, value)

    def _with_items(self, job: CurrentJob, body: bytes) -> tuple[object, bytes]:
        """A generator's items are kept encoded. Only hooks and a caller of dispatch look at the list."""
        task, is_wanted = job.definition, body and (self._hooks or self.in_caller)
        items = task.codec.decode(body, f"the items of {task.name}") if is_wanted else None
        return items, body if task.settings.keep_result or job.depth else b""

    def _call_async_in_hooks(self, job: CurrentJob) -> Coroutine[Any, Any, Ending]:
        return middleware.run_async(self._all_hooks(), job, partial(self._call_async, job))

    @cached_property
    def _decimal_settings(self) -> list[tuple[ContextVar[Any], decimal.Context]]:
        """These are changed in place, as in `getcontext().prec = 3`, so each job needs its own."""
        return [(var, value) for var, value in self.context.items() if isinstance(value, decimal.Context)]

    def _ended(self, job: CurrentJob, started: int, ending: Ending) -> Report:
        value, body, error = ending
        if error is None:
            return self._report(SUCCEEDED, job, started, body, value)
        return self._failed(job, started, error)

    def _failed(self, job: CurrentJob, started: int, error: BaseException) -> Report:
        # The error's frames refer to the job, and the circle would keep its arguments in memory.
        in_task, job.codec_error = error is not job.codec_error, None
        if not in_task and isinstance(error, DefinitionMismatch):
            return self._refused(job, started, error)
        throttle = throttling.throttle_of_job(error, started)
        if (seconds := throttling.snooze_seconds(error, started)) is not None:
            return self._report(SNOOZED, job, started, b"%r %b" % (seconds, throttle))
        if type(job) is CurrentBatch and job.splits_on(error):
            # The parts must wait if the error came in a group with a Throttled.
            return self._report(SNOOZED if throttle else FAILED, job, started, b"0.0 " + throttle)
        failure = failures.describe(error, job.definition.settings, in_task=in_task, codec=job.definition.codec)
        body = pack(failure._replace(throttle=throttle))
        if type(job) is CurrentBatch and job.has_several:
            return self._report(SUCCEEDED, job, started, job.fail_each(body))
        return self._report(FAILED, job, started, body)

    def _refused(self, job: CurrentJob, started: int, error: Exception) -> Report:
        return self._report(messages.REFUSED, job, started, ErrorInfo(type(error).__name__, str(error)).to_bytes())

    def _report(self, kind: int, job: CurrentJob, started: int, body: bytes, value: object = None) -> Report:
        token = job.instruction[TOKEN]
        if self._progress.unsent:
            self._progress.flush(token)
        # A job that was stopped may have spent more than it has said, so it gets nothing back.
        if job.spending and token not in self.stops:
            self._spent.finish(job.spending, token)
        if token in self.stops:
            self.stops.pop(token, None)
            kind, body = STOPPED, b""
        elif kind == SUCCEEDED and body and body[0] == FLOW_MARK:
            kind = CONTINUED
        return kind, token, (perf_counter_ns() - started) // 1000, body, self.programs.end(token), 0
