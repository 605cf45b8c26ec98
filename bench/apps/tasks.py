"""The task that every contender runs, as a plain function and as a coroutine. It leaves its marks in the tally."""

import asyncio
import time
from pathlib import Path
from typing import Any

from bench.payloads import answer, row_class
from bench.tally import Tally
from bench.work import COLLECTED_STRIDE, PRIORITIES, Work

WORK = Work.from_environment()
FEATURE = WORK.feature
_PRIORITIES = WORK.count(PRIORITIES)

# Callers wait for these jobs as they run, so a peer that can either poll or be notified is notified.
AWAITED = FEATURE in ("call", "result", "retries")

tally = Tally(Path(WORK.tally))
tally.note_import()
_runs, _starts, _ends = tally.runs, tally.starts, tally.ends


def priority(number: int) -> int:
    """From 1. Primes scatter the numbers, so that batches, which take the priority of their first job, differ too."""
    return 1 + number * 7919 % 10_007 % _PRIORITIES


def quick(number: int, value: Any) -> Any:
    _starts[number] = time.monotonic_ns()
    _runs[number] += 1
    return answer(value)


def link(value: Any, number: int) -> Any:
    """A step of a chain, which gets the value before it first."""
    return quick(number, value)


def collect(values: list[Any]) -> tuple[int, list[Any]]:
    return len(values), values[::COLLECTED_STRIDE]


def fail_once(number: int, value: Any) -> Any:
    if not _ends[number]:
        _ends[number] = time.monotonic_ns()
        raise ValueError("the first attempt fails")
    return quick(number, value)


def sleep(number: int, value: float) -> float:
    quick(number, value)
    if value:
        time.sleep(value)
    _ends[number] = time.monotonic_ns()
    return value


async def _async_sleep(number: int, value: float) -> float:
    quick(number, value)
    if value:
        await asyncio.sleep(value)
    _ends[number] = time.monotonic_ns()
    return value


async def _async_plain(number: int, value: Any) -> Any:
    return plain(number, value)


_SLEEPS = WORK.payload.startswith("sleep")
plain: Any = sleep if _SLEEPS else fail_once if FEATURE == "retries" else quick
coroutine: Any = _async_sleep if _SLEEPS else _async_plain

# Fleet and Taskiq learn the class of the rows from the task's annotations.
if _row := row_class(WORK.payload, WORK.seed):
    for _function in (plain, coroutine):
        _function.__annotations__ |= dict.fromkeys(["value", "return"], list[_row])  # type: ignore[valid-type]
