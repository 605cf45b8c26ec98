"""Dramatiq, with its default middleware and that for results."""

import time
from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.rate_limits import ConcurrentRateLimiter
from dramatiq.rate_limits.backends import RedisBackend
from dramatiq.results import Results, backends

from bench.apps import tasks
from bench.apps.tasks import FEATURE, WORK
from bench.work import BUDGET, DELAY_SECONDS

_TRIES = 1000

dramatiq.set_encoder(dramatiq.PickleEncoder() if WORK.serializer == "pickle" else dramatiq.JSONEncoder())
broker = RedisBroker(url=WORK.url)
dramatiq.set_broker(broker)
_results = backends.RedisBackend(url=WORK.url)
if WORK.keeps_results:
    broker.add_middleware(Results(backend=_results, store_results=True))
_limiter = ConcurrentRateLimiter(RedisBackend(url=WORK.url), "budget", limit=BUDGET)


def limited(number: int, value: float) -> float:
    """Waits for the limiter in its thread, which fills more of the budget than a retry through the queue."""
    for _ in range(_TRIES):
        with _limiter.acquire(raise_on_failure=False) as acquired:
            if acquired:
                return tasks.sleep(number, value)
        time.sleep(0.001)
    raise dramatiq.Retry(delay=1)


task = dramatiq.actor(limited if FEATURE == "budget" else tasks.plain, min_backoff=1, max_backoff=1)
_delay = int(DELAY_SECONDS * 1000) if FEATURE == "delays" else None


def submit(number: int, value: Any) -> Any:
    return task.send_with_options(args=(number, value), delay=_delay)


def result(message: Any) -> Any:
    return message.get_result(backend=_results, block=True)


def slot(number: int, value: Any) -> None:
    with _limiter.acquire():
        pass
