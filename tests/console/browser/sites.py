"""Consoles for a browser to visit: a real coordinator on a real Redis, reached directly or through a proxy."""

import contextlib
import http.client
import http.server
import json
import re
import threading
import time
import urllib.request

import pytest

from fleet.store.migrations import FORMAT
from tests.support.projects import Project
from tests.support.servers import until

TOKEN = "correct-horse+battery/staple="
METRICS_TOKEN = "this-one-may-only-read"
PREFIX = "/ops/fleet"


class PrefixProxy(http.server.ThreadingHTTPServer):
    """Serves the coordinator under PREFIX, with the coordinator's own `Host`. It notes any other path in `strays`."""

    # A browser opens several connections at once.
    request_queue_size = 64

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target = target
        self.strays = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, address):
        """A page that closes drops its connections."""


class _Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if not self.path.startswith(f"{PREFIX}/"):
            self.server.strays.append(self.path)
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        with contextlib.closing(http.client.HTTPConnection(self.server.target, timeout=60)) as upstream:
            upstream.request(self.command, self.path.removeprefix(PREFIX), body, headers)
            response = upstream.getresponse()
            content = response.read()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET


class Site:
    """Tests share it, and each empties its Redis first."""

    def __init__(self, topology, folder, behind_proxy):
        self.topology = topology
        self._project = Project(folder, topology.url, pytest.MonkeyPatch())
        tokens = {"FLEET_CONSOLE_TOKEN": TOKEN, "FLEET_METRICS_TOKEN": METRICS_TOKEN}
        coordinator = self._project.start("fleet", "coordinator", "--port", 0, FLEET_NAMESPACE="fleet", **tokens)
        place = until(lambda: re.search(r"the console is at http://(\S+?)/", coordinator.log), what="the console")[1]
        self.proxy = PrefixProxy(place) if behind_proxy else None
        self.url = f"http://127.0.0.1:{self.proxy.server_port}{PREFIX}/" if self.proxy else f"http://{place}/"
        # It has the coordinator's keys.
        self.published = topology.primary_of("{fleet}").client

    def read(self, path):
        request = urllib.request.Request(f"{self.url}api/console/{path}", headers={"Authorization": f"Bearer {TOKEN}"})
        with urllib.request.urlopen(request, timeout=30) as response:
            return json.load(response)

    def empty(self):
        for node in self.topology.nodes:
            node.client.flushall()
        until(lambda: not self.read("profiles")["profiles"], what="the coordinator to forget the last test's profiles")

    def stop_publishing(self):
        """Another leads for an hour and publishes nothing, so that the test decides what the metrics are."""
        self.published.set("{fleet}:coordinator", f"other 1 {round((time.time() + 3600) * 1000)} {FORMAT}")

    def publish(self, profile, age=-3600, **fields):
        """By default the metrics are dated ahead, so that they stay fresh however slowly the test runs."""
        fields = {"updated_at": time.time() - age, "desired_workers": 0, **fields}
        self.published.hset(f"{{fleet}}:metrics:{profile}", mapping=fields)

    def close(self):
        if self.proxy:
            self.proxy.shutdown()
            self.proxy.server_close()
        self._project.close()
