"""The coordinator over HTTP: its metrics, its security checks, and where it listens."""

import asyncio
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from types import SimpleNamespace

import psutil
import pytest
from click.testing import CliRunner
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse
from starlette.responses import Response

from fleet import Breaker, Fleet, Scaling
from fleet.cli.main import main
from fleet.console import server_socket, tokens
from fleet.console.security import SecurityMiddleware
from fleet.coordinator import published_metrics
from fleet.store.migrations import FORMAT
from tests.support.projects import BIN
from tests.support.servers import free_port, until

TOKEN = "correct-horse-battery-staple"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
METRICS_TOKEN = "may-only-read"
METRICS_BEARER = {"Authorization": f"Bearer {METRICS_TOKEN}"}
NO_TOKEN = {"Authorization": None}
ACTION = {"X-Fleet-Action": "1"}
PAUSE = "/api/console/profiles/vision/pause"
BUDGET = "/api/console/profiles/vision/budget"
METRICS = ("/metrics", "/api/metrics", "/api/metrics/vision")
PRIVATE = (*METRICS, "/api/console/profiles")


class Coordinator:
    """A real one, on a free port unless the options say otherwise."""

    def __init__(self, project, *options, **env):
        self.process = project.start("fleet", "coordinator", *(options or ("--port", 0)), **env)
        self._token = env.get(tokens.CONSOLE_VARIABLE, "").strip()

    def logged(self, pattern):
        return until(lambda: re.search(pattern, self.process.log), what=f"{pattern!r} in the log")

    @property
    def place(self):
        return self.logged(r"the console is at http://(\S+)/")[1]

    @property
    def token(self):
        return self._token or self.logged(r"#token=(\S+)\n")[1]

    def ask(self, path, headers=None, method="GET", body=None):
        """Sends the console's token, unless the headers have another, or `NO_TOKEN`."""
        headers = headers or {}
        if "Authorization" not in headers:
            headers = headers | {"Authorization": f"Bearer {self.token}"}
        connection = http.client.HTTPConnection(self.place, timeout=30)
        try:
            connection.request(method, path, body, {name: text for name, text in headers.items() if text is not None})
            response = connection.getresponse()
            return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())
        finally:
            connection.close()

    def statuses(self, paths, headers):
        return {self.ask(path, headers).status for path in paths}

    def post(self, path, body=None, headers=ACTION):
        return self.ask(path, headers, "POST", body)

    def json(self, path):
        response = self.ask(path)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def samples(self):
        families = parse(self.ask("/metrics").text)
        return {
            (sample.name, *sorted(sample.labels.values())): sample.value
            for family in families
            for sample in family.samples
        }


def hold_the_lead(server):
    """Another leads for an hour and publishes nothing, so that the test decides what the metrics are."""
    server.client.set("{fleet}:coordinator", f"other 1 {round((time.time() + 3600) * 1000)} {FORMAT}")


def publish(server, profile, age=-3600, **fields):
    """By default the metrics are dated ahead, so that they stay fresh however slowly the test runs."""
    server.client.sadd("fleet:profiles", profile)
    server.client.hset(f"{{fleet}}:metrics:{profile}", mapping={"updated_at": time.time() - age, **fields})


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv(tokens.CONSOLE_VARIABLE, raising=False)
    monkeypatch.delenv(tokens.METRICS_VARIABLE, raising=False)


@pytest.fixture
def work(app):
    """A profile with one success, one dead letter, three queued jobs, and five more in a domain."""
    vision = app.profile("vision", budget=4, breaker=Breaker(), scaling=Scaling(worker_slots=4))

    @vision.task
    def invert(number):
        return 1 / number

    done, dead = invert.submit(1), invert.submit(0)
    app.drain()
    queued = [invert.submit(2) for _ in range(3)]
    for _ in range(5):
        invert.options(domain="gpu").submit(3)
    return SimpleNamespace(done=done, dead=dead, queued=queued, task=invert)


