"""How long a streamed item takes from its `yield` to its reader, beside a job's wait from submit to start."""

import statistics
import time

from bench.errors import BenchError
from bench.figures import Figures
from bench.measures.flows import with_flows
from bench.measures.latency import IDLE_GAP_MS, IDLE_JOBS
from bench.producer import Producer, spread_ms
from bench.trial import Trial

_SHORT_STREAMS, _UNPAUSED_ITEMS = 40, 50_000


def stream(trial: Trial) -> Figures:
    trial = with_flows(trial)
    with trial.workers(trial.begin(IDLE_JOBS)) as workers, trial.producer() as producer:
        workers.await_rest()
        waits = producer.run(Producer.paced, IDLE_JOBS, IDLE_GAP_MS)
        return {"start_median_ms": waits["median_ms"]} | producer.run(_streams, trial.work.count(_UNPAUSED_ITEMS))


async def _streams(producer: Producer, unpaused: int) -> Figures:
    paced = await _read(producer, IDLE_JOBS, IDLE_GAP_MS)
    firsts = []
    for _ in range(_SHORT_STREAMS):
        time.sleep(IDLE_GAP_MS / 1000)
        called = time.monotonic_ns()
        [(_, arrived)] = await _read(producer, 1, 0)
        firsts.append((arrived - called) / 1e6)
    started = time.perf_counter()
    await _read(producer, unpaused, 0)
    others = {"first_ms": statistics.median(firsts), "rate": unpaused / (time.perf_counter() - started)}
    return spread_ms([(arrived - yielded) / 1e6 for yielded, arrived in paced]) | others


async def _read(producer: Producer, count: int, gap_ms: int) -> list[tuple[int, int]]:
    """When each item was yielded, and when it arrived."""
    items: list[tuple[int, int]] = []
    await producer.read_each(
        producer.app.stream(count, gap_ms / 1000), lambda yielded: items.append((yielded, time.monotonic_ns()))
    )
    if len(items) != count or items != sorted(items):
        raise BenchError(f"a stream of {count:,} items gave {len(items):,}, or gave them out of order")
    return items
