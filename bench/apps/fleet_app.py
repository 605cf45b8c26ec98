"""Fleet, on the executor that $BENCH_EXECUTOR names, with a profile for each kind of work in $BENCH_WORK."""

import os
from collections.abc import Callable, Iterable
from typing import Any, Literal, cast

from bench.apps import work
from bench.contenders import BUDGET
from fleet import Fleet, Task

executor = cast(Literal["thread", "async", "process"], os.environ["BENCH_EXECUTOR"])
app = Fleet(os.environ["BENCH_URL"])


def _declare(kind: str) -> Task[..., Any]:
    # The wide budget is enforced too, but the worker's slots are the limit.
    profile = app.profile(kind, budget=BUDGET if kind == "sleep" else 1024, executor=executor)
    function: Callable[[int], object] = getattr(work, f"async_{kind}" if executor == "async" else kind)
    return profile.task(function, name="job", keep_result=3600 if kind == "value" else 0)


task, *_ = map(_declare, work.KIND.split())


def submit(numbers: Iterable[int]) -> None:
    for number in numbers:
        task.submit(number)


def submit_many(numbers: Iterable[int]) -> None:
    task.submit_many([(number,) for number in numbers])
