"""Sends each failure to Sentry as one event, and runs each job in a scope of its own, in its request's trace."""

import asyncio
import concurrent.futures
import os
import reprlib
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fleet import CurrentJob, Fleet, JobExpired, JobInfo, Submission, TaskFailed, TaskTimeout
from fleet.contrib.telemetry import failures, headers
from fleet.contrib.telemetry.flusher import Flusher
from fleet.util.exception_groups import errors_in

try:
    import sentry_sdk
    from sentry_sdk.scope import Scope, ScopeType, use_isolation_scope, use_scope
except ModuleNotFoundError as error:
    raise ImportError("fleet.contrib.sentry needs Sentry's SDK; install Fleet with its extra [sentry]") from error

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

__all__ = ["instrument"]

_MECHANISM = {"type": "fleet", "handled": False}
_OWN_ERRORS = {"TaskTimeout": TaskTimeout, "JobExpired": JobExpired}
# Over HTTP, Sentry shares the header "baggage" with OpenTelemetry. Here each has its own, and neither overwrites it.
_BAGGAGE = "sentry-baggage"
_HEADER_BYTES = 1024
# A failed job waits this long for Sentry to take its event. If Sentry is slower, no job waits for the next period.
_SEND_SECONDS = 1.0
_NO_WAIT_SECONDS = 30.0
_REMEMBERED_ERRORS = 100

_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring, _brief.maxother = 3, 500, 500

_instrumented: weakref.WeakSet[Fleet] = weakref.WeakSet()


def instrument(app: Fleet) -> None:
    """Reports the app's jobs to the client of `sentry_sdk.init`, which may come later. A second call does nothing."""
    if not isinstance(app, Fleet):
        raise TypeError(f"instrument takes a Fleet app, not {type(app).__name__}")
    if app in _instrumented:
        return
    _instrumented.add(app)
    hooks = _Hooks()
    app.on_submit(_add_trace_headers)
    app.around_job(hooks.around_job, outermost=True)
    app.on("retried", hooks.report_failure_outside_task)
    app.on("failed", hooks.report_failure_outside_task)
    app.on_child_stop(sentry_sdk.flush)


def _add_trace_headers(submission: Submission) -> None:
    # A worker's process has one trace for its whole life, which every tick of a schedule would otherwise join.
    if submission.via == "schedule" or "sentry-trace" in submission.headers or not sentry_sdk.is_initialized():
        return
    if (new := submission.shared.get(__name__)) is None:
        found = sentry_sdk.get_current_scope().iter_trace_propagation_headers()
        new = submission.shared[__name__] = {_BAGGAGE if name == "baggage" else name: value for name, value in found}
    headers.add_within(submission, new, _HEADER_BYTES)


def _trace_headers(job: CurrentJob | JobInfo) -> dict[str, str]:
    """If Sentry has left the tracing to OpenTelemetry, the job's events join that trace."""
    # A batch belongs to no request, unless it has only one job.
    given = job.item_headers[0] if isinstance(job, CurrentJob) and len(job.item_ids) == 1 else job.headers or {}
    trace = given.get("sentry-trace") or "-".join(given.get("traceparent", "").split("-")[1:3])
    return {"sentry-trace": trace, "baggage": given.get(_BAGGAGE, "")} if trace else {}


class _Hooks:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._at_import = sentry_sdk.get_isolation_scope().fork()
        self._empty = Scope(ty=ScopeType.CURRENT)
        self._flusher = Flusher(sentry_sdk.flush)
        self._no_wait_until = 0.0

    def around_job(self, job: CurrentJob) -> Iterator[None] | AsyncIterator[None] | None:
        if not sentry_sdk.is_initialized():
            return None
        return self._around_coroutine(job) if job.is_async else self._around_function(job)

    def _around_function(self, job: CurrentJob) -> Iterator[None]:
        with self._attempt(job) as attempt:
            try:
                yield
            except BaseException as error:
                attempt.end_with(error)
        if attempt.has_failed and (seconds := self._seconds_to_wait(job)):
            with self._flushing(seconds) as sent:
                concurrent.futures.wait([sent], seconds)

    async def _around_coroutine(self, job: CurrentJob) -> AsyncIterator[None]:
        with self._attempt(job) as attempt:
            try:
                yield
            except BaseException as error:
                attempt.end_with(error)
        if attempt.has_failed and (seconds := self._seconds_to_wait(job)):
            with self._flushing(seconds) as sent:
                await asyncio.wait([asyncio.wrap_future(sent)], timeout=seconds)

    @contextmanager
    def _attempt(self, job: CurrentJob) -> Iterator["_Attempt"]:
        # In a child that has imported the app, the scope holds what start-up has set. In a caller, or in a fork of
        # one, it may be a request's.
        is_from_start_up = not job.in_caller and os.getpid() == self._pid
        base = sentry_sdk.get_isolation_scope() if is_from_start_up else self._at_import
        with self._own_scope(base, job, job.attempt) as scope, _start_span(job) as span:
            attempt = _Attempt(job)
            scope.add_error_processor(attempt.prepare_event)
            yield attempt
            if attempt.has_failed or job.stop_reason in ("timeout", "deadline"):
                span.status = "error" if _streams_spans() else "internal_error"

    @contextmanager
    def _own_scope(self, base: Scope, job: CurrentJob | JobInfo, attempt: int) -> Iterator[Scope]:
        with use_isolation_scope(base.fork()) as scope, use_scope(self._empty.fork()) as current:
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_tags({"fleet.profile": job.profile, "fleet.task": job.task, "fleet.job_id": job.id})
            scope.set_context("fleet", {"profile": job.profile, "task": job.task, "job_id": job.id, "attempt": attempt})
            current.set_transaction_name(job.task, source="task")
            yield scope

    def _seconds_to_wait(self, job: CurrentJob) -> float:
        """A child may be killed as soon as its job has ended. But waiting must not turn the error into a timeout."""
        if job.in_caller or time.monotonic() < self._no_wait_until:
            return 0
        return _SEND_SECONDS if (left := job._peek_time_left()) is None else min(_SEND_SECONDS, left / 2)

    @contextmanager
    def _flushing(self, seconds: float) -> Iterator[Future[None]]:
        """The block waits for the flush, for these seconds."""
        yield (sent := self._flusher.request())
        if seconds == _SEND_SECONDS and not sent.done():
            self._no_wait_until = time.monotonic() + _NO_WAIT_SECONDS

    def report_failure_outside_task(self, info: JobInfo) -> None:
        if (error := failures.failure_outside_task(info)) is None or not sentry_sdk.is_initialized():
            return
        # The exception is for `ignore_errors` and `before_send`.
        exception = _OWN_ERRORS.get(error.type, TaskFailed)(error.type, error.message, job_id=info.id)
        event: Event = {
            "level": "error",
            "exception": {"values": [{"type": error.type, "value": error.message, "mechanism": dict(_MECHANISM)}]},
            # With no frames, Sentry would group by the message, which is the same for every task.
            "fingerprint": ["fleet", error.type, info.profile, info.task],
        }
        with self._own_scope(self._at_import, info, info.attempts):
            sentry_sdk.continue_trace(_trace_headers(info))
            sentry_sdk.capture_event(event, {"exc_info": (type(exception), exception, None)})


