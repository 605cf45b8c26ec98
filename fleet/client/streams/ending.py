"""Waits for the end of a job whose stream is being read, apart from the reader.

Where there is no worker, as on memory:// and in the test kit, that wait is also what runs the job.
"""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from fleet.client.backend import Environment
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking, start_in_background
from fleet.model import current
from fleet.store.jobs import Ended

WaitForOutcome = Callable[[WaitMode], Awaitable[Ended]]

# An event loop holds only weak references to its tasks.
_running: set[asyncio.Task[None]] = set()


def watch(waits: WaitMode, environment: Environment, job_id: str, wait: WaitForOutcome) -> Future[Ended]:
    """`waits` is the reader's mode. To cancel the future ends the wait, unless that may be running a job."""

    async def in_background() -> Ended:
        return await wait(AWAITING)

    if not environment.runs_jobs:
        return start_in_background(in_background())
    outcome: Future[Ended] = Future()
    outcome.set_running_or_notify_cancel()

    async def run_jobs(waits: WaitMode) -> None:
        current.streamed_job.set(job_id)
        try:
            outcome.set_result(await wait(waits))
        except BaseException as error:
            outcome.set_exception(error)

    if waits.blocking or environment.always_blocks:
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(run_blocking, run_jobs(BLOCKING)), name="fleet-job", daemon=True).start()
    else:
        _running.add(task := asyncio.create_task(run_jobs(AWAITING)))
        task.add_done_callback(_running.discard)
    return outcome
