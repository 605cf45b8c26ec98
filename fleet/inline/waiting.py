"""Waits for a job where there may be no worker, as on memory://. The caller runs queued jobs meanwhile."""

import asyncio
import math
import time
from collections.abc import Coroutine, Iterable
from typing import Any

from fleet.client.backend import Backend, Environment, Look
from fleet.client.deadlocks.waits import JobIds
from fleet.client.wait_modes import WaitMode
from fleet.client.waiters import Answer
from fleet.errors import ResultTimeout
from fleet.inline.caller_job import CallerJob
from fleet.inline.drain import run_next
from fleet.inline.inline_runner import RunResult
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.flows import StepInfo
from fleet.model.records import JobInfo, State
from fleet.store import flow_trees, formats, jobs, profiles
from fleet.store.keys import Keys
from fleet.transport.plans import Plan

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.2
# Other threads may move jobs while their states are read, so one look does not prove that a job is stuck.
_LOOKS = 3


class CallerRunsJobs(Environment):
    """A wait for one job is a `wait_for_any`, in which a subclass runs jobs."""

    runs_jobs = True
    # Whether deadlines pass by themselves, and not only when a test moves the clock.
    has_real_time = True

    async def wait_for_outcome(
        self,
        waits: WaitMode,
        backend: Backend,
        keys: Keys,
        short_id: str,
        timeout: float | None,
        expires_at: float | None,
        ahead: object = None,
    ) -> Answer:
        answer: Answer = True

        async def look(waits: WaitMode, seconds: float | None) -> bool:
            nonlocal answer
            if self.has_real_time:
                answer = await backend.connections.results.outcome(waits, keys, short_id, seconds, expires_at, None)
            else:
                answer = backend.run(jobs.collect_up_to(keys, [short_id], 0)).answers[0] or False
            return answer is not True

        if expires_at is not None and self.has_real_time:
            timeout = min(math.inf if timeout is None else timeout, expires_at - time.monotonic())
        await self.wait_for_any(waits, backend, lambda: [formats.job_id(keys.profile, short_id)], look, timeout)
        return answer


class RunWhileWaiting(CallerRunsJobs):
    """A subclass says which jobs the caller may run."""

    def __init__(self) -> None:
        # An event loop holds only weak references to its tasks.
        self._runs: set[asyncio.Task[bool]] = set()

    async def queues(self, waits: WaitMode, backend: Backend) -> list[tuple[ProfileDef, str]]:
        """The profiles to take jobs from, each with a domain."""
        raise NotImplementedError

    async def why_never(self, waits: WaitMode, backend: Backend, job_ids: Iterable[str]) -> str:
        """Why none of these jobs can ever run, whatever slots come free; or "" if one may."""
        return ""

    async def run(self, waits: WaitMode, job: CallerJob, task: TaskDef) -> RunResult:
        return await job.run(waits)

    async def wait_for_any(
        self, waits: WaitMode, backend: Backend, job_ids: JobIds, look: Look, timeout: float | None
    ) -> bool:
        profile = next(iter(job_ids())).partition(":")[0]
        until = math.inf if timeout is None else time.monotonic() + timeout
        pause, stuck = 0.0, 0
        with self.waiting_for(waits, backend, job_ids, timeout) as watched:
            while not await look(watched, max(0, min(pause, until - time.monotonic()))):
                if time.monotonic() >= until:
                    return False
                if await self._within(waits, self._run_one(waits, backend, profile, timeout), until):
                    pause, stuck = 0, 0
                    continue
                pause = min(max(pause * 2, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
                reason = await self.why_never(waits, backend, job_ids())
                if (stuck := stuck + 1 if reason else 0) == _LOOKS:
                    raise ResultTimeout(reason)
        return True

    async def _within(self, waits: WaitMode, run: Coroutine[Any, Any, bool], until: float) -> bool:
        """An awaited job goes on past the end of the wait, as on a worker. A blocking caller has to finish its job."""
        if waits.blocking or until == math.inf:
            return await run
        self._runs.add(task := asyncio.create_task(run))
        task.add_done_callback(self._runs.discard)
        await asyncio.wait([task], timeout=until - time.monotonic())
        return not task.done() or task.result()

    async def _run_one(self, waits: WaitMode, backend: Backend, first: str, timeout: float | None) -> bool:
        async def run(job: CallerJob, task: TaskDef) -> RunResult:
            # The caller cannot go on before this job has ended, whichever it is waiting for.
            job_id = formats.job_id(task.profile, job.claim.id.decode())
            with self.waiting_for(waits, backend, lambda: [job_id], timeout):
                return await self.run(waits, job, task)

        for profile, domain in sorted(await self.queues(waits, backend), key=lambda queue: queue[0].name != first):
            if profile.tasks and await run_next(waits, backend, profile, domain, run):
                return True
        return False


class InMemory(RunWhileWaiting):
    """No worker can serve memory://, so a caller runs the jobs of every profile and domain."""

    async def queues(self, waits: WaitMode, backend: Backend) -> list[tuple[ProfileDef, str]]:
        queues = []
        for name in await waits.plan(backend, profiles.names(backend.namespace)):
            if profile := backend.registry.find_profile(name):
                metrics = await waits.plan(backend, profiles.snapshot(backend.keys(name)))
                queues += [(profile, domain or "") for domain in dict.fromkeys([None, *metrics.unserved])]
        return queues

    async def why_never(self, waits: WaitMode, backend: Backend, job_ids: Iterable[str]) -> str:
        return await waits.plan(backend, why_never_here(backend, job_ids))


def why_never_here(backend: Backend, job_ids: Iterable[str]) -> Plan[str]:
    """Why none of these jobs can end, if no other process has their tasks or resumes their profiles; or ""."""
    unread, first = list(job_ids)[::-1], ""
    while unread:
        profile, _, short_id = (job_id := unread.pop()).partition(":")
        if tree := (yield from flow_trees.read(backend.keys(profile), short_id, None)):
            if not (steps := _steps_under_way(tree)):
                return ""
            unread += reversed(steps)
        elif reason := (yield from _why_job_never_runs(backend, job_id)):
            first = first or reason
        else:
            return ""
    return first


def _steps_under_way(part: StepInfo) -> list[str]:
    if part.state is not State.RUNNING:
        return []
    return [part.job_id] if part.job_id else [each for child in part.children for each in _steps_under_way(child)]


def _why_job_never_runs(backend: Backend, job_id: str) -> Plan[str]:
    profile, _, short_id = job_id.partition(":")
    keys, reason = backend.keys(profile), ""
    if short_id:
        info = yield from jobs.inspect(keys, short_id)
        if not info or info.state.ended or info.state is State.RUNNING:
            return ""
        reason = _why_not_runnable(backend, info)
    if not reason and (yield from profiles.snapshot(keys)).paused:
        reason = f"profile {profile!r} is paused"
    return reason and f"{f'job {job_id} cannot run' if short_id else 'the queue will never have room'}: {reason}"


def _why_not_runnable(backend: Backend, info: JobInfo) -> str:
    """Why this app cannot run the job's task, or ""."""
    profile = backend.registry.find_profile(info.profile)
    if profile is None or info.task not in profile.tasks_and_aliases:
        return f"this app has no task {info.task!r} in profile {info.profile!r}; is its module imported?"
    # Only a job whose arguments were refused has an error and no attempt.
    if info.error and not info.attempts:
        return f"its task cannot take its arguments: {info.error.message}"
    tool = profile.tasks_and_aliases[info.task].missing_tool
    return f"{tool} is not on PATH" if tool else ""
