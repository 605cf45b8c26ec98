"""Taskiq, on the broker that $BENCH_BROKER names, with no result back end."""

import os
from collections.abc import Iterable

import uvloop
from taskiq_redis import ListQueueBroker, RedisStreamBroker

from bench.apps import work

if os.environ["BENCH_BROKER"] == "stream":
    # From "0", the consumer group also gets the jobs that were queued before the worker made it.
    broker = RedisStreamBroker(os.environ["BENCH_URL"], consumer_id="0")
else:
    broker = ListQueueBroker(os.environ["BENCH_URL"])
task = broker.register_task(work.async_noop, task_name="job")


def submit(numbers: Iterable[int]) -> None:
    async def in_turn() -> None:
        for number in numbers:
            await task.kiq(number)
        # Its connection belongs to this loop.
        await broker.connection_pool.disconnect()

    uvloop.run(in_turn())
