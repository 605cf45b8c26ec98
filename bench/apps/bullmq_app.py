"""BullMQ for Python, which removes finished jobs. It has no worker command, so running this module is one."""

import contextlib
import os
from collections.abc import AsyncIterator, Iterable

import click
import uvloop
from bullmq import Job, Queue, Worker

from bench.apps import work
from bench.contenders import BUDGET

# The default pool of 100 connections runs dry at high concurrency.
_URL = os.environ["BENCH_URL"] + "?max_connections=1000"
_task = work.async_sleep if work.KIND == "sleep" else work.async_noop


@contextlib.asynccontextmanager
async def _queue() -> AsyncIterator[Queue]:
    async with contextlib.AsyncExitStack() as stack:
        queue = Queue("bench", {"connection": _URL})
        stack.push_async_callback(queue.close)
        if work.KIND == "sleep":
            await queue.setGlobalConcurrency(BUDGET)
        yield queue


def submit(numbers: Iterable[int]) -> None:
    async def in_turn() -> None:
        async with _queue() as queue:
            for number in numbers:
                await queue.add("job", number)

    uvloop.run(in_turn())


def submit_many(numbers: Iterable[int]) -> None:
    async def at_once() -> None:
        async with _queue() as queue:
            await queue.addBulk([{"name": "job", "data": number} for number in numbers])

    uvloop.run(at_once())


async def _process(job: Job, token: str) -> None:
    await _task(job.data)


@click.command()
@click.option("--concurrency", type=int, required=True)
@click.option("--drain-delay", type=float, default=1, help="Seconds that an idle worker blocks before it looks again.")
def main(concurrency: int, drain_delay: float) -> None:
    options = {"concurrency": concurrency, "drainDelay": drain_delay, "removeOnComplete": {"count": 0}}

    async def serve() -> None:
        await Worker("bench", _process, {**options, "connection": _URL, "autorun": False}).run()

    uvloop.run(serve())


if __name__ == "__main__":
    main()