def test_prometheus_and_keda_read_the_same_metrics_from_leader_and_standby(project, work):
    leader = Coordinator(project)
    until(lambda: leader.ask("/metrics").status == 200)
    standby = Coordinator(project)

    for coordinator in (leader, standby):
        samples = coordinator.samples()
        assert samples["fleet_budget_slots", "vision"] == 4
        assert samples["fleet_queued_jobs", "vision"] == 8
        assert samples["fleet_domain_queued_jobs", "gpu", "vision"] == 5
        assert samples["fleet_jobs_submitted_total", "vision"] == 10
        assert samples["fleet_jobs_succeeded_total", "vision"] == samples["fleet_dead_jobs", "vision"] == 1
        assert samples["fleet_desired_workers", "", "vision"] == samples["fleet_desired_workers", "gpu", "vision"] == 1
        assert samples["fleet_breaker_state", "closed", "vision"] == 1
        assert ("fleet_call_duration_seconds", "0.95", "vision") in samples

        flat = coordinator.json("/api/metrics/VISION")
        assert (flat["desired_workers"], flat["queued"], flat["failed"]) == (1, 8, 1)
        assert not any(isinstance(value, dict | list) for value in flat.values())
        gpu = coordinator.json("/api/metrics/vision?domain=gpu")
        assert (gpu["desired_workers"], gpu["queued"]) == (1, 5)
        assert coordinator.json("/api/metrics/vision?domain=unused")["desired_workers"] == 0
        until(lambda coordinator=coordinator: coordinator.ask("/healthz").text == "ok\n")

    types = {family.name: family.type for family in parse(leader.ask("/metrics").text)}
    assert sum(kind == "counter" for kind in types.values()) == len(published_metrics.TOTALS) + 1, "one is of tasks"
    negotiated = leader.ask("/metrics", {"Accept": "application/openmetrics-text;version=1.0.0"})
    assert {family.name: family.type for family in parse_openmetrics(negotiated.text)} == types
    assert leader.ask("/api/metrics/vision?domian=gpu").status == 400
    standby.process.stop()
    leader.process.stop()


def test_stale_metrics_are_an_error_and_hide_no_other_profile(project, server):
    hold_the_lead(server)
    coordinator = Coordinator(project)
    assert [coordinator.ask(path).status for path in METRICS] == [503] * 3

    publish(server, "vision", age=60, desired_workers=7, queued=9)
    assert [coordinator.ask(path).status for path in METRICS] == [503] * 3
    assert coordinator.ask("/api/metrics/vision?domain=gpu").status == 503

    publish(server, "mail", desired_workers=2, queued=1, queue_p50="")
    samples = coordinator.samples()
    assert {key[0] for key in samples if "vision" in key} == {"fleet_metrics_stale", "fleet_metrics_age_seconds"}
    assert (samples["fleet_metrics_stale", "vision"], samples["fleet_metrics_stale", "mail"]) == (1, 0)
    assert samples["fleet_queued_jobs", "mail"] == 1
    assert ("fleet_queue_duration_seconds", "0.5", "mail") not in samples
    assert coordinator.json("/api/metrics/mail")["desired_workers"] == 2
    assert coordinator.ask("/api/metrics").status == 503

    publish(server, "vision")
    everything = coordinator.json("/api/metrics")
    assert everything["desired_workers"] == 7
    assert everything["profiles"]["mail"]["queue_p50"] is None


def test_without_redis_everything_is_unavailable_and_health_reveals_nothing(project, own_server):
    gone = own_server()
    gone.stop()
    coordinator = Coordinator(project, url=gone.url)
    health = coordinator.ask("/healthz")
    assert (health.status, health.text) == (503, "unavailable\n")
    assert coordinator.ask("/metrics").status == 503


