"""Submits jobs from a process of its own: `python -m bench.producer APP OUTPUT ACTION [NUMBER]...`.

An action that times single submits hands the app a generator. So the app connects once, in its own
way, and the clock is read between one submit and the next.
"""

import importlib
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import redis

from bench.apps.work import tally
from bench.figures import Figures
from bench.server import Server

_FILL_BATCH, _BATCH = 10_000, 2000
_TIMED_SECONDS = 1
_MOST_TIMED = 1_000_000

# Untimed: these open connections, load scripts and start children.
_WARM_UP = 20

# How many gaps a job may take to start.
_MOST_GAPS = 5000


def fill(app: ModuleType, first: int, stop: int) -> Figures:
    submit = getattr(app, "submit_many", app.submit)
    for start in range(first, stop, _FILL_BATCH):
        submit(range(start, min(start + _FILL_BATCH, stop)))
    return {}


def singly(app: ModuleType) -> Figures:
    server, figures = _server(), {}

    def numbers() -> Iterator[int]:
        yield from range(_WARM_UP)
        memory, cpu, start = server.data_bytes(), server.cpu_seconds(), time.perf_counter()
        for count in range(1, _MOST_TIMED):
            yield _WARM_UP + count
            if (seconds := time.perf_counter() - start) > _TIMED_SECONDS:
                break
        figures["rate"] = count / seconds
        figures["redis_us"] = (server.cpu_seconds() - cpu) / count * 1e6
        figures["bytes"] = (server.data_bytes() - memory) / count

    app.submit(numbers())
    return figures


def singly_then_in_batches(app: ModuleType) -> Figures:
    figures = singly(app)
    if not hasattr(app, "submit_many"):
        return figures
    server = _server()
    app.submit_many(range(_WARM_UP))
    cpu, start = server.cpu_seconds(), time.perf_counter()
    for count in range(_BATCH, _MOST_TIMED, _BATCH):
        app.submit_many(range(count - _BATCH, count))
        if (seconds := time.perf_counter() - start) > _TIMED_SECONDS:
            break
    return figures | {"batch_rate": count / seconds, "batch_redis_us": (server.cpu_seconds() - cpu) / count * 1e6}


def paced(app: ModuleType, first: int, stop: int, gap_ms: int) -> Figures:
    """Submits each job once the last has started, and times from the call to the task's first line."""
    waits: list[float] = []

    def numbers() -> Iterator[int]:
        for number in range(first, stop):
            called = time.monotonic_ns()
            yield number
            _await_start(number, gap_ms)
            waits.append((tally.starts[number] - called) / 1e6)

    app.submit(numbers())
    timed = waits[min(_WARM_UP, len(waits) // 2) :]
    return {"median_ms": statistics.median(timed), "p99_ms": statistics.quantiles(timed, n=100, method="inclusive")[98]}


def _await_start(number: int, gap_ms: int) -> None:
    for _ in range(_MOST_GAPS):
        # Uneven, so that submits do not fall into step with a worker's poll.
        time.sleep(gap_ms * random.uniform(0.7, 1.3) / 1000)
        if tally.runs[number]:
            return
    sys.exit(f"job {number} did not start")


def _server() -> Server:
    url = os.environ["BENCH_URL"]
    return Server(url, redis.Redis.from_url(url))


_ACTIONS: list[Callable[..., Figures]] = [fill, singly, singly_then_in_batches, paced]

if __name__ == "__main__":
    module, output, name, *arguments = sys.argv[1:]
    [action] = (each for each in _ACTIONS if each.__name__ == name)
    Path(output).write_text(json.dumps(action(importlib.import_module(module), *map(int, arguments))))
