"""Taskiq, on the broker that $BENCH_BROKER names."""

import os
from typing import Any

import uvloop
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import ListQueueBroker, RedisAsyncResultBackend, RedisStreamBroker

from bench.apps import tasks
from bench.apps.tasks import WORK

new_loop = uvloop.new_event_loop

if os.environ["BENCH_BROKER"] == "stream":
    # From "0", the consumer group also gets the jobs that were queued before the worker made it.
    broker = RedisStreamBroker(WORK.url, consumer_id="0")
else:
    # By default, gathered submits fail once they have waited 20 s for a connection.
    broker = ListQueueBroker(WORK.url, timeout=None)
broker.with_serializer(ORJSONSerializer())
if WORK.keeps_results:
    broker.with_result_backend(RedisAsyncResultBackend(WORK.url, serializer=ORJSONSerializer()))
task = broker.register_task(tasks.coroutine, task_name="job")
submit = task.kiq


async def result(handle: Any) -> Any:
    # It can only poll.
    return (await handle.wait_result(check_interval=0)).return_value
