"""Tells the log, the app's listeners and a task's on_error what happens to jobs."""

import logging
import os
import re
from collections.abc import Callable, Mapping

from fleet.executor.callbacks import Callbacks, OnFailure
from fleet.model.definitions import Listeners, TaskDef
from fleet.model.records import JobInfo, State
from fleet.store import formats, work
from fleet.store.formats import Claim
from fleet.util.log_events import event, log
from fleet.util.text import many

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_LIBRARY = re.compile(r"/lib(?:64)?/python3|/dist-packages/")

# Takes the task, a copy of its exception (see executor/failures.py), and the job.
ErrorHook = Callable[[TaskDef, bytes, JobInfo], None]


# The event that a job's new state stands for. Any other state is "failed" if it ends the job, and otherwise "retried".
_EVENTS = {State.RUNNING: "started", State.SUCCEEDED: "succeeded"}


class ListenerQueues:
    """Calls the app's listeners. Each has a queue of its own, so it gets its events in order and delays no other."""

    def __init__(self, by_event: Listeners, on_failure: OnFailure = None) -> None:
        self.by_event = by_event
        self._on_failure = on_failure
        self._queues: dict[int, Callbacks] = {}

    @property
    def caught_up(self) -> bool:
        return not any(queue.unfinished for queue in list(self._queues.values()))

    def tell(self, info: JobInfo) -> None:
        name = _EVENTS.get(info.state) or ("failed" if info.state.ended else "retried")
        for listener in self.by_event.get(name, ()):
            # Bound methods are made anew on each access, so they are told apart by their object.
            owner = id(getattr(listener, "__self__", listener))
            if owner not in self._queues:
                what = f"listener {getattr(listener, '__name__', listener)}"
                self._queues[owner] = Callbacks(what, threads=1, on_failure=self._on_failure)
            self._queues[owner].call(listener, info)


class EventEmitter:
    def __init__(self, profile: str, listeners: ListenerQueues, on_error: ErrorHook) -> None:
        self.profile = profile
        self.listeners = listeners
        self._on_error = on_error

    def log(self, level: int, name: str, claim: Claim, what: str, **fields: object) -> None:
        if level >= log.getEffectiveLevel():
            job, task = formats.job_id(self.profile, claim.id.decode()), claim.task.decode()
            event(level, name, f"job {job} ({task}) {what}", profile=self.profile, task=task, job=job, **fields)

    def outcome_refused(self, claim: Claim) -> None:
        what = "had ended or lost its lease, so its outcome from here was refused"
        self.log(logging.WARNING, "outcome_refused", claim, what)

    def attempt_failed(self, task: TaskDef, claim: Claim, info: JobInfo, copy: bytes, what_next: str = "") -> None:
        error = info.error
        assert error
        frames = _FRAME.findall(error.traceback)
        # The innermost frame in the user's own code says more than one deep inside a library.
        own = [frame for frame in frames if not _LIBRARY.search(frame[0])] or frames
        where = f" (at {os.path.basename(own[-1][0])}:{own[-1][1]})" if own else ""
        what = f"{info.state if info.state.ended else 'failed'}: {error.type}: {error.message[:500]}{where}{what_next}"
        level, name = (logging.ERROR, f"job_{info.state}") if info.state.ended else (logging.WARNING, "job_retried")
        self.log(level, name, claim, what, error=error.type, traceback=error.traceback)
        if task.settings.on_error:
            self._on_error(task, copy, info)


# What maintenance has done in Redis, where no worker saw it happen


def log_maintenance(profile: str, maintained: work.MaintenanceResult) -> None:
    if maintained.recovered:
        slots = many(maintained.recovered, "slot")
        message = f"freed {slots} of profile {profile} whose leases ran out, as when a worker dies; jobs run again"
        event(logging.WARNING, "leases_recovered", message, profile=profile, count=maintained.recovered)
    if maintained.given_up:
        jobs = many(maintained.given_up, "job")
        message = f"{jobs} of profile {profile} failed after waiting for a day for a worker with the right code"
        event(logging.ERROR, "tasks_unknown", message, profile=profile, count=maintained.given_up)
    if maintained.repaired:
        message = f"profile {profile} has been checked and repaired, as Redis had applied only part of a change"
        event(logging.WARNING, "profile_repaired", message, profile=profile)


def report_expired(
    profile: str, expired: work.Expired, tasks: Mapping[bytes, TaskDef], listeners: ListenerQueues, on_error: ErrorHook
) -> None:
    if expired.forgotten:
        message = (
            f"{many(expired.forgotten, 'job')} of profile {profile} expired, and no worker came in time to say which"
        )
        event(logging.WARNING, "jobs_expired", message, profile=profile, count=expired.forgotten)
    for info, told in expired.jobs:
        assert info.error
        level = logging.ERROR if info.attempts else logging.WARNING
        message = f"job {info.id} ({info.task}) {info.state}: {info.error.message[:500]}"
        about = {"profile": profile, "task": info.task, "job": info.id, "error": info.error.type}
        event(level, f"job_{info.state}", message, **about)
        if info.attempts:
            listeners.tell(info)
        if not told and (task := tasks.get(info.task.encode())) and task.settings.on_error:
            on_error(task, b"", info)
