"""What a worker with many profiles costs while it has nothing to do."""

import time
from dataclasses import replace

import psutil

from bench.figures import Figures
from bench.producer import Producer
from bench.trial import Trial

PROFILES = 20

# CPU time is counted in hundredths of a second, so this resolves a tenth of a percent.
_SECONDS = 10


def idle(trial: Trial) -> Figures:
    trial = replace(trial, app="fleet_idle_app")
    with trial.workers(trial.begin(PROFILES)) as workers, trial.producer() as producer:
        # A job for each profile first, so that the worker has the children that it would have in service.
        producer.run(Producer.queue, PROFILES)
        workers.await_jobs(PROFILES)
        workers.await_rest()
        cpu, start = workers.cpu_seconds(), time.monotonic()
        time.sleep(_SECONDS)
        share = (workers.cpu_seconds() - cpu) / (time.monotonic() - start)
        resident = psutil.Process(workers.programs[0].process.pid).memory_info().rss
    return {"percent": 100 * share, "supervisor_mb": resident / 1e6}