def test_actions_and_their_refusals(project, app, work):
    coordinator = Coordinator(project)

    def act(job, action):
        return coordinator.post(f"/api/console/jobs/{job.id}/{action}").status

    details = coordinator.json(f"/api/console/jobs/{work.dead.id}")
    assert details["arguments"] == ["0"]
    assert "ZeroDivisionError" in details["error"]["traceback"]
    assert coordinator.json(f"/api/console/jobs/{work.done.id}")["result"] == "1.0"
    for value in (10**5000, "x" * 600_000, "\x1b[2J\u202e"):
        [shown] = coordinator.json(f"/api/console/jobs/{work.task.submit(value).id}")["arguments"]
        assert shown.isprintable() and len(shown) < 501_000

    assert [act(work.done, action) for action in ("retry", "discard", "cancel")] == [409] * 3
    assert act(work.queued[0], "cancel") == act(work.dead, "discard") == 200
    assert work.queued[0].status() == "cancelled"
    assert act(work.dead, "retry") == 404
    assert coordinator.post("/api/console/profiles/nobody/pause").status == 404
    assert coordinator.ask("/api/console/profiles/vision/jobs?state=lost").status == 400

    for budget in ("0", "-1", "1.5", '"2"', "true", "1e99", "NaN"):
        assert coordinator.post(BUDGET, f'{{"budget": {budget}}}').status == 400
    for body in (b"", b"{}", b"[]", b"3", b"\xff", b"[" * 1000):
        assert coordinator.post(BUDGET, body).status == 400
    assert coordinator.post(BUDGET, headers=ACTION | {"Content-Length": str(10**9)}).status == 413
    assert coordinator.post(BUDGET, headers=ACTION | {"Transfer-Encoding": "chunked"}).status == 411
    assert app.metrics()["vision"].budget == 4


def test_other_sites_can_neither_read_nor_act(project, app, work):
    coordinator = Coordinator(project)
    until(lambda: coordinator.ask("/metrics").status == 200, what="the first metrics")
    # A page that has rebound its own name to loopback is no other site to its browser, but it has no token.
    for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "evil.example@localhost", ""):
        rebound = NO_TOKEN | {"Host": host, "Sec-Fetch-Site": "same-origin"}
        assert coordinator.statuses(PRIVATE, rebound) == {401}
        assert coordinator.post(PAUSE, headers=ACTION | rebound).status == 401
    for host in ("localhost:9000", "LOCALHOST", "[::1]:8765", "127.0.0.1"):
        assert coordinator.statuses(METRICS, NO_TOKEN | {"Host": host}) == {200}

    for sign in (
        *({"Origin": origin} for origin in ("http://evil.example", "null", "http://127.0.0.1:1")),
        *({"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")),
    ):
        assert coordinator.post(PAUSE, headers=ACTION | sign).status == 403
        assert coordinator.statuses(PRIVATE, sign) == coordinator.statuses(PRIVATE, NO_TOKEN | sign) == {403}
    assert coordinator.post(PAUSE, headers={}).status == 403
    assert coordinator.ask(PAUSE, ACTION).status == 405
    assert not app.metrics()["vision"].paused

    preflight = coordinator.ask(PAUSE, {"Origin": "http://evil.example"}, "OPTIONS")
    missing = coordinator.ask("/static/../guard.py")
    assert (preflight.status, missing.status) == (403, 404)
    for response in (preflight, missing, coordinator.ask("/")):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert not any(name.lower().startswith("access-control") for name in response.headers)

    assert coordinator.post(PAUSE, headers=ACTION | {"Origin": f"http://{coordinator.place}"}).status == 200
    assert app.metrics()["vision"].paused


def test_with_no_token_set_the_console_needs_the_printed_one_and_the_metrics_need_none(project, app, work):
    coordinator, other = Coordinator(project), Coordinator(project, FLEET_CONSOLE_TOKEN=" ", FLEET_METRICS_TOKEN="")
    coordinator.logged(rf" http://{coordinator.place}/#token=[0-9a-f]{{48}}\n")
    for headers in (NO_TOKEN, {"Authorization": f"Bearer {other.token}"}):
        paths = ("/api/console/profiles", f"/api/console/jobs/{work.dead.id}", "/api/metricsx", "/metrics/x")
        assert coordinator.statuses(paths, headers) == {401}
        assert coordinator.post(PAUSE, headers=ACTION | headers).status == 401
    assert coordinator.ask("/api/metrics/../console/profiles", NO_TOKEN).status == 404
    assert not app.metrics()["vision"].paused

    until(lambda: coordinator.ask("/metrics", NO_TOKEN).status == 200, what="the first metrics")
    assert coordinator.statuses(("/", *METRICS), NO_TOKEN) == other.statuses(METRICS, NO_TOKEN) == {200}
    assert coordinator.post(PAUSE).status == 200
    assert app.metrics()["vision"].paused


