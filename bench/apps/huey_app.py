"""Huey, on a Redis list, or on a sorted set for priorities."""

from typing import Any

from huey import PriorityRedisHuey, RedisHuey

from bench.apps import tasks
from bench.apps.tasks import FEATURE, WORK
from bench.work import DELAY_SECONDS

_class = PriorityRedisHuey if FEATURE == "priorities" else RedisHuey
huey = _class(
    "bench", url=WORK.url, results=WORK.keeps_results, notify_result=tasks.AWAITED, store_intermediate_errors=False
)
task = huey.task(retries=int(FEATURE == "retries"))(tasks.plain)


def submit(number: int, value: Any) -> Any:
    if FEATURE == "delays":
        return task.schedule((number, value), delay=DELAY_SECONDS)
    if FEATURE == "priorities":
        return task(number, value, priority=tasks.priority(number))
    return task(number, value)


def result(handle: Any) -> Any:
    # Deleting the result as it is read would take a second command.
    return handle.get(blocking=True, preserve=True)
