"""The plan that reads the counts and durations of a profile's tasks, for an operator."""

from fleet.admin.profiles import read_profile
from fleet.client.backend import Backend
from fleet.store.task_metrics import TaskMetrics, of_tasks
from fleet.transport.plans import Plan

__all__ = ["TaskMetrics", "task_metrics"]


def task_metrics(backend: Backend, profile: str) -> Plan[list[TaskMetrics]]:
    """By name, for each task that has had an attempt or a job that ended. Raises UnknownProfile."""
    found = yield from read_profile(backend, profile)
    return (yield from of_tasks(backend.keys(found.name)))
