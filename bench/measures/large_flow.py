"""Does a step of a large fan-in cost what one of a smaller fan-in does, and does any script hold Redis up?"""

import time
from collections.abc import Callable
from typing import Any

from bench.errors import BenchError
from bench.figures import Figures
from bench.measures.flows import check_fan_in, run_fan_in, with_flows
from bench.producer import Producer
from bench.trial import Trial

SMALLER, LARGE = 10_000, 100_000
# The parts of a flow's life. A second flow is cancelled when a tenth of its steps have run.
PHASES = ("submit", "run", "result", "forget", "cancel")

_WARM_UP = 2000
# Redis's own statistics take less than this.
_STATISTICS_BYTES = 1_000_000
# Workers clear up after a cancel and a forget. They have finished once a spell of this length has so few scripts.
_SPELL, _IDLE_SCRIPTS = 0.2, 10


def large_flow(trial: Trial, *, across: bool) -> Figures:
    trial = with_flows(trial)
    with trial.workers(trial.begin()) as workers, trial.producer() as producer:
        producer.run(run_fan_in, _WARM_UP, {"across": across})
        workers.await_rest()
        # The smaller flow runs on either side of the large one, as a machine's speed drifts.
        before, large, after = (producer.run(_life, steps, across) for steps in (SMALLER, LARGE, SMALLER))
        cancelled = producer.run(_cancel, across)
    return {"smaller_step_us": (before["step_us"] + after["step_us"]) / 2} | large | cancelled


async def _life(producer: Producer, steps: int, across: bool) -> Figures:
    server, figures = producer.server, Figures()

    def phase(name: str, action: Callable[[], Any]) -> Any:
        server.client.config_resetstat()
        value = action()
        figures[f"{name}_script_ms"] = server.script_ms()["slowest_script_ms"]
        return value

    calls = [producer.next_call() for _ in range(steps)]
    empty, started = server.data_bytes(), time.perf_counter()
    job = phase("submit", producer.app.fan_in_flow(calls, across).submit)
    figures["submit_step_us"] = (time.perf_counter() - started) / steps * 1e6
    phase("run", job.wait)
    collected = phase("result", job.result)
    figures["step_us"] = (time.perf_counter() - started) / steps * 1e6
    check_fan_in(producer, calls, collected)
    phase("forget", lambda: _clear_up(producer, job.forget))
    if (left := server.data_bytes() - empty) > _STATISTICS_BYTES:
        raise BenchError(f"a flow that was forgotten left {left:,} bytes in Redis")
    return figures


async def _cancel(producer: Producer, across: bool) -> Figures:
    calls = [producer.next_call() for _ in range(LARGE)]
    job = producer.app.fan_in_flow(calls, across).submit()
    while not producer.tally.runs[calls[LARGE // 10][0]]:
        time.sleep(0.01)
    producer.server.client.config_resetstat()
    _clear_up(producer, job.cancel)
    if job.status() != "cancelled" or producer.tally.runs[calls[-1][0]]:
        raise BenchError("a flow that was cancelled ran all its steps")
    _clear_up(producer, job.forget)
    return {"cancel_script_ms": producer.server.script_ms()["slowest_script_ms"]}


def _clear_up(producer: Producer, action: Callable[[], object]) -> None:
    """Also waits for the work that the action leaves to the workers."""
    action()
    before = float("-inf")
    while (now := producer.server.script_calls()) - before > _IDLE_SCRIPTS:
        before = now
        time.sleep(_SPELL)
