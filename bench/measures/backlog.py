"""Does a deep queue drain as fast as a shallow one?"""

from bench.errors import BenchError
from bench.figures import Figures
from bench.measures.drain import timed_span
from bench.producer import Producer
from bench.trial import Trial

SHALLOW, DEEP = 100_000, 1_000_000


def backlog(trial: Trial) -> Figures:
    # The shallow queue is drained twice, on either side of the deep one, as a machine's speed drifts.
    before, deep, after = (_drain(trial, jobs) for jobs in (SHALLOW, DEEP, SHALLOW))
    return {"shallow_rate": (before["rate"] + after["rate"]) / 2, "deep_rate": deep["rate"], "bytes": deep["bytes"]}


def _drain(trial: Trial, jobs: int) -> Figures:
    tally = trial.begin(jobs)
    empty = trial.server.data_bytes()
    with trial.producer() as producer:
        producer.run(Producer.queue, jobs)
    size = trial.server.data_bytes() - empty
    with trial.workers(tally) as workers:
        if not (span := timed_span(trial, workers, jobs)):
            raise BenchError(f"{jobs:,} jobs were gone too soon to be timed")
    return {"rate": span.figures["rate"], "bytes": size / jobs}
