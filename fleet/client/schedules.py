"""Submits the jobs of scheduled tasks."""

from functools import partial

from fleet.client.backend import Backend
from fleet.client.submitter import Submitter
from fleet.model.definitions import TaskDef
from fleet.store import jobs
from fleet.transport.plans import Plan


def tick(backend: Backend, task: TaskDef) -> Plan[float]:
    """Submits a job if the task's schedule is due, and returns the seconds until it next is.

    Ticks that passed while no worker ran are made up by one job, not one each.
    """
    assert task.settings.schedule
    submitter = Submitter(backend, task, {})
    fire = partial(jobs.fire_schedule, backend.keys(task.profile), task.schedule_name, task=task.name)
    now_ms, due = yield from fire()
    if due is not None and due <= now_ms:
        with submitter.hooks("schedule") as hooks:
            job, following = submitter.new_job((), {}, hooks), task.settings.schedule.after(now_ms)
            now_ms, due = yield from fire(
                due_ms=due, following_ms=following, job=job, options=submitter.script_options()
            )
    return float("inf") if due is None else max(0, due - now_ms) / 1000


def fire_all_due(backend: Backend) -> Plan[None]:
    """Does for each of the app's profiles what its workers would."""
    for profile in backend.registry.profiles.values():
        if scheduled := profile.scheduled_tasks:
            yield from backend.declare(profile, "worker")
            for task in scheduled:
                yield from tick(backend, task)
