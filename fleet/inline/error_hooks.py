"""Calls on_error for the jobs that a caller has run, or has found expired, as a worker would."""

from concurrent.futures import Future

from fleet.engine import events
from fleet.executor import failures
from fleet.executor.callbacks import Callbacks
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.records import JobInfo
from fleet.store import work


def call(threads: Callbacks, task: TaskDef, copy: bytes, info: JobInfo, raised: BaseException | None) -> Future[None]:
    """The hook gets what the task `raised` in this process, or else the error that is rebuilt from the `copy`."""
    on_error = task.settings.on_error
    assert on_error
    # For a group, the hook gets the error that decided the outcome, which only the copy has.
    if isinstance(raised, BaseExceptionGroup):
        raised = None
    return threads.call(lambda: on_error(failures.rebuild(copy, info) if raised is None else raised, info))


def report_expired(
    threads: Callbacks, profile: ProfileDef, expired: work.Expired, listeners: events.ListenerQueues
) -> list[Future[None]]:
    """Also logs the jobs, and tells the listeners. Returns the calls of on_error."""
    calls: list[Future[None]] = []

    def on_error(task: TaskDef, copy: bytes, info: JobInfo) -> None:
        calls.append(call(threads, task, copy, info, None))

    events.report_expired(profile.name, expired, profile.tasks_by_encoded_name(), listeners, on_error)
    return calls
