"""What a step of a flow costs. Each flow is timed from before it is built until its value has been read."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from bench.errors import BenchError
from bench.figures import Figures
from bench.producer import Producer
from bench.trial import Trial
from bench.work import COLLECTED_STRIDE

# By payload, the steps of a fan-in, and the lengths of the chains.
FAN_IN_STEPS = {"small": 3000, "nested": 1000, "bytes": 20}
CHAIN_STEPS = {"small": (10, 200), "nested": (10,)}
# A Celery message carries all the steps that follow it, so its time for a step grows with the chain.
LONG_CHAIN_STEPS = 1000

# Runs one flow of that many steps, and checks it. The last argument is passed on to the module in apps/.
_Flow = Callable[[Producer, int, dict[str, bool]], Awaitable[None]]


def fan_in(trial: Trial) -> Figures:
    return _measure(trial, run_fan_in, [FAN_IN_STEPS[trial.work.payload]])


def chain(trial: Trial) -> Figures:
    return _measure(trial, _run_chain, CHAIN_STEPS[trial.work.payload])


def long_chain(trial: Trial) -> Figures:
    return _measure(trial, _run_chain, [LONG_CHAIN_STEPS])


def with_flows(trial: Trial) -> Trial:
    return replace(trial, app=f"{trial.contender.library}_flow_app")


def rate_name(steps: int, *, across: bool = False) -> str:
    """Of the figure that has the steps a second. `steps` is the usual number, at any size."""
    return f"{'across' if across else 'rate'}_{steps}"


def _measure(trial: Trial, flow: _Flow, lengths: Sequence[int]) -> Figures:
    """A peer has only the case that suits it best, with all steps in one queue."""
    trial, figures = with_flows(trial), Figures()
    cases = [(steps, across) for steps in lengths for across in ([False] if trial.contender.is_peer else [False, True])]
    with trial.workers(trial.begin()) as workers, trial.producer() as producer:
        # Shorter flows go first and are not timed, since they start the children.
        for _ in range(2):
            producer.run(_time, flow, max(4, lengths[0] // 20), cases[-1][1], 0.1 * trial.seconds)
        workers.await_rest()
        for steps, across in cases:
            timed = producer.run(_time, flow, trial.work.count(steps), across, trial.seconds / len(lengths) / 2)
            name = rate_name(steps, across=across)
            figures |= {name: timed["rate"]} | {f"{name}_{cpu}": timed[cpu] for cpu in ("producer_us", "redis_us")}
    return figures


async def _time(producer: Producer, flow: _Flow, steps: int, across: bool, seconds: float) -> Figures:
    options = {"across": True} if across else {}
    return await producer.time_steps(lambda: flow(producer, steps, options), steps, seconds, producer.tally.jobs)


async def run_fan_in(producer: Producer, steps: int, options: dict[str, bool]) -> None:
    calls = [producer.next_call() for _ in range(steps)]
    check_fan_in(producer, calls, await producer.function("fan_in")(calls, **options))


def check_fan_in(producer: Producer, calls: list[tuple[int, Any]], collected: tuple[int, list[Any]]) -> None:
    count, sample = collected
    if count != len(calls):
        raise BenchError(f"a fan-in of {len(calls):,} steps collected {count:,} values")
    producer.check_results({call[0]: value for call, value in zip(calls[::COLLECTED_STRIDE], sample, strict=True)})
    if producer.tally.runs[calls[0][0] : calls[-1][0] + 1] != b"\1" * count:
        raise BenchError("a step of a fan-in did not run exactly once")


async def _run_chain(producer: Producer, steps: int, options: dict[str, bool]) -> None:
    numbers, values = zip(*(producer.next_call() for _ in range(steps)), strict=True)
    producer.check_results({numbers[0]: await producer.function("call_chain")(numbers, values[0], **options)})
    starts = [0, *producer.tally.starts[numbers[0] : numbers[-1] + 1]]
    if any(earlier >= later for earlier, later in itertools.pairwise(starts)):
        raise BenchError("the steps of a chain did not all run, in their order")
