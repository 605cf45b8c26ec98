"""What a caller does about a failure: on_error if no worker saw it, and then the fallback."""

import contextlib
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from fleet.client.wait_modes import WaitMode
from fleet.errors import FleetError, JobExpired, TaskFailed, Unavailable
from fleet.model.records import ErrorInfo, JobInfo, State
from fleet.store import jobs

if TYPE_CHECKING:
    from fleet.client.task_def import TaskDef

# A quick hook has finished by the time that the caller goes on. A slow one carries on by itself.
_HOOK_SECONDS = 0.05


async def wait_for_hook(waits: WaitMode, hook: Future[None]) -> None:
    with contextlib.suppress(TimeoutError):
        await waits.future(hook, _HOOK_SECONDS)


async def tell_on_error(waits: WaitMode, target: "TaskDef", error: FleetError, info: JobInfo | None = None) -> None:
    if not (hook := target.settings.on_error):
        return
    if info is None:
        job_id, text = (error.job_id, error.message) if isinstance(error, TaskFailed) else ("", str(error))
        state = State.EXPIRED if isinstance(error, JobExpired) else State.SHED
        described = ErrorInfo(type(error).__name__, text)
        info = JobInfo(job_id, target.profile, target.task, state, 0, datetime.now(UTC), error=described)
    backend, keys, connections = target.backend, target.keys, target.backend.connections

    def call_hook() -> object:
        # A worker runs the hook of an expired job unless a caller has. If Redis cannot say, both may.
        if isinstance(error, JobExpired):
            with contextlib.suppress(Unavailable), backend.sender() as sender:
                plan = jobs.take_on_error(keys, sender.next(), error.job_id.partition(":")[2])
                if not connections.blocking.run(plan, backend.timeout):
                    return None
        return hook(error, info)

    await wait_for_hook(waits, connections.error_hooks.call(call_hook))


async def fall_back(waits: WaitMode, target: "TaskDef", error: FleetError, payload: bytes | None) -> Any:
    if not (fallback := target.settings.fallback) or payload is None:
        raise error
    args, kwargs = target.codec.decode_call(payload)
    try:
        return await waits.users(fallback, *args, **kwargs)
    except Exception as second:
        raise second from error
