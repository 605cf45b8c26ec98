"""One request is one trace, with the real SDK, through every way to submit and every way for an attempt to end."""

import asyncio
import contextlib
import os
import subprocess
import sys

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from fleet import EncodeError, Fleet, QueueFull, Retry, Snooze, TaskFailed, current_job, group
from fleet.contrib import otel
from tests.contrib.telemetry import EXPORT_SPANS, spans_of
from tests.support.servers import until


class Traced:
    """An app that is instrumented twice, and the spans that have ended."""

    def __init__(self, app):
        self.app, self.exporter, provider = app, InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = provider.get_tracer("shop").start_as_current_span
        otel.instrument(app, tracer_provider=provider)
        otel.instrument(app, tracer_provider=provider)

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]


@pytest.fixture
def traced(harness):
    return Traced(harness.app)


@contextlib.contextmanager
def with_baggage(entries):
    current = context.get_current()
    for name, value in entries.items():
        current = baggage.set_baggage(name, value, current)
    token = context.attach(current)
    yield
    context.detach(token)


@pytest.mark.compat
def test_a_request_is_one_trace_through_retries_a_dead_letter_and_a_nested_submit(traced, harness):
    @traced.app.profile("mail", budget=1).task
    async def receipt():
        with traced.span("smtp"):
            return baggage.get_all()["tenant"]

    @traced.app.profile("orders", budget=1).task(retries=1, retry_delay=1)
    def charge():
        if len(traced.named("process orders")) < 2:
            raise ValueError("declined")
        return receipt.submit().id

    with with_baggage({"tenant": "acme"}), traced.span("request") as request:
        job = charge.submit()
    with traced.span("another request"):
        harness.drain()
        harness.advance(60)
        harness.drain()
        assert "contrib/otel" not in job.info().error.traceback
        job.retry()
        assert traced.app.job(job.result()).result() == "acme"

    [send], attempts = traced.named("send orders"), traced.named("process orders")
    [nested], [mail], [smtp] = map(traced.named, ["send mail", "process mail", "smtp"])
    for child, parent in [(send, request), (nested, attempts[2]), (mail, nested), (smtp, mail)]:
        assert (child.context.trace_id, child.parent.span_id) == (request.context.trace_id, parent.context.span_id)
    common = {
        "messaging.system.name": "fleet",
        "messaging.system": "fleet",
        "messaging.destination.name": "orders",
        "messaging.message.id": job.id,
        "fleet.task.name": "charge",
    }
    operation = ["messaging.operation.name", "messaging.operation.type"]
    assert send.kind is SpanKind.PRODUCER
    assert send.attributes == common | dict.fromkeys(operation, "send") | {"fleet.submit.via": "submit"}
    assert attempts[2].attributes == common | dict.fromkeys(operation, "process") | {"fleet.job.attempt": 1}
    assert [span.status.status_code for span in attempts] == [StatusCode.ERROR, StatusCode.ERROR, StatusCode.UNSET]
    for span in attempts:
        assert span.kind is SpanKind.CONSUMER and span.context.trace_id == request.context.trace_id
        assert [span.parent.span_id, span.links[0].context.span_id] == [send.context.span_id] * 2
    assert (attempts[1].attributes["error.type"], attempts[1].attributes["fleet.job.attempt"]) == ("ValueError", 2)
    assert 'raise ValueError("declined")' in attempts[0].events[0].attributes["exception.stacktrace"]


def test_every_way_to_submit_has_one_span_that_its_jobs_follow(traced, harness):
    work = traced.app.profile("main", budget=4).task(name="work")(lambda number: number)

    async def awaited():
        await work.aio.submit(1)
        await work.aio.dispatch(1)

    with traced.span("request") as request:
        work.submit_many((number,) for number in range(3))
        work.call(1)
        work.dispatch(1)
        traced.app.submit("main", "work", [1])
        asyncio.run(awaited())
        assert trace.get_current_span() is request
    harness.drain()
    sends, parents = traced.named("send main"), [span.parent.span_id for span in traced.named("process main")]
    assert {span.parent.span_id for span in sends} == {request.context.span_id}
    assert [(span.attributes["fleet.submit.via"], parents.count(span.context.span_id)) for span in sends] == [
        ("submit_many", 3),
        *((via, 1) for via in ["call", "dispatch", "submit", "submit", "dispatch"]),
    ]
    assert sends[0].attributes["messaging.batch.message_count"] == 3
    assert "messaging.message.id" not in sends[0].attributes


