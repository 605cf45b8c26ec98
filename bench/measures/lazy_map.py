"""Does `map` keep up with a plain drain, and does memory stay flat while it runs?"""

import itertools
import statistics
import time
from collections.abc import Sequence
from typing import Any

import psutil

from bench.errors import BenchError
from bench.figures import Figures
from bench.measures.drain import drain
from bench.measures.flows import with_flows
from bench.payloads import answer
from bench.producer import Producer
from bench.trial import Trial

# For each second of --seconds, up to the first.
_INPUTS = 1_000_000
_WARM_UP = 10_000
# How often memory is read.
_READINGS = 100


def lazy_map(trial: Trial) -> Figures:
    inputs, mapping = int(_INPUTS * min(1, trial.seconds)), with_flows(trial)
    # The plain drain runs on either side, as a machine's speed drifts.
    before = drain(trial)
    with mapping.workers(trial.begin(_WARM_UP + inputs)) as workers, mapping.producer() as producer:
        producer.run(_map, 0, _WARM_UP)
        workers.await_rest()
        figures = producer.run(_map, _WARM_UP, inputs)
        if workers.tally.done() != workers.tally.jobs:
            raise BenchError("`map` gave the result of a job that had not run")
    return figures | {"inputs": inputs, "drain_rate": (before["rate"] + drain(trial)["rate"]) / 2}


async def _map(producer: Producer, first: int, inputs: int) -> Figures:
    process, answers = psutil.Process(), itertools.cycle([answer(value) for value in producer.values])
    caller, redis, count = [process.memory_info().rss], [producer.server.data_bytes()], 0

    def take(result: Any) -> None:
        nonlocal count
        if result != next(answers):
            raise BenchError(f"input {count} of `map` gave a wrong result: {result!r:.200}")
        count += 1
        if count % (inputs // _READINGS) == 0:
            caller.append(process.memory_info().rss)
            redis.append(producer.server.data_bytes())

    started = time.perf_counter()
    await producer.read_each(
        producer.app.map_jobs(range(first, first + inputs), itertools.cycle(producer.values)), take
    )
    rate = inputs / (time.perf_counter() - started)
    if count != inputs:
        raise BenchError(f"`map` gave {count:,} results for {inputs:,} inputs")
    memory = {"caller": caller, "redis": redis}
    return (
        {"rate": rate}
        | {f"{name}_peak_mb": (max(readings) - readings[0]) / 1e6 for name, readings in memory.items()}
        | {f"{name}_growth_mb": growth(readings) / 1e6 for name, readings in memory.items()}
    )


def growth(readings: Sequence[int]) -> float:
    """From the second tenth of the readings, by when buffers have their size, to the last tenth."""
    tenth = len(readings) // 10
    return statistics.median(readings[-tenth:]) - statistics.median(readings[tenth : 2 * tenth])
