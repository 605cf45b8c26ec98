"""The published metrics under their Prometheus names. docs/reference/metrics.md lists them."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fleet.console import prometheus_tasks
from fleet.console.prometheus_tasks import TasksAndSchedules
from fleet.coordinator.published_metrics import DURATIONS, PublishedMetrics

_GAUGES = {
    "budget": ("budget_slots", "The weight that may run at once in the whole fleet. A job weighs 1 by default."),
    "budget_min": ("budget_min_slots", "The min of an adaptive budget."),
    "budget_max": ("budget_max_slots", "The max of an adaptive budget."),
    "budget_changed_at": ("budget_changed_timestamp_seconds", "When an adaptive budget last changed."),
    "in_flight": ("in_flight_slots", "Slots of the budget that are in use."),
    "running_jobs": ("running_jobs", "Jobs that are running, whatever they weigh."),
    "holders": ("held_slots", "Slots in use that are held through slot()."),
    "slots": ("worker_slots", "Local slots of the live workers."),
    "workers": ("workers", "Live workers, in all domains."),
    "queued": ("queued_jobs", "Jobs that wait for a slot, in all domains."),
    "delayed": ("delayed_jobs", "Jobs that wait for their time."),
    "due_soon": ("due_soon_jobs", "Jobs about to fall due."),
    "flows": ("unfinished_flows", "Flows that have not ended."),
    "pending": ("pending_steps", "Steps of flows that wait for room in the queue."),
    "outbox": ("outbox_batches", "Batches of flows' messages that wait to be delivered."),
    "startup": ("worker_startup_seconds", "Time from asking for a worker until it can run jobs."),
    "dead": ("dead_jobs", "Dead letters."),
    "unknown": ("unknown_jobs", "Jobs whose task or tool no worker has had so far."),
    "oversized": ("oversized_jobs", "Queued jobs that a lowered limit has left too large to start."),
    "capped_keys": ("capped_keys", "Keys whose jobs wait for their budget."),
    "rate_limited_keys": ("rate_limited_keys", "Keys whose jobs wait for their rate."),
    "throttled_keys": ("throttled_keys", "Keys whose jobs wait after a Throttled."),
    "throttled_for": ("throttled_seconds", "Time for which a Throttled still holds the profile back."),
    "items": ("window_items", "Items that wait for a window."),
    "stuck_keys": ("stuck_keys", "Keys blocked by a window that keeps failing."),
    "paused": ("paused", "1 if the profile is paused."),
    "held_by_results": ("held_by_results", "1 if jobs wait because unread results have nearly filled Redis."),
    "oldest_waiting": ("oldest_waiting_seconds", "Age of the oldest waiting job."),
    "oldest_running": ("oldest_running_seconds", "Age of the oldest running job."),
    "arrival_rate": ("arrivals_per_second", "Jobs accepted, over the last ten seconds."),
    "completion_rate": ("completions_per_second", "Jobs that succeeded or failed, over the last ten seconds."),
    "failure_rate": ("failures_per_second", "Jobs that failed, over the last ten seconds."),
    "expiry_rate": ("expiries_per_second", "Jobs that expired, over the last ten seconds."),
    "timed_at": ("last_timed_timestamp_seconds", "When a wait or an attempt was last timed."),
    "call_mean": ("call_duration_mean_seconds", "Mean time of recent attempts."),
}
_COUNTERS = {
    "submitted": ("jobs_submitted", "Jobs accepted."),
    "succeeded": ("jobs_succeeded", "Jobs that succeeded."),
    "failed": ("jobs_failed", "Jobs that failed."),
    "expired": ("jobs_expired", "Jobs whose deadline passed."),
    "cancelled": ("jobs_cancelled", "Jobs cancelled."),
    "shed": ("jobs_shed", "Jobs turned away for want of room."),
    "rejected": ("jobs_rejected", "Calls turned away by the circuit breaker."),
    "revived": ("jobs_revived", "Dead letters queued again."),
    "retried": ("attempts_retried", "Attempts that were followed by a retry."),
    "timed_out": ("attempts_timed_out", "Attempts stopped at their timeout."),
    "throttled": ("throttles", "Attempts and slots that raised Throttled."),
    "leases_lost": ("leases_lost", "Leases taken back from a silent holder."),
    "results_dropped": ("results_dropped", "Values that had been read, and were dropped early to free memory."),
}
_OF_DOMAIN = {
    "in_flight": ("domain_in_flight_slots", "Slots in use in a named domain."),
    "queued": ("domain_queued_jobs", "Jobs that wait for a slot in a named domain."),
    "workers": ("domain_workers", "Live workers in a named domain."),
}
_OF_QUOTA = {
    "amount": ("quota_amount", "What the jobs that start within a quota's span may cost."),
    "used": ("quota_used", "What counts against a quota now."),
    "per": ("quota_span_seconds", "The span of a quota."),
}
_DURATIONS = {"queue": "Recent waits in the queue.", "call": "Time of recent attempts."}
_QUANTILES = {"p50": "0.5", "p95": "0.95", "p99": "0.99"}
_BREAKER_STATES = ("closed", "open", "half-open", "trying")


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"fleet_{name}", meaning, labels=["profile", *labels])


class PublishedCollector(Collector):
    """A stale profile has no series but the two that say so. One lost shard must not fail the whole scrape."""

    def __init__(
        self, names: Sequence[str], found: Mapping[str, PublishedMetrics], tasks: Mapping[str, TasksAndSchedules] = {}
    ) -> None:
        self._names = names
        self._found = found
        self._tasks = tasks
        self._fresh = {name: each for name, each in found.items() if not each.stale}

    def collect(self) -> Iterator[Metric]:
        for part in (
            self._freshness(),
            self._plain(),
            self._durations(),
            self._breakers(),
            self._reasons(),
            self._quotas(),
            self._domains(),
            prometheus_tasks.of_tasks(self._tasks),
            prometheus_tasks.of_schedules(self._tasks),
        ):
            yield from (family for family in part if family.samples)

    def _freshness(self) -> Iterator[Metric]:
        stale = _gauge("metrics_stale", "1 if the profile's metrics are old or missing, and so left out.")
        age = _gauge("metrics_age_seconds", "Time since the profile was measured.")
        for profile in self._names:
            stale.add_metric([profile], profile not in self._fresh)
            if profile in self._found:
                age.add_metric([profile], round(max(0, self._found[profile].age), 3))
        yield from (stale, age)

    def _plain(self) -> Iterator[Metric]:
        for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for field, (name, meaning) in table.items():
                family = kind(f"fleet_{name}", meaning, labels=["profile"])
                for profile, value in self._values(field):
                    family.add_metric([profile], value)
                yield family

    def _durations(self) -> Iterator[Metric]:
        # Only a summary may have the label "quantile". Its sum and count are optional, and each task has its own.
        for what, meaning in _DURATIONS.items():
            family = Metric(f"fleet_{what}_duration_seconds", meaning, "summary")
            for suffix, quantile in _QUANTILES.items():
                for profile, value in self._values(f"{what}_{suffix}"):
                    family.add_sample(family.name, {"profile": profile, "quantile": quantile}, value)
            yield family

    def _breakers(self) -> Iterator[Metric]:
        family = _gauge("breaker_state", "1 for the state that the circuit breaker is in.", "state")
        for profile, metrics in self._fresh.items():
            if (current := metrics.values.get("breaker")) in _BREAKER_STATES:
                for state in _BREAKER_STATES:
                    family.add_metric([profile, state], state == current)
        yield family

    def _reasons(self) -> Iterator[Metric]:
        family = _gauge("budget_change", "1, with the reason for an adaptive budget's last change.", "reason")
        for profile, metrics in self._fresh.items():
            if reason := metrics.values.get("budget_reason"):
                family.add_metric([profile, str(reason)], 1)
        yield family

    def _quotas(self) -> Iterator[Metric]:
        families = {field: _gauge(name, meaning, "quota") for field, (name, meaning) in _OF_QUOTA.items()}
        for profile, metrics in self._fresh.items():
            for name, value in metrics.values.items():
                if name.startswith("quota:"):
                    _, quota, field = name.split(":")
                    families[field].add_metric([profile, quota], float(value or 0))
        yield from families.values()

    def _domains(self) -> Iterator[Metric]:
        desired = _gauge("desired_workers", "Workers that a domain should have. The default one is empty.", "domain")
        for profile, metrics in self._fresh.items():
            for domain in ("", *metrics.domains):
                desired.add_metric([profile, domain], metrics.desired_workers(domain))
        yield desired
        for field, (name, meaning) in _OF_DOMAIN.items():
            family = _gauge(name, meaning, "domain")
            for profile, metrics in self._fresh.items():
                for domain, values in metrics.domains.items():
                    family.add_metric([profile, domain], values[field])
            yield family

    def _values(self, field: str) -> Iterator[tuple[str, float]]:
        for profile, metrics in self._fresh.items():
            value = metrics.recent_duration(field) if field in DURATIONS else metrics.values.get(field)
            if isinstance(value, int | float):
                yield profile, value
