"""Fleet, on the executor that $BENCH_EXECUTOR names."""

import os
from typing import Literal, cast

from bench.apps import work
from fleet import Fleet

executor = cast(Literal["thread", "async", "process"], os.environ["BENCH_EXECUTOR"])

app = Fleet(os.environ["BENCH_URL"])
# The budget is enforced, but is wide enough that the worker's slots are the limit.
profile = app.profile("bench", budget=1024, executor=executor)
task = profile.task(work.async_job if executor == "async" else work.job, keep_result=0)


def submit(numbers: range) -> None:
    for number in numbers:
        task.submit(number)


def submit_many(numbers: range) -> None:
    task.submit_many([(number,) for number in numbers])
