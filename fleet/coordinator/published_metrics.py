"""Reads the metrics that the coordinator has published. docs/reference/metrics.md explains each field."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet.errors import StaleMetrics
from fleet.store import profiles, published
from fleet.transport.plans import Plan

# Longer than a change of leader takes, so that readers do not notice one.
STALE_SECONDS = 10.0
# The durations cover this long. Those whose newest sample is older are only the last that were known.
RECENT_SECONDS = 60
POINT_SECONDS = 5
POINTS_KEPT = 3600 // POINT_SECONDS

SIZES = (
    *("budget", "in_flight", "queued", "delayed", "dead", "workers", "unknown", "holders", "items", "stuck_keys"),
    *("running_jobs", "oversized", "capped_keys", "rate_limited_keys", "throttled_keys"),
    *("flows", "pending", "outbox"),
)
TOTALS = (
    *("submitted", "succeeded", "failed", "retried", "timed_out", "expired", "cancelled"),
    *("shed", "rejected", "revived", "leases_lost", "results_dropped", "throttled"),
)
DURATIONS = ("queue_p50", "queue_p95", "queue_p99", "call_p50", "call_p95", "call_p99", "call_mean")
# When the newest sample behind the `queue_` and the `call_` durations was taken.
TIMED_AT = ("queue_timed_at", "call_timed_at")
DOMAIN_FIELDS = ("in_flight", "queued", "workers", "desired_workers")
# A point is a list of these, so a new one goes at the end.
HISTORY_FIELDS = (
    *("at", "in_flight", "budget", "queued", "arrival_rate", "completion_rate"),
    *("queue_p50", "queue_p95", "oldest_waiting", "workers", "desired_workers"),
    *("expiry_rate", "failure_rate"),
)

Value = int | float | str | None


class PublishedMetrics(NamedTuple):
    """One profile's metrics. A duration is None until there has been something to time."""

    values: dict[str, Value]
    # The values of DOMAIN_FIELDS, for each domain but the default one.
    domains: dict[str, dict[str, int]]
    age: float

    @property
    def stale(self) -> bool:
        return self.age > STALE_SECONDS

    @property
    def desired_in_all_domains(self) -> int:
        return sum(map(self.desired_workers, ("", *self.domains)))

    def recent_duration(self, name: str) -> float | None:
        """One of DURATIONS, or None if it is only the last that was known."""
        timed_at, value = self.values.get(f"{name.partition('_')[0]}_timed_at"), self.values.get(name)
        if timed_at is None or value is None:
            return None
        return float(value) if float(self.values["updated_at"] or 0) - float(timed_at) <= RECENT_SECONDS else None

    def desired_workers(self, domain: str | None = None) -> int:
        if domain:
            return self.domains.get(domain, {}).get("desired_workers", 0)
        return int(self.values["desired_workers"] or 0)


def domain_field(domain: str, name: str) -> str:
    return f"domain:{domain}:{name}"


def quota_field(quota: str, name: str) -> str:
    return f"quota:{quota}:{name}"


def _parse(fields: Mapping[str, str], now: float) -> PublishedMetrics:
    parsed = PublishedMetrics({}, {}, now - float(fields.get("updated_at", 0)))
    for name, text in fields.items():
        if name.startswith("domain:"):
            _, domain, field = name.split(":")
            parsed.domains.setdefault(domain, {})[field] = int(text)
        else:
            is_text = name in ("breaker", "budget_reason")
            parsed.values[name] = (text if is_text else int(text) if text.isdigit() else float(text)) if text else None
    return parsed


def desired_by_domain(fields: Mapping[str, str]) -> dict[str, int]:
    parsed = _parse(fields, 0)
    return {name: parsed.desired_workers(name) for name in ("", *parsed.domains)} if fields else {}


def read(namespace: str, names: Sequence[str] | None = None) -> Plan[dict[str, PublishedMetrics]]:
    """The metrics of these profiles, or of all, however old. Profiles with nothing published are left out."""
    now, found = yield from published.read(
        namespace, (yield from profiles.names(namespace)) if names is None else names
    )
    return {name: _parse(fields, now) for name, fields in found.items()}


def fresh(found: Mapping[str, PublishedMetrics], profile: str) -> PublishedMetrics:
    """Old or missing metrics are an error. Read as zeros, they would scale a busy fleet to nothing."""
    if profile not in found:
        raise StaleMetrics(f"no metrics are published for profile {profile!r}; is `fleet coordinator` running?")
    if found[profile].stale:
        age = found[profile].age
        raise StaleMetrics(f"the metrics of profile {profile!r} are {age:.0f}s old; is `fleet coordinator` running?")
    return found[profile]


def read_history(namespace: str, profile: str) -> Plan[list[dict[str, float | None]]]:
    """A point every few seconds for up to an hour, oldest first, with the fields in HISTORY_FIELDS.

    A field that was not published yet when a point was written is None.
    """
    points = [json.loads(line) for line in (yield from published.history(namespace, profile))]
    return [
        dict.fromkeys(HISTORY_FIELDS) | dict(zip(HISTORY_FIELDS, point, strict=False))
        for point in points
        if point[0] >= points[-1][0] - POINTS_KEPT * POINT_SECONDS
    ]
