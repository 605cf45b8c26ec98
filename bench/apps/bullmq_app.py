"""BullMQ for Python. It has no worker command, so running this module is one."""

import asyncio
from collections.abc import Sequence
from typing import Any

import click
import uvloop
from bullmq import Job, Queue, Worker

from bench.apps import tasks
from bench.apps.tasks import FEATURE, WORK
from bench.work import BUDGET, DELAY_SECONDS

new_loop = uvloop.new_event_loop

# The default pool of 100 connections runs dry at high concurrency.
_URL = WORK.url + "?max_connections=1000"
_queue = Queue("bench", {"connection": _URL})


def _options(number: int) -> dict[str, Any]:
    if FEATURE == "priorities":
        return {"priority": tasks.priority(number)}
    if FEATURE == "delays":
        return {"delay": int(DELAY_SECONDS * 1000)}
    return {"deduplication": {"id": str(number)}} if FEATURE == "unique" else {}


async def connect() -> None:
    if FEATURE == "budget":
        await _queue.setGlobalConcurrency(BUDGET)


def submit(number: int, value: Any) -> Any:
    if FEATURE == "schedules":
        return _queue.upsertJobScheduler(f"tenant-{number}", {"pattern": "0 9 * * *"}, "job", [number, value])
    return _queue.add("job", [number, value], _options(number))


def submit_many(calls: Sequence[tuple[int, Any]]) -> Any:
    return _queue.addBulk([{"name": "job", "data": call, "opts": _options(call[0])} for call in calls])


async def result(job: Job) -> Any:
    # It has no call that waits.
    while not (stored := await _queue.getJob(job.id)).finishedOn:
        await asyncio.sleep(0)
    return stored.returnvalue


if FEATURE == "schedules":
    del submit_many


async def _process(job: Job, token: str) -> Any:
    if FEATURE == "checkpoints":
        await job.updateData(job.data)
    return await tasks.coroutine(*job.data)


@click.command()
@click.option("--concurrency", type=int, required=True)
@click.option("--drain-delay", type=float, default=1, help="Seconds that an idle worker blocks before it looks again.")
def main(concurrency: int, drain_delay: float) -> None:
    options = {"concurrency": concurrency, "drainDelay": drain_delay, "connection": _URL, "autorun": False}
    removal = {} if WORK.keeps_results else {"removeOnComplete": {"count": 0}}

    async def serve() -> None:
        await Worker("bench", _process, options | removal).run()

    uvloop.run(serve())


if __name__ == "__main__":
    main()
