"""The plan that reads the counts and durations of a profile's tasks, for an operator."""

from fleet.admin.profiles import checked_keys
from fleet.client.backend import Backend
from fleet.store import profiles
from fleet.store.task_metrics import TaskMetrics, of_tasks
from fleet.transport.plans import Plan

__all__ = ["TaskMetrics", "task_metrics"]


def task_metrics(backend: Backend, profile: str) -> Plan[list[TaskMetrics]]:
    """By name, for each task that has had an attempt or a job that ended. Raises UnknownProfile."""
    keys = checked_keys(backend, profile)
    # This refuses a profile that Redis lacks, or holds in another format.
    yield from backend.declaring(keys.profile, lambda: profiles.snapshot(keys))
    return (yield from of_tasks(keys))