def test_each_tick_is_a_trace_and_a_window_links_to_its_requests(traced, harness):
    traced.app.profile("clock", budget=1).task(name="tick", every=60)(lambda: None)
    digest = traced.app.profile("digests", budget=1).window(name="digest", quiet=1)(lambda window: None)
    with traced.span("first"):
        digest.add("ann", 1)
    with traced.span("second"):
        digest.add_many("ann", [2, 3])
    with traced.span("the program around the worker") as outer:
        for seconds in (0, 60, 60):
            harness.advance(seconds)
            harness.drain()
    [window], adds = traced.named("process digests"), traced.named("send digests")
    assert window.parent is None and window.attributes["messaging.batch.message_count"] == 3
    assert [link.context.span_id for link in window.links] == [span.context.span_id for span in adds]
    ticks = [span.context.trace_id for span in traced.named("process clock")]
    assert ticks == [span.context.trace_id for span in traced.named("send clock")]
    assert len({*ticks, outer.context.trace_id}) == len(ticks) + 1 >= 3


def test_a_batch_links_to_its_requests_and_only_the_bad_item_is_an_error(traced, harness):
    invert = traced.app.profile("batches", budget=1).batch(lambda items: [1 / item for item in items], name="invert")
    for number in (1, 0):
        with traced.span("request"):
            invert.submit(number)
    harness.drain()
    calls, sends = traced.named("process batches"), [span.context.span_id for span in traced.named("send batches")]
    assert [[link.context.span_id for link in call.links] for call in calls] == [sends, sends[:1], sends[1:]]
    assert [(call.parent, call.status.is_ok) for call in calls] == [(None, True), (None, True), (None, False)]


def test_a_refusal_is_an_error_of_the_send_span(app):
    traced = Traced(app)
    work = app.profile("main", budget=1, max_queue=2).task(name="work")(lambda number: number)
    with pytest.raises(QueueFull):
        work.submit_many((number,) for number in range(5))
    [send] = traced.named("send main")
    assert (send.status.status_code, send.attributes["error.type"]) == (StatusCode.ERROR, "fleet.errors.QueueFull")
    assert len(send.events) == 1


def test_only_failures_are_errors(traced, harness):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    errors = [Snooze(1), Retry(), Unprintable(), ValueError(os.fsdecode(b"\xff")), Retry()]

    @traced.app.profile("main", budget=1).task(retries=3)
    def work():
        raise errors.pop(0)

    job = work.submit()
    for _ in range(5):
        harness.drain()
        harness.advance(3600)
    with pytest.raises(TaskFailed, match="used up"):
        job.result()
    spans = traced.named("process main")
    assert [span.status.is_unset for span in spans] == [True, True, False, False, False]
    assert spans[2].attributes["error.type"].endswith(".Unprintable")
    assert spans[3].status.description == "\\udcff"


def test_headers_never_make_a_submit_fail(traced):
    @traced.app.on_submit
    def later_hook(submission):
        if "own" not in submission.headers:
            submission.headers["later"] = "x" * 3000

    @traced.app.profile("main", budget=1).task
    def work():
        return dict(baggage.get_all()), sorted(current_job().headers)

    entries = {f"key{number}": "é" * 300 for number in range(20)} | {"tenant": "acme"}
    with with_baggage(dict(reversed(entries.items()))), traced.span("request"):
        arrived, names = work.call()
        assert names == ["baggage", "later", "traceparent"]
        assert len(arrived) == 3 and arrived.items() <= entries.items() and arrived["tenant"] == "acme"
        assert work.options(headers={"own": "x" * 8000}).call() == (
            {"tenant": "acme"},
            ["baggage", "own", "traceparent"],
        )
        assert work.options(headers={"own": "x" * 8165}).call() == ({}, ["own"])
        assert work.options(headers={"own": "", "traceparent": "damaged"}).call()[0]["tenant"] == "acme"
        traced.app.on_submit(lambda submission: submission.headers.update(number=1))
        with pytest.raises(EncodeError, match="must be text"):
            work.submit()


