"""Profiles and jobs, as the JSON that the console's page draws."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from fleet.admin.findings import Finding, Severity, findings, sentences
from fleet.api.app import Fleet
from fleet.console.common import run_plan
from fleet.coordinator import published_metrics
from fleet.coordinator.published_metrics import PublishedMetrics
from fleet.errors import FleetError, UnknownProfile
from fleet.model.records import JobInfo, ProfileMetrics
from fleet.store import profiles
from fleet.util.text import PREVIEW_LENGTH, preview, printable

_LIVE = ("name", "budget", "in_flight", "queued", "delayed", "dead", "workers", "paused", "max_queue", "overrides")
_COUNTS = ("running_jobs", "succeeded", "failed", "shed")
_PUBLISHED = ("arrival_rate", "completion_rate", "queue_p50", "queue_p95", "call_p50", "oldest_waiting")
_ARGUMENTS_SHOWN = 50
# The names of colours in base.css. A note leaves the badge as it is.
_TONES = {Severity.PROBLEM: "bad", Severity.WARNING: "warn", Severity.LIMIT: "full"}
# A reading is reused for this many times as long as it took, which bounds the load from any number of pages.
_REUSE_FACTOR = 4
_MAX_REUSE_SECONDS = 3.0


class Overview:
    """A summary of every profile. Each costs a script call, so pages that ask at the same time share one reading."""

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
        found = await asyncio.gather(*(self._read_one(name, published.get(name)) for name in names))
        ended = time.monotonic()
        # A reading that was invalidated meanwhile must not set the expiry of the next one, which may have failed.
        if self._reading is asyncio.current_task():
            self._good_until = ended + min(_REUSE_FACTOR * (ended - started), _MAX_REUSE_SECONDS)
        return [summary for summary in found if summary]

    async def _read_one(self, name: str, published: PublishedMetrics | None) -> dict[str, Any] | None:
        try:
            live = await run_plan(self._app, profiles.snapshot(self._app.backend.keys(name)))
        except UnknownProfile:
            return None
        except FleetError as error:
            return _unreadable_summary(name, error)
        return _profile_summary(live, published)


def _profile_summary(live: ProfileMetrics, published: PublishedMetrics | None) -> dict[str, Any]:
    """Sizes and settings are read live, so that an action shows at once and no leader is needed for them."""
    found = findings(live)
    label, tone = _badge(live, found)
    summary = {name: getattr(live, name) for name in (*_LIVE, *_COUNTS)}
    summary |= {"condition": label, "tone": tone, "remarks": sentences(found) or "Nothing holds it back."}
    summary |= {"attention": bool(found), "age": published and published.age, "published": None}
    if published and not published.stale:
        summary["published"] = {name: published.values.get(name) for name in _PUBLISHED} | {
            "desired_workers": published.desired_in_all_domains
        }
    return summary


def _unreadable_summary(name: str, error: Exception) -> dict[str, Any]:
    status = {"condition": "Unreadable", "tone": "bad", "remarks": str(error), "attention": True}
    return {"name": name, "unreadable": True, **status}


def _badge(p: ProfileMetrics, found: Sequence[Finding]) -> tuple[str, str]:
    if found and (tone := _TONES.get(found[0].severity)):
        return found[0].label[0].upper() + found[0].label[1:], tone
    if p.in_flight or p.queued or p.waiters:
        return "Running", "good"
    return "Waiting" if p.delayed or p.items else "Idle", "idle"


def job_row(info: JobInfo, now: float) -> dict[str, Any]:
    """`now` is Redis's, so that the browser's clock does not count."""
    since = info.finished_at or (info.started_at if info.state == "running" else None) or info.submitted_at
    return {
        "id": info.id,
        "task": printable(info.task),
        "state": info.state,
        "attempts": info.attempts,
        "worker": info.worker,
        "age": max(0, now - since.timestamp()),
        "progress": info.progress and info.progress._asdict(),
        "error": info.error and {"type": printable(info.error.type), "message": printable(info.error.message[:300])},
    }


def job_details(info: JobInfo, contents: Mapping[str, Any]) -> dict[str, Any]:
    arguments = [("", value) for value in contents.get("args", ())]
    arguments += [(f"{name}=", value) for name, value in contents.get("kwargs", {}).items()]
    shown = [printable(name[:PREVIEW_LENGTH]) + preview(value) for name, value in arguments[:_ARGUMENTS_SHOWN]]
    if (more := len(arguments) - len(shown)) > 0:
        shown.append(f"… and {more:,} more")
    return {
        "id": info.id,
        "state": info.state,
        "submitted_at": info.submitted_at.isoformat(),
        "queue_duration": info.queue_duration,
        "call_duration": info.call_duration,
        "worker": info.worker,
        "arguments": shown if "args" in contents else None,
        "result": preview(contents["result"]) if "result" in contents else None,
        "unreadable": contents.get("unreadable"),
        "error": info.error and {name: _lines(text) for name, text in asdict(info.error).items()},
    }


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.rstrip().split("\n")))
