"""What Redis and the coordinator spend as things grow. The figures are named as the report shows them."""

import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

from bench.apps.fleet_scale_app import CAPPED_KEYS, WINDOW_KEYS, nothing
from bench.figures import Figures
from bench.measures.rig import Rig, seconds_for, with_rig
from bench.processes import cpu_seconds, running

_DUE, _SCHEDULES, _PROFILES = 100_000, 20_000, 1000


@with_rig
def due_at_once(rig: Rig) -> Figures:
    rig.tasks["bulk"].options(at=datetime.now(UTC) + timedelta(seconds=5)).submit_many([()] * _DUE)
    _, slowest = _run_all(rig, _DUE, 1)
    return {f"{_DUE:,} jobs fall due at one instant and run: the slowest script call, ms": slowest}


@with_rig
def due_schedules(rig: Rig) -> Figures:
    """Each falls due a moment after it is put, and then not for a minute, so all are overdue as the workers start."""
    count = rig.trial.work.count(_SCHEDULES)
    for number in range(count):
        rig.app.schedules.put(number, rig.tasks["bulk"], cron=f"{(int(time.time()) + 2) % 60} * * * * *")
    time.sleep(2)
    seconds, slowest = _run_all(rig, count, 2)
    return {
        f"{count:,} schedules are due: two workers have run all their jobs after, s": seconds,
        "The same: the slowest script call, ms": slowest,
        "rate": count / seconds,
    }


def _run_all(rig: Rig, jobs: int, count: int) -> tuple[float, float]:
    """The seconds that it takes, and the slowest script call."""
    rig.trial.server.client.config_resetstat()
    with rig.workers("bulk", count) as workers:
        seconds = seconds_for(
            lambda: workers.await_that(lambda: rig.app.metrics()["bulk"].succeeded >= jobs, "jobs were left")
        )
    return seconds, rig.trial.server.script_ms()["slowest_script_ms"]


@with_rig
def capped_keys(rig: Rig) -> Figures:
    def with_keys(keys: int) -> float:
        profile = f"capped{keys}"
        task = rig.tasks[profile]
        # For each key, one job that holds its slot and one that waits for it.
        for key in [*range(keys)] * 2:
            task.options(key=str(key)).submit(600)
        with rig.workers(profile, options=f"--slots {keys + 1}") as workers:
            workers.await_that(lambda: rig.app.metrics()[profile].in_flight == keys, "not all keys were running")
            workers.await_rest()
            return _script_microseconds(rig, partial(task.options(key="free").call, 0))

    return {f"Redis's time for a `call` beside {keys:,} keys at their cap, µs": with_keys(keys) for keys in CAPPED_KEYS}


def _script_microseconds(rig: Rig, action: Callable[[], object]) -> float:
    """Redis's own time in scripts for one run of the action: the median of several spells."""
    client, spent = rig.trial.server.client, list[float]()
    for _ in range(15):
        client.config_resetstat()
        for _ in range(20):
            action()
        spent.append(client.info("commandstats")["cmdstat_evalsha"]["usec"] / 20)
    return statistics.median(spent)


@with_rig
def open_windows(rig: Rig) -> Figures:
    def with_keys(keys: int) -> float:
        client, profile = rig.trial.server.client, f"windows{keys}"
        for key in range(keys):
            rig.tasks[profile].add(key, 1, id=1)
        with rig.workers(profile, options="--poll-interval 10ms"):
            client.config_resetstat()
            time.sleep(1.5)
            return float(client.info("commandstats")["cmdstat_evalsha"]["usec_per_call"])

    return {f"Redis's time for a worker's poll with {keys:,} open windows, µs": with_keys(keys) for keys in WINDOW_KEYS}


@with_rig
def coordinator(rig: Rig) -> Figures:
    tasks = [rig.app.profile(f"p{number}", budget=8).task(nothing) for number in range(_PROFILES)]
    figures, queued = {}, 0
    for backlog in (1, 1000):
        for task in tasks:
            task.submit_many([()] * (backlog - queued))
        queued, work = backlog, f"{_PROFILES:,} profiles and {_PROFILES * backlog:,} jobs queued"
        figures[f"A coordinator's share of a core, with {work}, %"] = _coordinator_percent(rig)
    return figures


def _coordinator_percent(rig: Rig) -> float:
    command = ["fleet", "coordinator", "--no-http", "--url", rig.trial.work.url]
    with running(command, rig.trial.folder / "coordinator.log", rig.trial.environment()) as program:
        time.sleep(2)
        cpu, started = cpu_seconds([program]), time.monotonic()
        time.sleep(4)
        if program.process.poll() is not None:
            raise program.failure("the coordinator exited")
        return 100 * (cpu_seconds([program]) - cpu) / (time.monotonic() - started)
