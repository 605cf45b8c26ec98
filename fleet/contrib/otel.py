"""OpenTelemetry spans for submitting and running jobs, by the semantic conventions for messaging."""

import time
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleet import CurrentJob, ErrorInfo, Fleet, JobInfo, Submission
from fleet.contrib.telemetry import failures, headers
from fleet.contrib.telemetry.flusher import Flusher

try:
    from opentelemetry import context, propagate, trace
    from opentelemetry.context import Context
    from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider
except ModuleNotFoundError as error:
    raise ImportError("fleet.contrib.otel needs OpenTelemetry; install Fleet with its extra [otel]") from error

__all__ = ["instrument"]

_SCHEMA = "https://opentelemetry.io/schemas/1.45.0"
# This leaves half of a job's headers to other hooks.
_HEADER_BYTES = 4096
_FLUSH_PAUSE_SECONDS = 0.5
# The error that Fleet gives a job which it stops for each of these reasons. No other reason is a failure.
_STOP_ERRORS = {"timeout": "TaskTimeout", "deadline": "JobExpired"}

_instrumented: weakref.WeakSet[Fleet] = weakref.WeakSet()


def instrument(app: Fleet, *, tracer_provider: TracerProvider | None = None) -> None:
    """Traces the app's jobs, with the global provider unless you give one. A second call does nothing."""
    if not isinstance(app, Fleet):
        raise TypeError(f"instrument takes a Fleet app, not {type(app).__name__}")
    if app in _instrumented:
        return
    _instrumented.add(app)
    hooks = _Hooks(tracer_provider)
    app.on_submit(hooks.trace_submit)
    app.around_job(hooks.trace_job, outermost=True)
    app.on("retried", hooks.trace_failure_outside_task)
    app.on("failed", hooks.trace_failure_outside_task)
    app.on_child_stop(hooks.flush)


@dataclass
class _Send:
    """The one span for all that a call submits. With a span each, a large batch would overflow the SDK's queue."""

    span: Span
    headers: dict[str, str]
    count: int = 0
    answered: int = 0
    has_failed: bool = False


class _Hooks:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("fleet", tracer_provider=provider, schema_url=_SCHEMA)
        self._flusher = Flusher(self.flush, _FLUSH_PAUSE_SECONDS)

    def trace_submit(self, submission: Submission) -> Iterator[None]:
        if (send := submission.shared.get(self)) is None:
            send = submission.shared[self] = self._start_send(submission)
        headers.add_within(submission, send.headers, _HEADER_BYTES)
        send.count += 1
        try:
            yield
        except BaseException as error:
            if not send.has_failed:
                send.has_failed = True
                _record(send.span, error)
        send.answered += 1
        if send.answered == send.count:
            if submission.via == "submit_many" or send.count > 1:
                send.span.set_attribute("messaging.batch.message_count", send.count)
            elif submission.id:
                send.span.set_attribute("messaging.message.id", submission.id)
            send.span.end()

    def _start_send(self, submission: Submission) -> _Send:
        # A schedule's tick belongs to no request, even if the worker is embedded in a program that has a span open.
        parent = Context() if submission.via == "schedule" else context.get_current()
        # By the conventions, a context that the caller has put in the headers stays, and the span links to it.
        links = _links(_extract(submission.headers)) if submission.headers else []
        span = self._tracer.start_span(
            f"send {submission.profile}",
            parent,
            SpanKind.CLIENT if links else SpanKind.PRODUCER,
            _attributes("send", "send", submission) | {"fleet.submit.via": submission.via},
            links,
        )
        send = _Send(span, {})
        if not links:
            propagate.inject(send.headers, trace.set_span_in_context(span, parent))
        return send

    def trace_job(self, job: CurrentJob) -> Iterator[None]:
        attributes = _attempt_attributes("process", "process", job, job.attempt)
        if items := job.item_headers:
            # The items of a window or a batch come from many requests, so none of them is its parent.
            parent = Context()
            distinct = {tuple(item.items()): item for item in items}.values()
            links = [link for item in distinct for link in _links(_extract(item))]
            attributes["messaging.batch.message_count"] = len(items)
            if len(job.item_ids) > 1:
                del attributes["messaging.message.id"]
        else:
            links = _links(parent := _extract(job.headers))
        span = self._tracer.start_span(f"process {job.profile}", parent, SpanKind.CONSUMER, attributes, links)
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield
        except BaseException as error:
            failures.remove_hook_frame(error)
            # The traceback of a job that was stopped shows where it had got to.
            if job.stop_reason in _STOP_ERRORS or failures.is_failure(job, error):
                _record(span, error)
        if job.stop_reason:
            span.set_attribute("fleet.job.stop_reason", job.stop_reason)
            if error_type := _STOP_ERRORS.get(job.stop_reason):
                _set_error(span, error_type, f"the job was stopped at its {job.stop_reason}")
        context.detach(token)
        span.end()
        if not job.in_caller and span.get_span_context().trace_flags.sampled:
            self._flusher.request()

    def trace_failure_outside_task(self, info: JobInfo) -> None:
        """A process that has crashed sent no span, so this stands in for it. One that was stopped may have sent one."""
        if (error := failures.failure_outside_task(info)) is None:
            return
        has_crashed = error.type == "WorkerCrashed"
        name, operation = ("process", "process") if has_crashed else ("stop", "settle")
        span = self._tracer.start_span(
            f"{name} {info.profile}",
            parent := _extract(info.headers or {}),
            SpanKind.CONSUMER if has_crashed else SpanKind.CLIENT,
            _attempt_attributes(name, operation, info, info.attempts),
            _links(parent),
            time.time_ns() - round((info.call_duration or 0) * 1e9),
        )
        _set_error(span, error.type, error.message)
        span.end()

    def flush(self) -> None:
        # Only the SDK's providers have this method.
        if flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            flush()


def _attributes(name: str, operation: str, job: Submission | CurrentJob | JobInfo) -> dict[str, str | int]:
    return {
        "messaging.system.name": "fleet",
        # The attribute's former name, by which many backends recognise such spans.
        "messaging.system": "fleet",
        "messaging.operation.name": name,
        "messaging.operation.type": operation,
        "messaging.destination.name": job.profile,
        "fleet.task.name": job.task,
    }


def _attempt_attributes(name: str, operation: str, job: CurrentJob | JobInfo, attempt: int) -> dict[str, str | int]:
    return _attributes(name, operation, job) | {"messaging.message.id": job.id, "fleet.job.attempt": attempt}


def _extract(carrier: Mapping[str, object]) -> Context:
    """Starts from an empty context, so that a job which runs in a caller takes nothing from that."""
    return propagate.extract({name: value for name, value in carrier.items() if isinstance(value, str)}, Context())


def _links(source: Context) -> list[Link]:
    span_context = trace.get_current_span(source).get_span_context()
    return [Link(span_context)] if span_context.is_valid else []


def _record(span: Span, error: BaseException) -> None:
    """Unlike `span.record_exception`, this bounds the text, and survives an exception that cannot be printed."""
    if span.is_recording():
        kind, info = type(error), ErrorInfo.of(error)
        name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
        details = {"exception.type": name, "exception.message": info.message, "exception.stacktrace": info.traceback}
        span.add_event("exception", {key: _valid_text(text) for key, text in details.items()})
        _set_error(span, name, info.message)


def _set_error(span: Span, error_type: str, message: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, _valid_text(message))


def _valid_text(text: str) -> str:
    """An exporter drops its whole batch over one lone surrogate, as from a file name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
