"""Dramatiq, with its default middleware, which stores no results."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench.apps import work

broker = RedisBroker(url=os.environ["BENCH_URL"])
dramatiq.set_broker(broker)
task = dramatiq.actor(work.job)


def submit(numbers: range) -> None:
    for number in numbers:
        task.send(number)
