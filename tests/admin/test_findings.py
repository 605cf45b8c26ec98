"""Every interface gives the same answer to what holds a profile back."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from fleet import ProfileMetrics
from fleet.admin.findings import Kind, findings
from fleet.cli.main import main
from fleet.console.page_summaries import Overview
from fleet.model.metrics import QuotaUse
from fleet.store import profiles

BUSY = {"queued": 7, "in_flight": 2}
FACTS = "wait for a window|unfinished flow|^\\d+ pending step|^quota \\w+:|^own limits"
TROUBLE = "on worker w, a child could not start: no GPU"

# The metrics of a profile that has a budget of 2 and one worker, and then the severity and label of each finding.
CASES = [
    ({}, []),
    ({"in_flight": 2, "delayed": 1, "items": 1, "breaker": "closed"}, ["note: at budget"]),
    ({"paused": True}, ["warning: paused"]),
    ({"breaker": "open"}, ["problem: breaker open"]),
    ({"breaker": "half-open"}, ["warning: breaker half-open"]),
    ({"breaker": "trying", "queued": 7, "in_flight": 1}, ["warning: breaker half-open"]),
    ({"held_by_results": True, "queued": 7}, ["problem: unread results"]),
    ({"queued": 7, "unserved": (None, "eu")}, ["problem: no worker", "problem: no worker in domain eu"]),
    ({"workers": 0, "delayed": 1}, ["warning: no worker"]),
    ({"workers": 0, "items": 3}, ["warning: no worker"]),
    ({"loading": "worker w is loading: 0 of 1 children are ready", "queued": 7}, ["warning: loading"]),
    ({"child_trouble": TROUBLE}, ["warning: child not ready"]),
    ({"child_trouble": TROUBLE, "queued": 7}, ["problem: child not ready"]),
    ({"max_queue": 7, **BUSY}, ["problem: queue full", "limit: budget full"]),
    ({"stuck_keys": 2, "stuck": ("acme",), "delayed": 2}, ["problem: stuck keys"]),
    ({"unknown": 7, **BUSY}, ["problem: unknown task", "note: at budget"]),
    ({"queued": 7}, ["warning: not starting"]),
    ({"queued": 7, "rate": 5, "in_flight": 1, "holders": 1}, ["warning: not starting"]),
    (BUSY, ["limit: budget full"]),
    ({"waiters": 1, "in_flight": 2, "holders": 2}, ["limit: budget full"]),
    ({"queued": 7, "rate": 5, "rate_limited": True}, ["limit: rate limited"]),
    ({"waiters": 1, "rate": 5, "rate_limited": True}, ["limit: rate limited"]),
    ({"in_flight": 1, "rate": 5, "rate_limited": True}, []),
    ({"queued": 7, "in_flight": 1, "key_budget": 1, "capped_keys": 1}, ["limit: key budget"]),
    ({"key_budget": 1, "capped_keys": 2, **BUSY}, ["limit: budget full", "limit: key budget"]),
    ({"queued": 198, "in_flight": 1}, ["limit: workers busy"]),
    ({"queued": 198, "in_flight": 1, "rate": 5}, ["limit: workers busy"]),
    ({"flows": 2, "outbox": 1, "outbox_age": 0.2, "outbox_receiver": "db"}, []),
    ({"flows": 2, "outbox": 1, "outbox_age": 60, "outbox_receiver": "db"}, ["problem: flows stalled"]),
    ({"workers": 0, "pending": 3}, ["problem: no worker"]),
    ({"max_queue": 7, "pending": 3, **BUSY}, ["problem: queue full", "limit: budget full"]),
    ({"throttled_for": 11.2, **BUSY}, ["warning: throttled"]),
    (
        {"queued": 1, "oversized": 1, "first_oversized": "job main:a weighs 8, and the budget is 2"},
        ["problem: too large"],
    ),
    ({"queued": 7, "in_flight": 1, "waiting_weight": 2}, ["limit: heavy job waits"]),
    ({"queued": 7, "quotas": {"tokens": QuotaUse(900, 60, 850)}, "limiting_quota": "tokens"}, ["limit: quota reached"]),
    ({"queued": 7, "key_rate": 5, "rate_limited_keys": 2}, ["limit: key rate"]),
    ({"queued": 7, "keys_with_limits": 1, "capped_keys": 1}, ["limit: key budget"]),
    ({"queued": 7, "throttled_keys": 2}, ["warning: keys throttled"]),
    ({"workers": 0, "items": 3, "due_windows": 1}, ["problem: no worker"]),
    ({"workers_stopped": True, "due_schedule": "report"}, ["problem: no worker"]),
    ({"workers": 0, "queued": 1, "oversized": 1}, ["problem: no worker"]),
    ({"delayed": 3, "due_jobs": 3, "overdue_for": 11}, ["problem: overdue"]),
    ({"due_schedule": "report", "due_schedule_for": 11}, ["warning: schedule late"]),
    ({"queued": 7, "idle_domains": (None,), "oldest_waiting": 60}, ["problem: not starting"]),
    ({"items": 3, "in_flight": 1, "busy_window_keys": 1}, ["limit: windows busy"]),
    ({"waiters": 1}, ["limit: slot() callers wait"]),
    ({"held_by_results": True, "waiters": 1, **BUSY}, ["problem: unread results", "limit: budget full"]),
    ({"dead": 3}, ["note: 3 dead letters"]),
    ({"paused": True, "unserved": (None,), **BUSY}, ["warning: paused", "problem: no worker"]),
    (
        {"dead": 1, "breaker": "half-open", "queued": 7, "unserved": (None,)},
        ["problem: no worker", "warning: breaker half-open", "note: 1 dead letter"],
    ),
]


def metrics(fields):
    return ProfileMetrics(**{"name": "main", "budget": 2, "max_queue": None, "lease": 30, "workers": 1} | fields)


@pytest.mark.parametrize(("fields", "expected"), CASES)
def test_all_interfaces_agree(app, server, monkeypatch, fields, expected):
    found = findings(metrics(fields))
    assert [f"{each.severity}: {each.label}" for each in found] == expected
    briefs, sentences = [each.brief for each in found], [each.sentence for each in found]

    def snapshot(keys):
        yield from ()
        return metrics(fields)

    def fleet(*arguments):
        return CliRunner().invoke(main, [*arguments, "--url", server.url], env={"COLUMNS": "300"})

    def notes_in(text):
        return [note for note in text.strip().split("; ") if note and not re.search(FACTS, note)]

    app.profile("main", budget=2).submit("job")
    monkeypatch.setattr(profiles, "snapshot", snapshot)

    header, row = fleet("status").stdout.splitlines()
    assert notes_in(row[header.index("NOTES") :]) == briefs

    top = re.search(r"^NOTES\nmain (.*)", fleet("top", "--once").stdout, re.M)
    assert notes_in(top[1] if top else "") == briefs

    assert app.narrate().partition(". ")[2] == " ".join(sentences)
    assert fleet("status", "--explain").stdout == f"{app.narrate()}\n"

    doctor = fleet("doctor", "--json")
    rows = [row for row in json.loads(doctor.stdout) if row["subject"] == "profile main"]
    levels = [each.severity if each.severity in ("problem", "warning") else "ok" for each in found]
    said = [(row["level"], row["text"]) for row in rows if row["text"] != "served by 1 worker"]
    assert said == list(zip(levels, sentences, strict=True))
    assert "workers" in [row["check"] for row in rows]
    assert doctor.exit_code == ("problem" in levels)

    [shown] = asyncio.run(Overview(app).read())
    assert ([each["sentence"] for each in shown["findings"]], bool(shown["severity"])) == (sentences, bool(found))
    if found and found[0].severity != "note":
        tone = {"problem": "bad", "warning": "warn", "limit": "full"}[found[0].severity]
        assert (shown["condition"].lower(), shown["tone"]) == (found[0].label, tone)
    else:
        assert shown["tone"] in ("good", "idle")


def test_every_kind_has_a_case_and_is_documented():
    found = [each for fields, _ in CASES for each in findings(metrics(fields))]
    assert {each.kind for each in found} == set(Kind)
    page = (Path(__file__).parents[2] / "docs/operating/monitoring.md").read_text()
    assert {each.kind for each in found if f"| `{each.label}` | {each.severity}" in page} == set(Kind)
