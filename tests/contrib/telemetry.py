"""Collects what real workers send: a Sentry endpoint on loopback, and an OpenTelemetry exporter that writes a file."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import until

# For a project's tasks. The batch processor's own timer never fires, so a span is there only if something flushed it.
EXPORT_SPANS = """
    from opentelemetry import baggage, context, trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
    from fleet.contrib import otel

    class Exporter(SpanExporter):
        def export(self, spans):
            for span in spans:
                note("span", json.loads(span.to_json()))
            return SpanExportResult.SUCCESS

    provider = TracerProvider(shutdown_on_exit="FLEET_TEST_PROJECT" in os.environ)
    provider.add_span_processor(BatchSpanProcessor(Exporter(), schedule_delay_millis=3_600_000))
    tracer = provider.get_tracer("shop")
    otel.instrument(app, tracer_provider=provider)
"""


def spans_of(project, name):
    return [span for note in project.notes("span") if (span := note.details[0])["name"] == name]


class SentryEndpoint:
    """Takes envelopes as Sentry's ingestion API does."""

    def __init__(self):
        self.events = []
        # Each is a job's or a request's own span, as (name, trace id, parent's id, status).
        self.segments = []
        self.answers = threading.Event()
        self.answers.set()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                endpoint.answers.wait(60)
                endpoint._take(gzip.decompress(body))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *details):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.dsn = f"http://key@127.0.0.1:{self._server.server_port}/1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _take(self, envelope):
        lines = envelope.splitlines()[1:]
        for header, item in zip(map(json.loads, lines[::2]), map(json.loads, lines[1::2]), strict=True):
            if header["type"] == "event":
                self.events.append(item)
            elif header["type"] == "transaction":
                trace = item["contexts"]["trace"]
                status = "ok" if trace.get("status") == "ok" else "error"
                self.segments.append((item["transaction"], trace["trace_id"], trace["parent_span_id"], status))
            elif header["type"] == "span":
                self.segments += [
                    (span["name"], span["trace_id"], span.get("parent_span_id"), span["status"])
                    for span in item["items"]
                    if span["is_segment"]
                ]

    def of(self, job_id):
        return [event for event in self.events if event.get("tags", {}).get("fleet.job_id") == job_id]

    def wait_for(self, count):
        until(lambda: len(self.events) >= count, what=f"{count} events")
        return self.events

    def close(self):
        self.answers.set()
        self._server.shutdown()
        self._server.server_close()
