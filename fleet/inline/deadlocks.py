"""Finds out that a job can never end, for a caller that runs jobs itself while it waits."""

from fleet.client.backend import Backend
from fleet.client.job import split_id
from fleet.client.wait_modes import WaitMode
from fleet.inline.slot import calling_task_or_thread
from fleet.inline.slot_manager import SlotManager
from fleet.model.records import JobInfo, ProfileMetrics, State
from fleet.store import jobs, profiles
from fleet.transport.plans import Plan

# Pairs of job ids. The first job runs in this process, and cannot go on until the second has ended.
Waits = list[tuple[str, str]]


async def why_never(waits: WaitMode, backend: Backend, job_id: str, job_waits: Waits) -> str:
    """The reason as a clause, or "" if the job may yet end."""
    search = _Search(backend, list(job_waits), calling_task_or_thread())
    return await waits.plan(backend, search.why_never(job_id))


def why_not_runnable(backend: Backend, info: JobInfo) -> str:
    """Why this app cannot run the job's task, or ""."""
    profile = backend.registry.find_profile(info.profile)
    if profile is None or info.task not in profile.tasks_and_aliases:
        return f"this app has no task {info.task!r} in profile {info.profile!r}; is its module imported?"
    # Only a job whose arguments were refused has an error and no attempt.
    if info.error and not info.attempts:
        return f"its task cannot take its arguments: {info.error.message}"
    tool = profile.tasks_and_aliases[info.task].missing_tool
    return f"{tool} is not on PATH" if tool else ""


class _Search:
    def __init__(self, backend: Backend, waits: Waits, caller: object) -> None:
        self._backend = backend
        self._waits = waits
        self._caller = caller
        # The answer for each job that has been looked at. One that is met again on the way closes a circle.
        self._reasons: dict[str, str] = {}

    def why_never(self, job_id: str) -> Plan[str]:
        if job_id not in self._reasons:
            self._reasons[job_id] = "jobs are waiting for each other"
            self._reasons[job_id] = yield from self._look_at(job_id)
        return self._reasons[job_id]

    def _look_at(self, job_id: str) -> Plan[str]:
        profile, short_id = split_id(job_id)
        keys = self._backend.keys(profile)
        if not (info := (yield from jobs.inspect(keys, short_id))) or info.state.ended:
            return ""
        if info.state is State.RUNNING:
            for waiter, awaited in self._waits:
                if waiter == job_id and (reason := (yield from self.why_never(awaited))):
                    return reason
            return ""
        metrics = yield from profiles.snapshot(keys)
        # On a real Redis, another process may have the task, or may resume the profile.
        if self._backend.address.in_memory:
            if reason := why_not_runnable(self._backend, info):
                return reason
            if metrics.paused:
                return f"profile {profile!r} is paused"
        return (yield from self._why_no_slot(metrics)) if info.state is State.QUEUED else ""

    def _why_no_slot(self, metrics: ProfileMetrics) -> Plan[str]:
        full = metrics.in_flight >= metrics.budget
        capped = metrics.capped_keys and not metrics.rate_limited and metrics.breaker in (None, "closed")
        if not (metrics.in_flight and (full or capped)):
            return ""
        stuck = self._own_slots(metrics.name)
        for job_id in {waiter for waiter, _ in self._waits if waiter.startswith(f"{metrics.name}:")}:
            stuck += bool((yield from self.why_never(job_id)))
        if stuck < metrics.in_flight:
            return ""
        return (
            f"the {'budget' if full else 'key_budget'} of profile {metrics.name!r} is used up by code that waits for a"
            " job; put the task that is waited for in another profile"
        )

    def _own_slots(self, profile: str) -> int:
        """How many `with profile.slot()` blocks the caller is inside."""
        manager = self._backend.connections.find_service(SlotManager, profile)
        leases = list(manager.in_use) if manager else []
        return sum(lease.entered_by == self._caller for lease in leases if lease.granted)
