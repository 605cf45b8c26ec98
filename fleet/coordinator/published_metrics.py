"""The published figures, as their readers get them. docs/autoscaling.md explains each."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleet.errors import StaleMetrics
from fleet.store import profiles, published
from fleet.transport.plans import Plan

# Longer than a change of leader takes, so that readers do not notice one.
STALE_SECONDS = 10.0
POINT_SECONDS = 5
POINTS_KEPT = 3600 // POINT_SECONDS

SIZES = ("budget", "in_flight", "queued", "delayed", "dead", "workers", "unknown", "holders", "items", "stuck_keys")
TOTALS = (
    *("submitted", "succeeded", "failed", "retried", "timed_out", "expired", "cancelled"),
    *("shed", "rejected", "revived", "leases_lost", "results_dropped"),
)
DURATIONS = ("queue_p50", "queue_p95", "queue_p99", "call_p50", "call_p95", "call_p99", "call_mean")
OF_DOMAIN = ("in_flight", "queued", "workers", "desired_workers")
HISTORY = (
    *("at", "in_flight", "budget", "queued", "arrival_rate", "completion_rate"),
    *("queue_p50", "queue_p95", "oldest_waiting", "workers", "desired_workers"),
)

Value = int | float | str | None


class Figures(NamedTuple):
    """One profile's. A duration is None until there has been something to time."""

    values: dict[str, Value]
    # The figures in OF_DOMAIN, for each domain but the default one.
    domains: dict[str, dict[str, int]]
    age: float

    @property
    def stale(self) -> bool:
        return self.age > STALE_SECONDS

    @property
    def desired_in_all_domains(self) -> int:
        return sum(map(self.desired_workers, ("", *self.domains)))

    def desired_workers(self, domain: str | None = None) -> int:
        if domain:
            return self.domains.get(domain, {}).get("desired_workers", 0)
        return int(self.values["desired_workers"] or 0)


def domain_field(domain: str, name: str) -> str:
    return f"domain:{domain}:{name}"


def _parse(fields: Mapping[str, str], now: float) -> Figures:
    parsed = Figures({}, {}, now - float(fields.get("updated_at", 0)))
    for name, text in fields.items():
        if name.startswith("domain:"):
            _, domain, field = name.split(":")
            parsed.domains.setdefault(domain, {})[field] = int(text)
        else:
            parsed.values[name] = (
                text if name == "breaker" else int(text) if text.isdigit() else float(text) if text else None
            )
    return parsed


def desired_by_domain(fields: Mapping[str, str]) -> dict[str, int]:
    parsed = _parse(fields, 0)
    return {name: parsed.desired_workers(name) for name in ("", *parsed.domains)} if fields else {}


def read(namespace: str, names: Sequence[str] | None = None) -> Plan[dict[str, Figures]]:
    """Of these profiles or of all, however old. Those with nothing published are left out."""
    now, found = yield from published.read(
        namespace, (yield from profiles.names(namespace)) if names is None else names
    )
    return {name: _parse(fields, now) for name, fields in found.items()}


def fresh(found: Mapping[str, Figures], profile: str) -> Figures:
    """Old or missing figures are an error. Read as zeros, they would scale a busy fleet to nothing."""
    if profile not in found:
        raise StaleMetrics(f"no figures are published for profile {profile!r}; is `fleet coordinator` running?")
    if found[profile].stale:
        age = found[profile].age
        raise StaleMetrics(f"the figures of profile {profile!r} are {age:.0f}s old; is `fleet coordinator` running?")
    return found[profile]


def history(namespace: str, profile: str) -> Plan[list[dict[str, float | None]]]:
    """A point every few seconds for up to an hour, oldest first, with the fields in HISTORY."""
    points = [
        dict(zip(HISTORY, json.loads(line), strict=False))
        for line in (yield from published.history(namespace, profile))
    ]
    return [point for point in points if point["at"] >= points[-1]["at"] - POINTS_KEPT * POINT_SECONDS]
