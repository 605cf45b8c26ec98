"""Does a deep queue drain as fast as a shallow one?"""

from bench.errors import BenchError
from bench.figures import Figures
from bench.trial import Trial

SHALLOW, DEEP = 100_000, 1_000_000
_WARM_UP = 20_000


def backlog(trial: Trial) -> Figures:
    # The shallow queue is soon gone, so it is drained twice, on either side of the deep one.
    before, deep, after = (
        _drain(trial, SHALLOW, SHALLOW),
        _drain(trial, DEEP, 2 * SHALLOW),
        _drain(trial, SHALLOW, SHALLOW),
    )
    return {
        "shallow_rate": (before["timed"] + after["timed"]) / (before["seconds"] + after["seconds"]),
        "deep_rate": deep["timed"] / deep["seconds"],
        "bytes": deep["bytes"],
    }


def _drain(trial: Trial, queued: int, run: int) -> Figures:
    tally = trial.begin(queued)
    empty = trial.server.data_bytes()
    trial.produce("fill", 0, queued)
    size = trial.server.data_bytes() - empty
    with trial.workers(tally) as workers:
        workers.await_jobs(run)
    timed = tally.span(_WARM_UP, run)
    if timed.jobs < run / 2:
        raise BenchError("the worker was still starting processes when half of the jobs had run")
    return {"timed": timed.jobs, "seconds": timed.seconds, "bytes": size / queued}
