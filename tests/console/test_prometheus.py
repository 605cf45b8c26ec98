"""What a scrape of /metrics holds."""

import asyncio
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse
from starlette.requests import Request

from fleet import Adaptive, Breaker, Quota
from fleet.cli.main import main as cli
from fleet.console import prometheus
from fleet.console.metrics_routes import MetricsRoutes
from fleet.coordinator.metrics_tracker import MetricsTracker
from fleet.store import measuring

PAGE = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text()
ODD_NAME = 'the "é" \\ report'


def publish(app, server, name, **fields):
    """The metrics are dated ahead, so that they stay fresh however slowly the test runs."""
    measured = app.backend.run(measuring.measure(app.backend.keys(name)))
    times = dict.fromkeys(("updated_at", "queue_timed_at", "call_timed_at"), measured.at + 3600)
    published = {**MetricsTracker({}).advance(measured).fields, **times, **fields}
    server.client.hset(f"{{fleet}}:metrics:{name}", mapping=published)


def scrape(app, accept="text/plain"):
    [route] = [each for each in MetricsRoutes(app, None).routes if each.path == "/metrics"]
    request = Request({"type": "http", "headers": [(b"accept", accept.encode())]})
    return asyncio.run(route.endpoint(request)).body.decode()


def samples(app):
    found = [sample for family in parse(scrape(app)) for sample in family.samples]
    return {(each.name, *(each.labels[name] for name in sorted(each.labels))): each.value for each in found}


@pytest.fixture
def everything(app, server):
    """A profile that has a series in every family."""
    main = app.profile("main", budget=Adaptive(min=1, max=4), breaker=Breaker(), quotas={"tokens": Quota(90, per=60)})
    invert = main.task(lambda number: 1 / number, name="invert")
    invert.submit_many([(1,), (2,), (0,)])
    app.drain()
    invert.options(domain="gpu").submit(1)
    app.schedules.put(ODD_NAME, invert, args=(1,), every=3600)
    publish(app, server, "main", startup=2, budget_reason="start", budget_changed_at=1)


def test_the_manual_names_every_family(app, everything):
    section = PAGE.partition("\n## Names")[2].partition("\n## ")[0]
    tables = "\n".join(line.split("|")[1] for line in section.splitlines() if line[:3] == "| `")
    served = set(re.findall(r"^# TYPE fleet_(\w+)", scrape(app), re.M))
    assert served == set(re.findall(r"`(\w+)`", tables))
    assert served >= {name for name, _ in prometheus._GAUGES.values()}
    assert len(list(parse_openmetrics(scrape(app, "application/openmetrics-text;version=1.0.0")))) == len(served)


@pytest.mark.extra
def test_promtool_accepts_a_scrape_and_the_manuals_alerts(app, everything, tmp_path):
    assert shutil.which("promtool"), "this test needs promtool; scripts/test --all installs it"
    (tmp_path / "rules.yml").write_text(re.search(r"```yaml\n(groups:.*?)```", PAGE, re.S)[1])
    for what, text in ((["metrics"], scrape(app)), (["rules", tmp_path / "rules.yml"], "")):
        done = subprocess.run(["promtool", "check", *what], input=text, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr


def test_tasks_and_schedules_have_series(app, everything):
    found = samples(app)
    ended = [found["fleet_task_jobs_total", "main", state, "invert"] for state in ("succeeded", "failed", "expired")]
    assert (ended, found["fleet_task_call_duration_seconds_count", "main", "invert"]) == ([2, 1, 0], 3)
    assert found["fleet_schedules", "main"] == 1
    assert found["fleet_schedule_last_success_timestamp_seconds", "main", ODD_NAME, "put"] == 0
    next_tick = app.schedules.get(ODD_NAME).next_tick.timestamp()
    assert found["fleet_schedule_next_tick_timestamp_seconds", "main", ODD_NAME, "put"] == next_tick


def test_old_durations_are_left_out(app, server, everything):
    publish(app, server, "main", call_timed_at=1)
    names = {name for name, *_ in samples(app)}
    assert names >= {"fleet_queue_duration_seconds", "fleet_last_timed_timestamp_seconds"}
    assert not names & {"fleet_call_duration_seconds", "fleet_call_duration_mean_seconds"}


def test_a_profile_whose_tasks_cannot_be_read_does_not_fail_the_scrape(app, server, everything):
    server.client.sadd("fleet:profiles", "gone")
    server.client.copy("{fleet}:metrics:main", "{fleet}:metrics:gone")
    found = samples(app)
    assert (found["fleet_queued_jobs", "gone"], found["fleet_schedules", "main"]) == (1, 1)
    assert ("fleet_schedules", "gone") not in found


def test_a_count_that_may_be_among_those_of_other_tasks_has_no_series(app, server, everything):
    server.client.hset("fleet:{main}:task_totals", mapping={f"old{number} failed": 1 for number in range(998)})
    server.client.hset("fleet:{main}:timings", "n:*", 5)
    server.client.hset("fleet:{main}:timings", "n:late", 1)
    app.submit("main", "late", (1,)).cancel()
    found = samples(app)
    ended = {state: found.get(("fleet_task_jobs_total", "main", state, "late")) for state in ("expired", "cancelled")}
    assert (ended, found["fleet_task_jobs_total", "main", "cancelled", "*"]) == ({"expired": 0, "cancelled": None}, 1)
    assert found["fleet_task_jobs_total", "main", "cancelled", "invert"] == 0
    timed = {labels[1] for name, *labels in found if name == "fleet_task_call_duration_seconds_count"}
    assert timed == {"*", "invert", "late"}

    listed = CliRunner().invoke(cli, ["tasks", "list", "--url", server.url]).stdout.splitlines()
    assert [line.split()[1:7] for line in listed[1:5]] == [
        ["*", "0", "0", "0", "1", "5"],
        ["invert", "2", "1", "0", "0", "3"],
        ["late", "0", "0", "0", "-", "1"],
        ["old0", "0", "1", "0", "0", "-"],
    ]
