"""fleet_app.py with the tracing that $BENCH_SET_UP names. Spans and events are made, and then thrown away."""

import contextlib
import os

import sentry_sdk
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from bench.apps.fleet_app import app, result, submit, submit_many
from fleet.contrib import otel, sentry

__all__ = ["app", "connect", "result", "submit", "submit_many"]

_SDK, _, _MODE = os.environ["BENCH_SET_UP"].partition(", ")


class _NoExporter(SpanExporter):
    def export(self, spans: object) -> SpanExportResult:
        return SpanExportResult.SUCCESS


class _NoTransport(sentry_sdk.Transport):
    def capture_envelope(self, envelope: object) -> None:
        pass


if _SDK == "OpenTelemetry":
    _provider = TracerProvider(sampling.DEFAULT_ON if _MODE == "sampled" else sampling.DEFAULT_OFF)
    _provider.add_span_processor(BatchSpanProcessor(_NoExporter()))
    otel.instrument(app, tracer_provider=_provider)
elif _SDK == "Sentry":
    _sample_rate = 1.0 if _MODE == "with tracing" else None
    sentry_sdk.init("http://key@127.0.0.1/1", transport=_NoTransport, traces_sample_rate=_sample_rate)
    sentry.instrument(app)

_request = contextlib.ExitStack()


def connect() -> None:
    """The producer submits from inside the span of a request."""
    if _SDK == "OpenTelemetry":
        _request.enter_context(_provider.get_tracer("web").start_as_current_span("request"))
    elif _SDK == "Sentry":
        _request.enter_context(sentry_sdk.start_span(name="request"))
