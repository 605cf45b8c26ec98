"""How long to wait for Redis, for work that must outlast a failover or that takes many requests."""

import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from fleet.client.backend import Backend
from fleet.client.wait_modes import WaitMode
from fleet.errors import Unavailable
from fleet.model.settings import ProfileSettings
from fleet.transport.plans import T

_RETRY_SECONDS = 0.2


def survived_seconds(settings: ProfileSettings) -> float:
    """An outage that a job's lease survives must not fail the job. A longer one has its worker stop it.

    The lease in force may be longer than the one that the code declares, as it is where a failover needs that.
    """
    return math.inf if settings.on_outage == "finish" else 2 * settings.lease


async def persist(waits: WaitMode, backend: Backend, seconds: float, send: Callable[[], Awaitable[T]]) -> T:
    give_up = time.monotonic() + seconds
    while True:
        try:
            return await send()
        except Unavailable:
            if time.monotonic() > give_up or not await backend.environment.sleep(waits, _RETRY_SECONDS):
                raise


async def wait_unless_stalled(
    waits: WaitMode, work: Future[None], seconds: float | None, progress: Callable[[], int]
) -> None:
    """Waits until the work is done, or until `progress` has stayed the same for so many seconds."""
    before = None
    while before != (before := progress()):
        with contextlib.suppress(TimeoutError):
            await waits.future(work, seconds)
            return
