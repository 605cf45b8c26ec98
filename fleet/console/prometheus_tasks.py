"""The Prometheus series of each task and each schedule. docs/reference/metrics.md lists them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

from fleet.admin.tasks import END_STATES, with_known_counts
from fleet.store import task_metrics
from fleet.store.keys import Keys
from fleet.store.task_metrics import ScheduleMetrics, TaskMetrics
from fleet.transport.plans import Plan


class TasksAndSchedules(NamedTuple):
    """Of one profile."""

    tasks: list[TaskMetrics]
    schedule_count: int
    schedules: list[ScheduleMetrics]


def read(keys: Keys) -> Plan[TasksAndSchedules]:
    count, schedules = yield from task_metrics.of_schedules(keys)
    return TasksAndSchedules((yield from task_metrics.of_tasks(keys)), count, schedules)


def of_tasks(found: Mapping[str, TasksAndSchedules]) -> Iterator[Metric]:
    ended = CounterMetricFamily("fleet_task_jobs", "Jobs of a task that ended.", labels=["profile", "task", "state"])
    calls = SummaryMetricFamily(
        "fleet_task_call_duration_seconds", "Time of a task's attempts.", labels=["profile", "task"]
    )
    for profile, its in found.items():
        for task, counts in with_known_counts(its.tasks):
            # A true 0 has a series, since one that began at 1 would hide its first failure from increase().
            for state in END_STATES:
                if (count := counts[state]) is not None:
                    ended.add_metric([profile, task.task, state], count)
            if counts["calls"] is not None:
                calls.add_metric([profile, task.task], task.calls, task.call_seconds)
    yield from (ended, calls)


def of_schedules(found: Mapping[str, TasksAndSchedules]) -> Iterator[Metric]:
    labels = ["profile", "schedule", "source"]
    count = GaugeMetricFamily("fleet_schedules", "Schedules, with those that have no series.", labels=["profile"])
    last_success = GaugeMetricFamily(
        "fleet_schedule_last_success_timestamp_seconds", "When a schedule's job last succeeded, or 0.", labels=labels
    )
    next_tick = GaugeMetricFamily(
        "fleet_schedule_next_tick_timestamp_seconds", "When a schedule is next due.", labels=labels
    )
    for profile, its in found.items():
        count.add_metric([profile], its.schedule_count)
        for schedule in its.schedules:
            values = [profile, schedule.name, "code" if schedule.declared else "put"]
            last_success.add_metric(values, schedule.last_success)
            next_tick.add_metric(values, schedule.next_tick)
    yield from (count, last_success, next_tick)
