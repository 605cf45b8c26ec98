"""Tells the log, listeners and on_error of what upkeep has done in Redis, where no worker saw it happen."""

import logging
from collections.abc import Mapping

from fleet.engine.event_emitter import Audience, ErrorHook
from fleet.model.definitions import TaskDef
from fleet.store import work
from fleet.util.log_events import event
from fleet.util.text import many


def log_maintenance(profile: str, maintained: work.MaintenanceResult) -> None:
    if maintained.recovered:
        message = f"freed {maintained.recovered} slots of profile {profile} whose leases ran out"
        event(logging.WARNING, "leases_recovered", message, profile=profile, count=maintained.recovered)
    if maintained.given_up:
        message = f"{maintained.given_up} jobs of profile {profile} failed: for a day, no worker knew their task"
        event(logging.ERROR, "tasks_unknown", message, profile=profile, count=maintained.given_up)
    if maintained.repaired:
        message = f"profile {profile} has been checked and repaired, as Redis had applied only part of a change"
        event(logging.WARNING, "profile_repaired", message, profile=profile)


def report_expired(
    profile: str, expired: work.Expired, tasks: Mapping[bytes, TaskDef], audience: Audience, on_error: ErrorHook
) -> None:
    if expired.forgotten:
        message = (
            f"{many(expired.forgotten, 'job')} of profile {profile} expired, and no worker came in time to say which"
        )
        event(logging.WARNING, "jobs_expired", message, profile=profile, count=expired.forgotten)
    for info, told in expired.jobs:
        assert info.error
        level = logging.ERROR if info.attempts else logging.WARNING
        message = f"job {info.id} ({info.task}) expired: {info.error.message}"
        event(level, "job_expired", message, profile=profile, task=info.task, job=info.id, error=info.error.type)
        if info.attempts:
            audience.tell("failed", info)
        if not told and (task := tasks.get(info.task.encode())) and task.settings.on_error:
            on_error(task, b"", info)
