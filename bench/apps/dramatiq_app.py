"""Dramatiq, with its default middleware, which stores no results."""

import os
import time
from collections.abc import Iterable

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.rate_limits import ConcurrentRateLimiter
from dramatiq.rate_limits.backends import RedisBackend

from bench.apps import work
from bench.contenders import BUDGET

_TRIES = 1000

broker = RedisBroker(url=os.environ["BENCH_URL"])
dramatiq.set_broker(broker)
limiter = ConcurrentRateLimiter(RedisBackend(url=os.environ["BENCH_URL"]), "budget", limit=BUDGET)


def limited(number: int) -> None:
    """Waits for the limiter in its thread, which fills more of the budget than a retry through the queue."""
    for _ in range(_TRIES):
        with limiter.acquire(raise_on_failure=False) as acquired:
            if acquired:
                work.sleep(number)
                return
        time.sleep(0.001)
    raise dramatiq.Retry(delay=1)


task = dramatiq.actor(limited if work.KIND == "sleep" else work.noop)


def submit(numbers: Iterable[int]) -> None:
    for number in numbers:
        task.send(number)
