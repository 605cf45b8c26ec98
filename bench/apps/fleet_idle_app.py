"""Fleet, with a profile for each job in the tally, all at default settings."""

import os
from collections.abc import Iterable

from bench.apps import work
from fleet import Fleet

app = Fleet(os.environ["BENCH_URL"])
tasks = [app.profile(f"idle-{number}", budget=4).task(work.noop) for number in range(work.tally.jobs)]


def submit(numbers: Iterable[int]) -> None:
    for number in numbers:
        tasks[number].submit(number)
