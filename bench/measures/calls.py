"""What a caller waits for: a result, a slot, or many submits at once."""

import math
from collections.abc import Callable

from bench.figures import Figures
from bench.payloads import payload_of
from bench.producer import Producer
from bench.producer_process import ProducerProcess
from bench.trial import Trial

_GATHERED = 10_000


def in_caller(trial: Trial) -> Figures:
    """`slot` or `dispatch`, with no worker."""
    trial.begin()
    with trial.producer() as producer:
        return producer.run(Producer.one_at_a_time, trial.work.feature, trial.seconds)


def gather(trial: Trial) -> Figures:
    trial.begin()
    with trial.producer() as producer:
        producer.run(Producer.gather, 100, 0.01)
        return producer.run(Producer.gather, trial.work.count(_GATHERED), trial.seconds)


def call(trial: Trial) -> Figures:
    return _with_workers(
        trial, lambda producer, share: producer.run(Producer.one_at_a_time, "call", share * trial.seconds)
    )


def submit_then_read(trial: Trial) -> Figures:
    # Those who read one result at a time gain nothing from a long batch, and would take long over it.
    batch = payload_of(trial.work).batch
    slow = trial.contender.is_peer or trial.work.feature == "retries"
    count = 1 if trial.contender.is_command else batch // 2 if slow else batch * 10

    def act(producer: ProducerProcess, share: float) -> Figures:
        return producer.run(Producer.submit_then_read, math.ceil(share * count), share * trial.seconds)

    return _with_workers(trial, act)


def _with_workers(trial: Trial, act: Callable[[ProducerProcess, float], Figures]) -> Figures:
    """`act` takes a share of the whole work. A fifth goes first and is not timed, since it starts the children."""
    with trial.workers(trial.begin()) as workers, trial.producer() as producer:
        act(producer, 0.2)
        workers.await_rest()
        return act(producer, 1)
