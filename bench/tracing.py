"""The CPU time that OpenTelemetry and Sentry add to one no-op job. Run it as `python -m bench.tracing`.

Each set-up has a process of its own, since the SDKs patch theirs for good. Spans and events are made and then thrown
away, so encoding and sending them is left out.
"""

import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import sentry_sdk
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from bench.server import own_server
from fleet import Fleet
from fleet.contrib import otel, sentry
from fleet.executor import messages
from fleet.executor.attempts import Attempts, Programs
from fleet.model import envelope

_JOBS, _ROUNDS = 1000, 5

# The span of the request that submits the jobs.
Request = AbstractContextManager[object]


class _NoExporter(SpanExporter):
    def export(self, spans: object) -> SpanExportResult:
        return SpanExportResult.SUCCESS


class _NoTransport(sentry_sdk.Transport):
    def capture_envelope(self, envelope: object) -> None:
        pass


def _with_otel(app: Fleet, *, sampled: bool) -> Request:
    provider = TracerProvider(sampling.DEFAULT_ON if sampled else sampling.DEFAULT_OFF)
    provider.add_span_processor(BatchSpanProcessor(_NoExporter()))
    otel.instrument(app, tracer_provider=provider)
    return provider.get_tracer("web").start_as_current_span("request")


def _with_sentry(app: Fleet, *, traced: bool) -> Request:
    sentry_sdk.init("http://key@127.0.0.1/1", transport=_NoTransport, traces_sample_rate=1.0 if traced else None)
    sentry.instrument(app)
    return sentry_sdk.start_span(name="request")


SET_UPS: dict[str, Callable[[Fleet], Request]] = {
    "No integration": lambda app: contextlib.nullcontext(),
    "OpenTelemetry, sampled": partial(_with_otel, sampled=True),
    "OpenTelemetry, not sampled": partial(_with_otel, sampled=False),
    "Sentry, errors only": partial(_with_sentry, traced=False),
    "Sentry, with tracing": partial(_with_sentry, traced=True),
}


def _microseconds_a_job(action: Callable[[], object], calls: int = _JOBS) -> float:
    """Of all this process's threads, in the best round."""
    rounds = []
    for _ in range(_ROUNDS):
        started = time.process_time()
        for _ in range(calls):
            action()
        rounds.append(time.process_time() - started)
    return min(rounds) / _JOBS * 1e6


def _measure(name: str, url: str) -> list[float]:
    app = Fleet(url)
    profile = app.profile("main", budget=1, max_queue=None)
    noop = profile.task(name="noop")(lambda: None)
    with SET_UPS[name](app):
        headers = noop.submit().headers()
        figures = [_microseconds_a_job(noop.submit), _microseconds_a_job(lambda: noop.submit_many([()] * _JOBS), 1)]
    # This is what a child does with a job, between reading it and sending its report.
    attempts = Attempts(profile.definition, Programs(), lambda *progress: None)
    payload = envelope.pack(profile.definition.tasks["noop"].codec.encode_call((), {}, str), headers)
    run = partial(attempts.run, messages.instruction(messages.RUN, b"1", b"noop", payload))
    assert run()[messages.KIND] == messages.SUCCEEDED
    return [*figures, _microseconds_a_job(run)]


def main() -> None:
    print("| CPU time for one job | `submit` | In `submit_many` | Running it |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, own_server(Path(folder)) as server:
        for name in SET_UPS:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                figures = pool.apply(_measure, (name, server.url))
            print(f"| {name} | {' | '.join(f'{figure:.0f} µs' for figure in figures)} |")


if __name__ == "__main__":
    main()