class _Attempt:
    """Decides which of the exceptions that are captured during one attempt become events."""

    def __init__(self, job: CurrentJob) -> None:
        self.has_failed = False
        self._job = job
        self._captured: deque[BaseException] = deque(maxlen=_REMEMBERED_ERRORS)

    def end_with(self, error: BaseException) -> None:
        failures.remove_hook_frame(error)
        if failures.is_failure(self._job, error):
            self.has_failed = True
            sentry_sdk.capture_exception(error)
        # Their frames lead back to this object, and the circle would keep the job's arguments in memory.
        self._captured.clear()

    def prepare_event(self, event: "Event", exc_info: tuple[Any, BaseException | None, Any]) -> "Event | None":
        """AsyncioIntegration captures whatever ends an asyncio task: a Retry too, and each error of a TaskGroup."""
        values = event.get("exception", {}).get("values")
        if (error := exc_info[1]) is None or not values:
            return event
        is_from_asyncio = any((value.get("mechanism") or {}).get("type") == "asyncio" for value in values)
        if is_from_asyncio and not failures.is_failure(self._job, error):
            return None
        new = [each for each in errors_in(error) if not any(each is known for known in self._captured)]
        if not new:
            return None
        self._captured.extend(new)
        if self.has_failed:
            # The last value is the exception itself, and those before it are its causes.
            values[-1]["mechanism"] = (values[-1].get("mechanism") or {}) | _MECHANISM
        for value in values:
            if stack := value.get("stacktrace"):
                stack["frames"] = [frame for frame in stack["frames"] if not _calls_task(frame)] or stack["frames"]
        if _may_send_arguments():
            event.setdefault("extra", {})["fleet.args"] = [_brief.repr(value) for value in self._job.args]
            event["extra"]["fleet.kwargs"] = {name: _brief.repr(value) for name, value in self._job.kwargs.items()}
        return event


def _calls_task(frame: Mapping[str, Any]) -> bool:
    return str(frame.get("module")).startswith("fleet.executor.")


def _filter_log_event(event: "Event", hint: "Hint") -> "Event | None":
    """LoggingIntegration can make an event of each error that Fleet logs."""
    if (record := hint.get("log_record")) is None or record.name != "fleet" or not hasattr(record, "event"):
        return event
    is_reported = any(record.fields.get("profile") in app.profiles for app in _instrumented)
    if is_reported and record.event in ("job_failed", "job_expired"):
        return None
    # Sentry groups log records by their format string, and all of Fleet's have the same one.
    event["fingerprint"] = ["fleet", record.event]
    return event


sentry_sdk.get_global_scope().add_event_processor(_filter_log_event)


# What differs between versions 2 and 3 of the SDK


def _may_send_arguments() -> bool:
    """`data_collection` has taken the place of `send_default_pii`, and where both exist it follows that."""
    options = sentry_sdk.get_client().options
    return bool((options.get("data_collection") or {}).get("queues", options.get("send_default_pii")))


def _streams_spans() -> bool:
    """Version 3 always does. Version 2 sends transactions, unless it is told otherwise."""
    if not hasattr(sentry_sdk, "start_transaction"):
        return True
    options = sentry_sdk.get_client().options
    return bool((options.get("trace_lifecycle") or options["_experiments"].get("trace_lifecycle")) == "stream")


def _start_span(job: CurrentJob) -> Any:
    sdk: Any = sentry_sdk
    operation, origin = "queue.process", "auto.queue.fleet"
    attributes = {
        "messaging.system": "fleet",
        "messaging.destination.name": job.profile,
        "messaging.message.id": job.id,
        "messaging.message.retry.count": job.attempt - 1,
    }
    if _streams_spans():
        sdk.traces.continue_trace(_trace_headers(job))
        attributes |= {"sentry.op": operation, "sentry.origin": origin, "sentry.segment.name.source": "task"}
        return sdk.traces.start_span(name=job.task, attributes=attributes)
    span = sdk.continue_trace(_trace_headers(job), op=operation, name=job.task, source="task", origin=origin)
    span.set_status("ok")
    for name, value in attributes.items():
        span.set_data(name, value)
    return sdk.start_transaction(span)
