"""Profiles, as the JSON that the console's page draws."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from fleet.admin.findings import Finding, Severity, findings, worst_first
from fleet.api.app import Fleet
from fleet.console.common import run_plan
from fleet.coordinator import published_metrics
from fleet.coordinator.published_metrics import PublishedMetrics
from fleet.errors import FleetError, UnknownProfile
from fleet.model.metrics import ProfileMetrics
from fleet.store import profiles

_IN_SUMMARY = ("name", "budget", "in_flight", "queued", "delayed", "dead", "workers", "paused")
_PUBLISHED = ("arrival_rate", "completion_rate", "expiry_rate", "oldest_waiting")
# The names of colours in base.css.
_TONES = {Severity.PROBLEM: "bad", Severity.WARNING: "warn", Severity.LIMIT: "full", Severity.NOTE: "idle"}
# A reading is reused for this many times as long as it took, which bounds the load from any number of pages.
_REUSE_FACTOR = 4
_MAX_REUSE_SECONDS = 3.0


class Overview:
    """A summary of every profile, worst first. Each costs a script call, so pages that ask together share a reading."""

    def __init__(self, app: Fleet) -> None:
        self._app = app
        self._reading: asyncio.Task[list[dict[str, Any]]] | None = None
        self._good_until = math.inf

    async def read(self) -> list[dict[str, Any]]:
        if self._reading is None or (self._reading.done() and time.monotonic() >= self._good_until):
            self._reading = asyncio.create_task(self._read())
        return await asyncio.shield(self._reading)

    def invalidate(self) -> None:
        """Call it after an action, so that the next reading shows the effect."""
        self._reading = None

    async def _read(self) -> list[dict[str, Any]]:
        started, self._good_until = time.monotonic(), 0
        names = await run_plan(self._app, profiles.names(self._app.namespace))
        published = await run_plan(self._app, published_metrics.read(self._app.namespace, names))
        found = await asyncio.gather(*(self._read_one(name) for name in names))
        ended = time.monotonic()
        # A reading that was invalidated meanwhile must not set the expiry of the next one, which may have failed.
        if self._reading is asyncio.current_task():
            self._good_until = ended + min(_REUSE_FACTOR * (ended - started), _MAX_REUSE_SECONDS)
        by_name = dict(zip(names, found, strict=True))
        unreadable = [_unreadable_summary(name, each) for name, each in by_name.items() if isinstance(each, FleetError)]
        readable = sorted((each for each in found if isinstance(each, ProfileMetrics)), key=worst_first)
        return unreadable + [_summary(live, published.get(live.name)) for live in readable]

    async def _read_one(self, name: str) -> ProfileMetrics | FleetError | None:
        try:
            return await run_plan(self._app, profiles.snapshot(self._app.backend.keys(name)))
        except UnknownProfile:
            return None
        except FleetError as error:
            return error


async def profile_details(app: Fleet, name: str) -> dict[str, Any]:
    """Its summary, and all its other sizes and settings."""
    live = await run_plan(app, profiles.snapshot(app.backend.keys(name)))
    published = await run_plan(app, published_metrics.read(app.namespace, [name]))
    return asdict(live) | _summary(live, published.get(name))


def _summary(live: ProfileMetrics, published: PublishedMetrics | None) -> dict[str, Any]:
    """Sizes and settings are read live, so that an action shows at once and no leader is needed for them."""
    found = findings(live)
    label, tone = _badge(live, found)
    return {name: getattr(live, name) for name in _IN_SUMMARY} | {
        "condition": label,
        "tone": tone,
        "severity": min((each.severity for each in found), key=lambda severity: severity.rank, default=None),
        "findings": [{"kind": each.kind, "tone": _TONES[each.severity], "sentence": each.sentence} for each in found],
        "age": published and published.age,
        "published": _published(published) if published and not published.stale else None,
    }


def _published(published: PublishedMetrics) -> dict[str, Any]:
    """Percentiles come from the latest jobs, however long ago those ran. An old one is given apart, with its age."""
    values, p95, old_p95 = published.values, published.recent_duration("queue_p95"), None
    if p95 is None and values.get("queue_p95") is not None and (timed_at := values.get("queue_timed_at")):
        now = float(values["updated_at"] or 0) + published.age
        old_p95 = {"seconds": values["queue_p95"], "ago": now - float(timed_at)}
    return {name: values.get(name) for name in _PUBLISHED} | {
        "desired_workers": published.desired_in_all_domains,
        "queue_p95": p95,
        "old_queue_p95": old_p95,
        "call_p50": published.recent_duration("call_p50"),
    }


def _unreadable_summary(name: str, error: Exception) -> dict[str, Any]:
    finding = {"kind": "unreadable", "tone": "bad", "sentence": str(error)}
    status = {"condition": "Unreadable", "tone": "bad", "severity": Severity.PROBLEM, "findings": [finding]}
    return {"name": name, "unreadable": True, **status}


def _badge(p: ProfileMetrics, found: Sequence[Finding]) -> tuple[str, str]:
    if found and found[0].severity is not Severity.NOTE:
        return found[0].label[0].upper() + found[0].label[1:], _TONES[found[0].severity]
    if p.in_flight:
        return "Running", "good"
    return "Waiting" if p.queued or p.waiters or p.delayed or p.items or p.pending or p.flows else "Idle", "idle"
