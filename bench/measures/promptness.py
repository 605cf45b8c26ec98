"""How long real workers and callers take to act. The figures are named as the report shows them."""

import os
import signal
import time

from bench.apps.fleet_scale_app import TIMEOUT, WAYS
from bench.figures import Figures
from bench.measures.rig import Rig, seconds_for, with_rig


@with_rig
def timeouts(rig: Rig) -> Figures:
    figures = {}
    for executor in ("process", "thread", "async"):
        with rig.workers(executor):
            infos = [rig.tasks[executor].submit(way).wait(30) for way in WAYS]
        slowest = max((info.finished_at - info.started_at).total_seconds() for info in infos)
        figures[f"A {TIMEOUT} s timeout is reported, {executor} executor, slowest of four ways to hang, s"] = slowest
    return figures


@with_rig
def fallbacks(rig: Rig) -> Figures:
    guarded, redis = rig.tasks["guarded"], rig.trial.server.client.info("server")["process_id"]
    took = {"no worker": seconds_for(guarded.call)}
    # If that call was slow to submit its job, the job expires a moment after the caller has fallen back.
    time.sleep(0.5)
    guarded.options(deadline=600).submit()
    took["a full queue"] = seconds_for(guarded.call)
    os.kill(redis, signal.SIGSTOP)
    try:
        took["Redis frozen"] = seconds_for(guarded.call)
    finally:
        os.kill(redis, signal.SIGCONT)
    return {f"`call` with a 0.5 s deadline falls back, with {case}, s": seconds for case, seconds in took.items()}


@with_rig
def recovery(rig: Rig) -> Figures:
    with rig.workers("mortal", 2) as workers:
        job = rig.tasks["mortal"].submit()
        workers.await_that(lambda: job.status() == "running", "the job had not started")
        [victim] = (each for each in workers.programs if f":{each.process.pid}:" in job.info().worker)
        victim.process.kill()
        return {"A killed worker's job has run again, with a 2 s lease, s": seconds_for(lambda: job.wait(30))}


@with_rig
def rate(rig: Rig) -> Figures:
    with rig.workers("rated", 5):
        jobs = rig.tasks["rated"].submit_many([()] * 300)
        jobs[-1].wait(30)
        starts = sorted(job.wait(30).started_at.timestamp() for job in jobs)[100:]
    return {
        "Five workers under `rate=50`: starts a second": (len(starts) - 1) / (starts[-1] - starts[0]),
        "The same: the most in any second": max(sum(0 <= other - start < 1 for other in starts) for start in starts),
    }
