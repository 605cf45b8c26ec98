"""Huey, on a Redis list."""

import os
from collections.abc import Iterable

from huey import RedisHuey

from bench.apps import work

huey = RedisHuey("bench", url=os.environ["BENCH_URL"], results=False)
task = huey.task()(work.noop)


def submit(numbers: Iterable[int]) -> None:
    for number in numbers:
        task(number)
