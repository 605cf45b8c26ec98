"""A producer fills an empty Redis, and then the workers drain it."""

import time
from dataclasses import replace
from functools import partial

from bench.figures import Figures
from bench.sizing import long_enough
from bench.trial import Trial

# The share of the jobs that run before the clock starts, while threads and connections come up.
_WARM_UP = 0.2

# How long workers stay after the last job, to report it, and so that a job that is queued twice shows.
_LINGER = 0.1


def drain(trial: Trial) -> Figures:
    return long_enough(("drain", trial.contender.name), trial.contender.jobs, partial(fill_and_drain, trial))


def results(trial: Trial) -> Figures:
    """Straight after a plain drain of as many jobs, as a machine's speed drifts within a round."""
    plain_rate = drain(trial)["rate"]
    return {**drain(replace(trial, work="value")), "plain_rate": plain_rate}


def fill_and_drain(trial: Trial, jobs: int) -> Figures:
    tally, warm_up = trial.begin(jobs), int(jobs * _WARM_UP)
    # Filling is not timed, so it never goes by way of a proxy.
    replace(trial, url=trial.server.url).produce("fill", 0, jobs)
    redis_cpu = trial.server.cpu_seconds()
    with trial.workers(tally) as workers:
        workers.await_jobs(warm_up)
        worker_cpu, left = workers.cpu_seconds(), jobs - tally.done()
        workers.await_jobs(jobs)
        time.sleep(_LINGER)
        redis_cpu, worker_cpu = trial.server.cpu_seconds() - redis_cpu, workers.cpu_seconds() - worker_cpu
    timed = tally.span(warm_up, jobs)
    return {
        "rate": timed.jobs / timed.seconds if timed.jobs else 0,
        "redis_us": redis_cpu / jobs * 1e6,
        "worker_us": worker_cpu / max(left, 1) * 1e6,
        "seconds": timed.seconds,
    }
