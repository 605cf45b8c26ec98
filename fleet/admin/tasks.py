"""Reads the counts and durations of a profile's tasks, for an operator."""

from collections.abc import Iterator, Sequence

from fleet.admin.profiles import read_profile
from fleet.client.backend import Backend
from fleet.store.task_metrics import TaskMetrics, of_tasks
from fleet.transport.plans import Plan

END_STATES = ("succeeded", "failed", "expired", "cancelled")
COUNTS = (*END_STATES, "calls")

# Redis keeps a limited number of counts for a profile, and adds whatever comes later to those of this task.
_OTHERS = "*"


def task_metrics(backend: Backend, profile: str) -> Plan[list[TaskMetrics]]:
    """By name, for each task that has had an attempt or a job that ended. Raises UnknownProfile."""
    found = yield from read_profile(backend, profile)
    return (yield from of_tasks(backend.keys(found.name)))


def with_known_counts(tasks: Sequence[TaskMetrics]) -> Iterator[tuple[TaskMetrics, dict[str, int | None]]]:
    """Gives each of one profile's tasks with its COUNTS. In place of a 0 that may not be true, it gives None."""
    others = next((each for each in tasks if each.task == _OTHERS), TaskMetrics(_OTHERS))
    for task in tasks:
        # A task that has a count for any state has its own for all of them.
        own = END_STATES if any(getattr(task, state) for state in END_STATES) else ()
        doubtful = {name for name in COUNTS if getattr(others, name) and name not in own}
        yield task, {name: getattr(task, name) or (None if name in doubtful else 0) for name in COUNTS}
