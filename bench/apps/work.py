"""The tasks that every contender runs. They leave their marks in the tally at $BENCH_TALLY.

$BENCH_WORK chooses: "noop"; "value", whose result is kept; or "sleep", which runs under a fleet-wide budget.
Each is written out as a coroutine too, so that neither kind pays for a call that the other does not.
"""

import asyncio
import os
import time
from pathlib import Path

from bench.contenders import SLEEP_SECONDS
from bench.tally import Tally

KIND = os.environ["BENCH_WORK"]

tally = Tally(Path(os.environ["BENCH_TALLY"]))
tally.note_import()
_runs, _starts, _ends = tally.runs, tally.starts, tally.ends


def noop(number: int) -> None:
    _starts[number] = time.monotonic_ns()
    _runs[number] += 1


async def async_noop(number: int) -> None:
    _starts[number] = time.monotonic_ns()
    _runs[number] += 1


def value(number: int) -> int:
    _starts[number] = time.monotonic_ns()
    _runs[number] += 1
    return number


async def async_value(number: int) -> int:
    _starts[number] = time.monotonic_ns()
    _runs[number] += 1
    return number


def sleep(number: int) -> None:
    _starts[number] = time.monotonic_ns()
    time.sleep(SLEEP_SECONDS)
    _ends[number] = time.monotonic_ns()
    _runs[number] += 1


async def async_sleep(number: int) -> None:
    _starts[number] = time.monotonic_ns()
    await asyncio.sleep(SLEEP_SECONDS)
    _ends[number] = time.monotonic_ns()
    _runs[number] += 1
