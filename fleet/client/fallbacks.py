"""What a caller does about a failure that no worker saw: it calls on_error, and then the task's fallback."""

import contextlib
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any

from fleet.client.backend import Backend
from fleet.client.wait_modes import WaitMode
from fleet.errors import (
    FleetError,
    JobExpired,
    TaskFailed,
    Unavailable,
)
from fleet.model import envelope
from fleet.model.definitions import TaskDef
from fleet.model.records import ErrorInfo, JobInfo, State
from fleet.store import jobs

# A quick on_error hook has finished by the time that the caller goes on. A slow one carries on by itself.
_HOOK_SECONDS = 0.05


async def wait_for_hook(waits: WaitMode, hook: Future[None]) -> None:
    with contextlib.suppress(TimeoutError):
        await waits.future(hook, _HOOK_SECONDS)


def ended_as_flow(info: JobInfo) -> bool:
    """Only a flow can have started and have no worker."""
    return info.started_at is not None and not info.worker


async def call_on_error(
    waits: WaitMode, backend: Backend, task: TaskDef, error: FleetError, info: JobInfo | None = None
) -> None:
    """Calls the task's on_error hook, if it has one, for a failure that no worker saw."""
    if not (hook := task.settings.on_error):
        return
    if info is None:
        job_id, text = (error.job_id, error.message) if isinstance(error, TaskFailed) else ("", str(error))
        state = State.EXPIRED if isinstance(error, JobExpired) else State.SHED
        described = ErrorInfo(type(error).__name__, text)
        info = JobInfo(job_id, task.profile, task.name, state, 0, datetime.now(UTC), error=described)
    keys, connections = backend.keys(task.profile), backend.connections

    def call_hook() -> object:
        # A worker runs the hook of an expired job or a flow unless a caller has. If Redis cannot say, both may.
        if isinstance(error, JobExpired) or ended_as_flow(info):
            with contextlib.suppress(Unavailable), backend.sender() as sender:
                plan = jobs.take_on_error(keys, sender.next(), info.id.partition(":")[2])
                if not connections.blocking.run(plan, backend.timeout):
                    return None
        return hook(error, info)

    await wait_for_hook(waits, connections.error_hooks.call(call_hook))


async def fall_back(waits: WaitMode, task: TaskDef, error: BaseException, payload: bytes | None) -> Any:
    """Returns what the task's fallback gives for the job's arguments. Without one, it raises the error."""
    if not (fallback := task.settings.fallback) or payload is None:
        raise error
    args, kwargs = envelope.read_call(payload, task.codec)
    args, kwargs = task.signatures.with_defaults(fallback, args, kwargs) or (args, kwargs)
    try:
        return await waits.call_user(fallback, *args, **kwargs)
    except Exception as second:
        raise second from error
