"""How long a job waits between the call that submits it and its first line."""

from dataclasses import replace

from bench.errors import BenchError
from bench.figures import Figures
from bench.trial import Trial

_IDLE_JOBS, _IDLE_GAP_MS = 220, 5
_QUIET_JOBS, _QUIET_GAP_MS = 520, 3
_FLOOD = 20_000


def latency(trial: Trial) -> Figures:
    with trial.workers(trial.begin(_IDLE_JOBS)) as workers:
        workers.await_rest()
        return trial.produce("paced", 0, _IDLE_JOBS, _IDLE_GAP_MS)


def isolation(trial: Trial) -> Figures:
    """One worker serves both profiles, so they share a supervisor as well as a Redis."""
    tally = trial.begin(2 * _QUIET_JOBS + _FLOOD)
    with replace(trial, work="noop sleep").workers(tally) as workers:
        workers.await_rest()
        alone = trial.produce("paced", 0, _QUIET_JOBS, _QUIET_GAP_MS)
        replace(trial, work="sleep").produce("fill", 2 * _QUIET_JOBS, tally.jobs)
        workers.await_jobs(_QUIET_JOBS + 100)
        flooded = trial.produce("paced", _QUIET_JOBS, 2 * _QUIET_JOBS, _QUIET_GAP_MS)
        if tally.done() == tally.jobs:
            raise BenchError("the flood was over before the quiet profile had been timed")
    return {"alone_p99_ms": alone["p99_ms"], "flooded_p99_ms": flooded["p99_ms"]}
