"""The throughput trial: a producer fills an empty Redis, and then one worker command drains it."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from bench.contenders import Contender
from bench.processes import Program, running
from bench.server import Server
from bench.tally import Tally

# Each half of a trial is given up after this many seconds, plus the time its jobs take at the slowest rate.
_PATIENCE = 30
_SLOWEST_RATE = 200

# How long the worker stays after the last job, so that a job that is queued twice shows.
_LINGER = 0.2


def throughput(contender: Contender, server: Server, folder: Path, jobs: int) -> dict[str, float]:
    server.client.flushall()
    tally = Tally.create(folder / "tally", jobs)
    environment = {**contender.environment, "BENCH_URL": server.url, "BENCH_TALLY": str(folder / "tally")}
    limit = _PATIENCE + jobs / _SLOWEST_RATE

    figures = _fill(contender, folder, environment, jobs, limit)
    with running(contender.worker, folder / "worker.log", environment) as worker:
        _await_drain(worker, tally, limit)
        time.sleep(_LINGER)
    if repeated := tally.repeated():
        raise worker.failure(f"the worker ran {repeated:,} of {jobs:,} jobs more than once")
    return {"drain": tally.rate(), **figures}


def _fill(
    contender: Contender, folder: Path, environment: Mapping[str, str], jobs: int, limit: float
) -> dict[str, float]:
    output = folder / "producer.json"
    command = [sys.executable, "-m", "bench.producer", contender.app, str(jobs), str(output)]
    with running(command, folder / "producer.log", environment) as producer:
        try:
            if producer.process.wait(limit) != 0:
                raise producer.failure("the producer failed")
        except subprocess.TimeoutExpired:
            raise producer.failure(f"the producer took over {limit:.0f} s") from None
    return dict(json.loads(output.read_text()))


def _await_drain(worker: Program, tally: Tally, limit: float) -> None:
    deadline = time.monotonic() + limit
    while missing := tally.missing():
        if worker.process.poll() is not None:
            raise worker.failure(f"the worker exited with {missing:,} jobs not run")
        if time.monotonic() > deadline:
            raise worker.failure(f"the worker had not run {missing:,} jobs after {limit:.0f} s")
        time.sleep(0.1)