def test_the_made_token_goes_to_standard_output_and_not_to_the_log(server):
    command = [BIN / "fleet", "coordinator", "--url", server.url, "--port", "0", "--log-format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, token = re.search(r"(http://\S+)#token=(\w+)$", process.stdout.readline()).groups()
        finally:
            process.terminate()
        log = process.communicate(timeout=30)[1]
    assert url in [json.loads(line).get("url") for line in log.splitlines()]
    assert token not in log


def test_it_serves_though_nobody_reads_the_link(server):
    unread, output = os.pipe()
    os.close(unread)
    port = free_port()
    command = [BIN / "fleet", "coordinator", "--url", server.url, "--port", str(port)]
    with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True) as process:
        os.close(output)
        try:
            assert any("the console is at" in line for line in process.stderr)
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=30) as response:
                assert response.status == 200
        finally:
            process.terminate()
        assert process.wait(30) == 0


@pytest.mark.parametrize("source", ["variable", "file"])
def test_a_token_guards_all_but_health_and_the_empty_page(project, app, work, tmp_path, source):
    if source == "file":
        (tmp_path / "token").write_text(f"{TOKEN}\n")
        coordinator = Coordinator(project, "--port", 0, "--token-file", "token", FLEET_CONSOLE_TOKEN="wrong")
    else:
        coordinator = Coordinator(project, FLEET_CONSOLE_TOKEN=TOKEN)
    until(lambda: coordinator.ask("/healthz", NO_TOKEN | {"Host": "pod.example"}).status == 200)

    for given in (None, "", "Bearer", "Bearer wrong", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"):
        assert coordinator.statuses(PRIVATE, {"Authorization": given}) == {401}
        assert coordinator.post(PAUSE, headers=ACTION | {"Authorization": given}).status == 401
    assert coordinator.ask(f"/metrics?token={TOKEN}", NO_TOKEN).status == 401
    assert not app.metrics()["vision"].paused

    assert coordinator.ask("/", NO_TOKEN).status == 200
    until(lambda: coordinator.ask("/metrics", BEARER).status != 503, what="the first metrics")
    assert coordinator.statuses(PRIVATE, BEARER | {"Host": "fleet.example"}) == {200}
    assert coordinator.post(PAUSE, headers=ACTION | BEARER).status == 200
    coordinator.process.stop()
    assert TOKEN not in coordinator.process.log and "#token=" not in coordinator.process.log


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_metrics_token_reads_the_metrics_and_nothing_else(project, app, work, tmp_path, source):
    if source == "file":
        (tmp_path / "token").write_text(f"{METRICS_TOKEN}\n")
        coordinator = Coordinator(project, "--port", 0, "--metrics-token-file", "token", FLEET_CONSOLE_TOKEN=TOKEN)
    else:
        coordinator = Coordinator(project, FLEET_METRICS_TOKEN=METRICS_TOKEN)
    until(lambda: coordinator.ask("/metrics").status == 200, what="the first metrics")

    assert coordinator.statuses(METRICS, METRICS_BEARER | {"Host": "fleet.example", "Via": "1.1 proxy"}) == {200}
    assert coordinator.statuses(METRICS, NO_TOKEN) == {401}
    assert coordinator.statuses(("/api/console/profiles", f"/api/console/jobs/{work.dead.id}"), METRICS_BEARER) == {403}
    assert {coordinator.post(path, headers=ACTION | METRICS_BEARER).status for path in (PAUSE, "/metrics")} == {403}
    assert not app.metrics()["vision"].paused
    coordinator.process.stop()
    assert METRICS_TOKEN not in coordinator.process.log


def test_behind_a_proxy_the_metrics_need_a_token_and_no_reply_redirects(project, app, work):
    coordinator = Coordinator(project)
    until(lambda: coordinator.ask("/metrics").status == 200, what="the first metrics")
    for name in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP", "Via"):
        assert coordinator.statuses(METRICS, NO_TOKEN | {name: "127.0.0.1"}) == {401}
        assert coordinator.statuses(PRIVATE, {name: "127.0.0.1"}) == {200}

    assert coordinator.statuses([f"{path}/" for path in METRICS], NO_TOKEN) == {200}
    assert coordinator.statuses(("/api/console", "/api/console/profiles/", "/static/main.js/"), {}) == {404}

    # Over plain HTTP, a browser gives only its Origin.
    action = ACTION | {"Origin": "http://ops.example"}
    assert coordinator.post(PAUSE, headers=action | {"X-Forwarded-Host": "other.example"}).status == 403
    for passed_on in ({"Host": "ops.example"}, {"X-Forwarded-Host": "ops.example, inner.example"}):
        assert coordinator.post(PAUSE, headers=action | passed_on).status == 200


@pytest.mark.parametrize(
    ("host", "url", "status"),
    [
        ("127.0.0.1", "http://127.0.0.1:8765/", 200),
        ("localhost", "http://localhost:8765/", 200),
        ("::1", "http://[::1]:8765/", 200),
        ("0.0.0.0", "http://127.0.0.1:8765/", 401),
        ("0", "http://127.0.0.1:8765/", 401),
        ("::", "http://[::1]:8765/", 401),
        ("192.0.2.1", "http://192.0.2.1:8765/", 401),
    ],
)
def test_the_link_suits_a_browser_and_only_loopback_has_open_metrics(host, url, status):
    """The socket is never opened."""
    listen_on, sent = server_socket.ServerSocket(host, None), []
    site = SecurityMiddleware(Response(), listen_on, tokens.load_tokens(None, None, {}), public=())

    async def send(message):
        sent.append(message)

    request = {"type": "http", "method": "GET", "path": "/metrics", "headers": [(b"host", b"localhost")]}
    asyncio.run(site(request | {"client": ("127.0.0.1", 50000)}, None, send))
    assert (listen_on.url, sent[0]["status"]) == (url, status)


@pytest.mark.parametrize("option", ["--token-file", "--metrics-token-file"])
def test_an_unusable_token_is_refused_without_being_shown(server, tmp_path, option):
    file, variables = tmp_path / "token", (tokens.CONSOLE_VARIABLE, tokens.METRICS_VARIABLE)

    def refusal():
        command = ["coordinator", "--url", server.url, "--port", "0", option, str(file)]
        result = CliRunner().invoke(main, command, env=dict.fromkeys(variables, "same-secret"))
        assert result.exit_code == 1 and "secret" not in result.output
        return result.output

    assert "cannot read" in refusal()
    for content in ("", "\n", "two secrets", "secreté", "secret" * 1000):
        file.write_text(content)
        assert "must be" in refusal()
    file.write_text("same-secret")
    assert "must differ" in refusal()


def test_a_port_that_was_asked_for_and_is_taken_is_an_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = project.run("fleet", "coordinator", "--port", port)
    assert done.returncode == 1
    assert f"127.0.0.1:{port} is already in use" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs a loopback address of its own")
def test_with_the_default_port_taken_it_leads_and_serves_once_that_is_free(project, server):
    # An address made from the port of this run's Redis is no other run's, and no real console's.
    host = f"127.77.{server.port // 256}.{server.port % 256}"
    with socket.create_server((host, server_socket.DEFAULT_PORT)):
        coordinator = Coordinator(project, "--host", host)
        coordinator.logged("is in use, so this coordinator serves no HTTP")
        coordinator.logged("leads, and publishes")
        assert "#token=" not in coordinator.process.log, "the link would give the token to another program"
    assert coordinator.ask("/").status == 200


def test_it_listens_on_loopback_only_or_not_at_all(project):
    def addresses(coordinator):
        connections = psutil.Process(coordinator.process.pid).net_connections()
        return [each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN]

    silent = Coordinator(project, "--no-http")
    silent.logged("leads, and publishes")
    usual = Coordinator(project)
    usual.logged("the console is at")
    assert (addresses(silent), addresses(usual)) == ([], ["127.0.0.1"])
    assert "#token=" not in silent.process.log


def test_a_profile_that_cannot_be_read_hides_no_other(project, own_server):
    server = own_server()
    with Fleet(server.url) as app:
        for name in ("mail", "vision"):
            app.profile(name, budget=1)
            app.submit(name, "work")
        server.client.hset(app.backend.keys("mail").named("state"), "format", 999)
    summaries = Coordinator(project, url=server.url).json("/api/console/profiles")["profiles"]
    assert [(summary["name"], summary["condition"]) for summary in summaries] == [
        ("mail", "Unreadable"),
        ("vision", "No worker"),
    ]
