"""How much of a fleet-wide budget three workers keep in use, by the jobs' own records."""

from dataclasses import replace
from functools import partial
from itertools import accumulate

from bench.contenders import BUDGET
from bench.figures import Figures
from bench.sizing import long_enough
from bench.tally import Tally
from bench.trial import Trial

_WORKERS = 3
_JOBS, _JOBS_OF_PEER = 1600, 1000

# Jobs that are not timed: the first cover start-up, and the last keep work waiting to the end.
_HEAD, _TAIL = 200, 50


def budget(trial: Trial) -> Figures:
    jobs = _JOBS_OF_PEER if trial.contender.is_peer else _JOBS
    return long_enough(("budget", trial.contender.name), jobs, partial(_contend, replace(trial, work="sleep")))


def _contend(trial: Trial, jobs: int) -> Figures:
    tally = trial.begin(jobs)
    trial.produce("fill", 0, jobs)
    with trial.workers(tally, _WORKERS) as workers:
        workers.await_jobs(jobs)
    timed = tally.span(_HEAD, jobs - _TAIL)
    busy = sum(
        max(0, min(end, timed.until) - max(start, timed.since))
        for start, end in zip(tally.starts, tally.ends, strict=True)
    )
    percent = 100 * busy / (BUDGET * (timed.until - timed.since)) if timed.jobs else 0
    return {"percent": percent, "peak": _peak(tally), "seconds": timed.seconds}


def _peak(tally: Tally) -> int:
    """The most jobs that ran at once, timed or not."""
    steps = sorted([*((start, 1) for start in tally.starts), *((end, -1) for end in tally.ends)])
    return max(accumulate(change for _, change in steps))
