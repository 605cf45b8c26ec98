"""How long a job waits between the call that submits it and its first line."""

from bench.errors import BenchError
from bench.figures import Figures
from bench.producer import Producer
from bench.trial import Trial

IDLE_JOBS, IDLE_GAP_MS = 220, 5
_QUIET_JOBS, _QUIET_GAP_MS = 520, 3
_FLOOD = 20_000


def latency(trial: Trial) -> Figures:
    with trial.workers(trial.begin(IDLE_JOBS)) as workers, trial.producer() as producer:
        workers.await_rest()
        return producer.run(Producer.paced, IDLE_JOBS, IDLE_GAP_MS)


def isolation(trial: Trial) -> Figures:
    """One worker serves both profiles, so they share a supervisor as well as a Redis."""
    tally = trial.begin(2 * _QUIET_JOBS + _FLOOD)
    with trial.workers(tally) as workers, trial.producer() as producer:
        workers.await_rest()
        alone = producer.run(Producer.paced, _QUIET_JOBS, _QUIET_GAP_MS)
        producer.run(Producer.queue, _FLOOD)
        workers.await_jobs(_QUIET_JOBS + 100)
        flooded = producer.run(Producer.paced, _QUIET_JOBS, _QUIET_GAP_MS)
        if tally.done() == tally.jobs:
            raise BenchError("the flood was over before the quiet profile had been timed")
    return {"alone_p99_ms": alone["p99_ms"], "flooded_p99_ms": flooded["p99_ms"]}
