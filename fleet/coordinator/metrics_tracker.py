"""Turns one profile's measurements, second by second, into its published metrics."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from fleet.coordinator import published_metrics
from fleet.coordinator.scaling_tracker import ScalingTracker
from fleet.model.histogram import percentiles
from fleet.store.measuring import NO_HISTOGRAMS, Domain, Due, Histograms, Measurement
from fleet.store.published import Publication

_RATE_SECONDS = 10
_QUANTILES = (0.5, 0.95, 0.99)


class _Sample(NamedTuple):
    at: float
    arrived: int
    # Jobs that succeeded or failed. One that expired or was cancelled is no work done.
    completed: int
    failed: int
    expired: int
    histograms: Histograms


def _sample(at: float, totals: Mapping[str, int], histograms: Histograms) -> _Sample:
    arrived, completed = totals["submitted"] + totals["revived"], totals["succeeded"] + totals["failed"]
    return _Sample(at, arrived, completed, totals["failed"], totals["expired"], histograms)


def _increase(now: Mapping[int, int], before: Mapping[int, int]) -> dict[int, int]:
    return {index: count - before.get(index, 0) for index, count in now.items() if count > before.get(index, 0)}


class MetricsTracker:
    def __init__(self, published: Mapping[str, str]) -> None:
        """Takes over from what was last published, so that a change of leader does not show in the metrics."""
        self.histograms = NO_HISTOGRAMS
        self._samples: deque[_Sample] = deque()
        self.scaling = ScalingTracker(published)
        self._point_at = float(published.get("updated_at", 0))
        self._inherited = published
        self._durations = {
            name: float(published[name]) if published.get(name) else None
            for name in (*published_metrics.DURATIONS, *published_metrics.TIMED_AT)
        }
        self._durations_key = (-1, -1)

    def advance(self, measured: Measurement, steps: Mapping[str, Sequence[Due]] = {}) -> Publication:
        """`steps` are those that flows are about to queue, by domain."""
        metrics, self.histograms = measured.metrics, measured.histograms
        values: dict[str, Any] = {
            name: getattr(metrics, name) for name in (*published_metrics.SIZES, *published_metrics.TOTALS)
        }
        sample = _sample(measured.at, values, measured.histograms)
        if self._inherited and not self._samples:
            totals = {name: int(self._inherited.get(name, 0)) for name in published_metrics.TOTALS}
            self._samples.append(_sample(self._point_at, totals, measured.histograms))
        self._inherited = {}
        # Totals only fall when Redis has lost its data, and time when its clock was set back.
        if self._samples and (sample.arrived < self._samples[-1].arrived or sample.at < self._samples[-1].at):
            self._samples.clear()
            self._point_at = 0
        self._samples.append(sample)
        while self._samples[0].at < sample.at - published_metrics.RECENT_SECONDS:
            self._samples.popleft()
        since = next(each for each in self._samples if each.at >= sample.at - _RATE_SECONDS - 0.5)
        span = max(sample.at - since.at, 0.5)

        scale = self.scaling.advance(measured, steps)
        assert self.scaling.load

        values |= self._recent_durations()
        values |= {
            "updated_at": f"{measured.at:.3f}",
            "desired_workers": scale[""],
            "slots": sum(domain.slots for domain in measured.domains.values()),
            "due_soon": sum(domain.due_soon for domain in self.scaling.load.domains.values()),
            "slots_per_worker": self.scaling.load.slots_per_worker(measured.domains.get("", Domain())),
            "startup": self.scaling.startup.seconds,
            "startup_load": self.scaling.startup.load,
            "paused": int(metrics.paused),
            "held_by_results": int(metrics.held_by_results),
            "breaker": metrics.breaker or "none",
            "throttled_for": metrics.throttled_for,
            "oldest_waiting": measured.oldest_waiting,
            "oldest_running": measured.oldest_running,
            "arrival_rate": (sample.arrived - since.arrived) / span,
            "completion_rate": (sample.completed - since.completed) / span,
            "failure_rate": (sample.failed - since.failed) / span,
            "expiry_rate": (sample.expired - since.expired) / span,
            "timed_at": max(filter(None, (self._durations[name] for name in published_metrics.TIMED_AT)), default=None),
        }
        adaptive = metrics.adaptive
        values |= {
            "budget_min": adaptive and adaptive.min,
            "budget_max": adaptive and adaptive.max,
            "budget_reason": adaptive and adaptive.reason,
            "budget_changed_at": adaptive and adaptive.changed_at,
        }
        for name, use in metrics.quotas.items():
            values |= {published_metrics.quota_field(name, field): value for field, value in asdict(use).items()}
        for name in filter(None, scale):
            domain = measured.domains.get(name, Domain())
            own = zip(
                published_metrics.DOMAIN_FIELDS,
                (domain.running + domain.extra_weight, domain.queued, domain.workers, scale[name]),
                strict=True,
            )
            values |= {published_metrics.domain_field(name, field): value for field, value in own}
        return Publication(
            metrics.name, {name: _text(value) for name, value in values.items()}, scale, self._history_point(values)
        )

    def _history_point(self, values: Mapping[str, object]) -> str:
        at = self._samples[-1].at
        if at // published_metrics.POINT_SECONDS == self._point_at // published_metrics.POINT_SECONDS:
            return ""
        self._point_at = at
        # A chart must show a gap, and not the last known wait, for a time in which no job started.
        if at - (self._durations["queue_timed_at"] or 0) > published_metrics.RECENT_SECONDS:
            values = {**values, "queue_p50": None, "queue_p95": None}
        point = (
            float(_text(values[name])) if values[name] is not None else None
            for name in published_metrics.HISTORY_FIELDS[1:]
        )
        return json.dumps([round(at), *point], separators=(",", ":"))

    def _recent_durations(self) -> dict[str, float | None]:
        """The durations of the last minute. If nothing ran in it, the last known ones, or else those of all time."""
        now, then = self.histograms, self._samples[0].histograms
        if self._durations_key != (now.samples, then.samples):
            self._durations_key = now.samples, then.samples
            waits, calls, call_us = (
                _increase(now.waits, then.waits),
                _increase(now.calls, then.calls),
                now.call_us - then.call_us,
            )
            if waits or self._durations["queue_p50"] is None:
                self._durations.update(
                    zip(published_metrics.DURATIONS[:3], percentiles(waits or now.waits, _QUANTILES), strict=True)
                )
                self._durations["queue_timed_at"] = now.waits_stamp / 1e6 or None
            if not calls and self._durations["call_p50"] is None:
                calls, call_us = now.calls, now.call_us
            if calls:
                found = (*percentiles(calls, _QUANTILES), call_us / sum(calls.values()) / 1e6)
                self._durations.update(zip(published_metrics.DURATIONS[3:], found, strict=True))
                self._durations["call_timed_at"] = now.calls_stamp / 1e6 or None
        return self._durations


def _text(value: object) -> str:
    return "" if value is None else f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
