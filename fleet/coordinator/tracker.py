"""Turns one profile's measurements, second by second, into its published figures."""

import json
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from fleet.coordinator import figures, scaling
from fleet.coordinator.scaling import Load, Trend
from fleet.histogram import percentiles
from fleet.store.measuring import NO_HISTOGRAMS, Domain, Histograms, Measurement
from fleet.store.published import Publication

_RATE_SECONDS = 10
_RECENT_SECONDS = 60


class _Mark(NamedTuple):
    at: float
    arrived: int
    completed: int
    histograms: Histograms


def _less(now: Mapping[int, int], before: Mapping[int, int]) -> dict[int, int]:
    return {index: count - before.get(index, 0) for index, count in now.items() if count > before.get(index, 0)}


class Tracker:
    def __init__(self, published: Mapping[str, str]) -> None:
        """Takes over from what was last published, so that a new leader does not scale down at once."""
        self.histograms = NO_HISTOGRAMS
        self._marks: deque[_Mark] = deque()
        self._trends = {name: Trend(desired) for name, desired in figures.desired_by_domain(published).items()}
        self._point_at = float(published.get("updated_at", 0))
        self._durations: tuple[tuple[int, int], dict[str, float | None]] = ((-1, -1), {})

    def advance(self, measured: Measurement) -> Publication:
        metrics, self.histograms = measured.metrics, measured.histograms
        completed = metrics.succeeded + metrics.failed + metrics.expired + metrics.cancelled
        mark = _Mark(measured.at, metrics.submitted + metrics.revived, completed, measured.histograms)
        # Totals only fall when Redis has lost its data, and time when its clock was set back.
        if self._marks and (mark.arrived < self._marks[-1].arrived or mark.at < self._marks[-1].at):
            self._marks.clear()
            self._point_at = 0
        self._marks.append(mark)
        while self._marks[0].at < mark.at - _RECENT_SECONDS:
            self._marks.popleft()
        oldest, durations = self._marks[0], self._recent_durations()
        since = next(each for each in self._marks if each.at >= mark.at - _RATE_SECONDS - 0.5)
        span = max(mark.at - since.at, 0.5)

        load = Load(
            metrics,
            measured.scaling,
            measured.domains,
            measured.at,
            measured.last_slots,
            arrival_rate=(mark.arrived - oldest.arrived) / _RECENT_SECONDS,
            duration=durations["call_mean"],
            oldest_waiting=measured.oldest_waiting,
        )
        self._trends = scaling.desired_workers(load, self._trends)
        scale = {name: trend.desired for name, trend in self._trends.items()}
        # A domain's list is emptied once, and then the domain is forgotten.
        self._trends = {name: trend for name, trend in self._trends.items() if trend.desired}

        values: dict[str, object] = {name: getattr(metrics, name) for name in (*figures.SIZES, *figures.TOTALS)}
        values |= durations
        values |= {
            "updated_at": f"{measured.at:.3f}",
            "desired_workers": scale[""],
            "slots": sum(domain.slots for domain in measured.domains.values()),
            "due_soon": sum(domain.due_soon for domain in measured.domains.values()),
            "paused": int(metrics.paused),
            "breaker": metrics.breaker or "none",
            "oldest_waiting": measured.oldest_waiting,
            "oldest_running": measured.oldest_running,
            "arrival_rate": (mark.arrived - since.arrived) / span,
            "completion_rate": (mark.completed - since.completed) / span,
        }
        for name in filter(None, scale):
            domain = measured.domains.get(name, Domain())
            own = zip(figures.OF_DOMAIN, (domain.running, domain.queued, domain.workers, scale[name]), strict=True)
            values |= {figures.domain_field(name, field): value for field, value in own}
        return Publication(
            metrics.name, {name: _text(value) for name, value in values.items()}, scale, self._point(values)
        )

    def _point(self, values: Mapping[str, object]) -> str:
        at = self._marks[-1].at
        if at // figures.POINT_SECONDS == self._point_at // figures.POINT_SECONDS:
            return ""
        self._point_at = at
        point = (float(_text(values[name])) if values[name] is not None else None for name in figures.HISTORY[1:])
        return json.dumps([round(at), *point], separators=(",", ":"))

    def _recent_durations(self) -> dict[str, float | None]:
        """Of the last minute or, if nothing ended in it, of all time."""
        now, then = self.histograms, self._marks[0].histograms
        if self._durations[0] != (now.samples, then.samples):
            waits = _less(now.waits, then.waits) or now.waits
            calls, call_us = _less(now.calls, then.calls), now.call_us - then.call_us
            calls, call_us = (calls, call_us) if calls else (now.calls, now.call_us)
            shares = (0.5, 0.95, 0.99)
            mean = call_us / sum(calls.values()) / 1e6 if calls else None
            found = (*percentiles(waits, shares), *percentiles(calls, shares), mean)
            self._durations = (now.samples, then.samples), dict(zip(figures.DURATIONS, found, strict=True))
        return self._durations[1]


def _text(value: object) -> str:
    return "" if value is None else f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
