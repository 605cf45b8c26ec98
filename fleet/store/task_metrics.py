"""Plans that read what is counted for each task and each schedule of a profile."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from fleet.store import profiles, schedules
from fleet.store.calls import call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, plain

MOST_SCHEDULES = 250


@dataclass(frozen=True, slots=True)
class TaskMetrics:
    """Totals since the profile was declared. The task "*" has the sums for tasks past the limit on their number."""

    task: str
    # How its jobs ended.
    succeeded: int = 0
    failed: int = 0
    expired: int = 0
    cancelled: int = 0
    # How many attempts were timed, the seconds that they ran in all, and the mean if there were any.
    calls: int = 0
    call_seconds: float = 0
    call_mean: float | None = None


class ScheduleMetrics(NamedTuple):
    """Times are Redis's, in Unix seconds."""

    name: str
    # Whether code declares it. Its name is then its task's, which one that was put may have too.
    declared: bool
    next_tick: float
    # 0 if none of its jobs has succeeded.
    last_success: float


def of_tasks(keys: Keys) -> Plan[list[TaskMetrics]]:
    """By name. lua/outcomes/lib/outcomes.lua and lua/leases/lib/timings.lua limit how many there are."""
    ended: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for (task, state), count in (yield from profiles.task_totals(keys)).items():
        ended[task][state] = count
    timings = profiles.read_state((yield plain(b"HGETALL", keys.named("timings"))))
    found = []
    for task in sorted({*ended, *(field[2:] for field in timings if field.startswith("n:"))}):
        calls, seconds = int(timings.get(f"n:{task}", 0)), int(timings.get(f"us:{task}", 0)) / 1e6
        mean = seconds / calls if calls else None
        found.append(TaskMetrics(task, **ended[task], calls=calls, call_seconds=seconds, call_mean=mean))
    return found


def of_schedules(keys: Keys) -> Plan[tuple[int, list[ScheduleMetrics]]]:
    """How many schedules there are, and the first of them: those that code declares, and then the others by name."""
    reply = yield from call("schedule_metrics", keys, {"limit": MOST_SCHEDULES}, durable=False, one_of_many=True)
    found = []
    for line in reply["schedules"].decode().splitlines():
        schedule_id, tick, last_success = line.split()
        name, declared = schedules.shown_name(schedule_id), schedules.declared_task(schedule_id) is not None
        found.append(ScheduleMetrics(name, declared, int(tick) / 1000, int(last_success) / 1000))
    return reply["count"], found