def test_a_context_that_the_caller_gives_is_kept(traced):
    work = traced.app.profile("main", budget=1).task(name="work")(lambda: None)
    with traced.span("request"):
        work.options(headers={"traceparent": f"00-{7:032x}-{9:016x}-01"}).call()
    [send], [process] = traced.named("send main"), traced.named("process main")
    assert (process.context.trace_id, process.parent.span_id) == (7, 9)
    assert (send.kind, send.links[0].context.span_id) == (SpanKind.CLIENT, 9)


def test_jobs_run_with_no_sdk_set_up(harness):
    otel.instrument(harness.app)
    work = harness.app.profile("main", budget=1).task(name="work")(lambda: dict(current_job().headers))
    assert work.call() == {}
    with pytest.raises(TypeError, match="takes a Fleet app, not type"):
        otel.instrument(Fleet)


@pytest.mark.parametrize(("extra", "package"), [("otel", "opentelemetry"), ("sentry", "sentry_sdk")])
def test_a_missing_extra_is_named(extra, package):
    code = f"import sys; sys.modules[{package!r}] = None; from fleet.contrib import {extra}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith(f"install Fleet with its extra [{extra}]\n")


def test_a_worker_sends_the_spans_of_jobs_that_time_out_crash_or_are_cancelled(project):
    tasks = project.load(
        EXPORT_SPANS
        + """
    main = app.profile("main", budget=1)

    @main.task
    def quick():
        pass

    @main.task(timeout=0.3, stop_grace=30)
    def slow():
        hold()

    @main.task(max_crashes=1)
    def crash():
        os._exit(3)

    @app.profile("loop", budget=2).task
    async def wait():
        note("waiting")
        await asyncio.sleep(60)
    """
    )
    worker = project.worker("--grace", 0)
    with tasks.tracer.start_as_current_span("request") as request:
        cancelled, _ = tasks.wait.submit(), tasks.quick.call()
        # No timer sends this span, and the child that holds it is going to crash.
        until(lambda: spans_of(project, "process main"))
        assert tasks.slow.submit().wait(30).error.type == "TaskTimeout"
        until(lambda: len(spans_of(project, "process main")) == 2)
        assert tasks.crash.submit().wait(30).error.type == "WorkerCrashed"
        project.noted("waiting")
        cancelled.cancel()
        until(lambda: spans_of(project, "process loop"))
        tasks.wait.submit()
        project.noted("waiting", 2)
        # These come within the pause between two flushes.
        tasks.quick.call(), tasks.quick.call()
    worker.stop()

    spans = [note.details[0] for note in project.notes("span")]
    assert {span["context"]["trace_id"] for span in spans} == {f"0x{request.context.trace_id:032x}"}
    described = [
        (span["name"], span["attributes"]["fleet.task.name"], span["attributes"].get("error.type", ""))
        for span in spans
        if not span["name"].startswith("send")
    ]
    assert sorted(described) == [
        *[("process loop", "wait", "")] * 2,
        ("process main", "crash", "WorkerCrashed"),
        *[("process main", "quick", "")] * 3,
        ("process main", "slow", "TaskTimeout"),
        ("stop main", "slow", "TaskTimeout"),
    ]
    assert all((span["status"]["status_code"] == "ERROR") == ("error.type" in span["attributes"]) for span in spans)
    assert "in hold" in spans_of(project, "process main")[1]["events"][0]["attributes"]["exception.stacktrace"]
    reasons = [span["attributes"]["fleet.job.stop_reason"] for span in spans_of(project, "process loop")]
    assert reasons == ["cancelled", "shutdown"]


def test_a_trace_follows_a_flow_and_the_flows_that_its_steps_return(traced):
    double = traced.app.profile("math", budget=1).task(lambda n: 2 * n, name="double")
    plan = traced.app.profile("plans", budget=1).task(lambda n: group([double.step(n)] * 2), name="plan")
    with traced.span("request") as request:
        job = double.step(1).then(plan).submit()
    assert job.result() == [4, 4]
    spans = traced.exporter.get_finished_spans()
    assert {span.context.trace_id for span in spans} == {request.context.trace_id}
    [planned], (_, returned) = traced.named("process plans"), traced.named("send math")
    assert returned.parent.span_id == planned.context.span_id
    assert [span.parent.span_id == returned.context.span_id for span in traced.named("process math")] == [
        False,
        True,
        True,
    ]
