"""The task that every contender runs. It only leaves its mark in the tally at $BENCH_TALLY."""

import os
import time
from pathlib import Path

from bench.tally import Tally

_tally = Tally(Path(os.environ["BENCH_TALLY"]))
_runs, _times = _tally.runs, _tally.times


def job(number: int) -> None:
    _times[number] = time.monotonic_ns()
    _runs[number] += 1


# Written out again, so that neither kind of task pays for a call that the other does not.
async def async_job(number: int) -> None:
    _times[number] = time.monotonic_ns()
    _runs[number] += 1
