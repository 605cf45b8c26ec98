"""Huey, on a Redis list."""

import os

from huey import RedisHuey

from bench.apps import work

huey = RedisHuey("bench", url=os.environ["BENCH_URL"], results=False)
task = huey.task()(work.job)


def submit(numbers: range) -> None:
    for number in numbers:
        task(number)
