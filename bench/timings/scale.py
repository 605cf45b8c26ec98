"""What Redis and the coordinator spend as things grow."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from bench.processes import cpu_seconds, running
from bench.timings.rig import Rig, Row, until
from fleet import Fleet


def due_at_once(rig: Rig) -> Iterator[Row]:
    client, tasks = rig.server.client, rig.tasks
    tasks.bulk.options(at=datetime.now(UTC) + timedelta(seconds=10)).submit_many([()] * 100_000)
    client.config_set("slowlog-log-slower-than", 2000)
    client.config_set("slowlog-max-len", 10_000)
    client.slowlog_reset()
    with rig.workers(1, "-p", "bulk", "--slots", "32"):
        until(lambda: tasks.app.metrics()["bulk"].succeeded == 100_000)
    slowest = max((entry["duration"] for entry in client.slowlog_get(10_000)), default=2000)
    yield "100,000 jobs fall due at one instant and run: the slowest script call", f"{slowest / 1000:.1f} ms"


def capped_keys(rig: Rig) -> Iterator[Row]:
    def with_keys(keys: int) -> str:
        task, profile = rig.tasks.capped[keys], f"capped{keys}"
        # For each key, one job that holds its slot and one that waits for it.
        for key in [*range(keys)] * 2:
            task.options(key=str(key)).submit(600)
        with rig.workers(1, "-p", profile, "--slots", str(keys + 1)):
            until(lambda: rig.tasks.app.metrics()[profile].in_flight == keys)
            return f"{rig.script_microseconds(partial(task.options(key='free').call, 0)):.0f} µs"

    spent = ", ".join(map(with_keys, rig.tasks.capped))
    yield "Redis's time for a `call`: beside 10 keys at their cap, and beside 10,000", spent


def open_windows(rig: Rig) -> Iterator[Row]:
    def with_keys(keys: int) -> str:
        for key in range(keys):
            rig.tasks.windows[keys].add(key, 1, id=1)
        with rig.workers(1, "-p", f"windows{keys}", "--poll-interval", "10ms"):
            rig.server.client.config_resetstat()
            time.sleep(3)
            return f"{rig.server.client.info('commandstats')['cmdstat_evalsha']['usec_per_call']:.0f} µs"

    spent = ", ".join(map(with_keys, rig.tasks.windows))
    yield "Redis's time for an idle worker's poll: with 10 open window keys, and with 100,000", spent


def coordinator(rig: Rig) -> Iterator[Row]:
    def share_of_a_core() -> str:
        command = ["fleet", "coordinator", "--no-http", "--url", rig.server.url]
        with running(command, rig.folder / "coordinator.log", {}) as program:
            time.sleep(3)
            cpu, started = cpu_seconds([program]), time.monotonic()
            time.sleep(10)
            if program.process.poll() is not None:
                raise program.failure("the coordinator exited")
            return f"{(cpu_seconds([program]) - cpu) / (time.monotonic() - started):.0%}"

    with Fleet(rig.server.url) as app:
        tasks = [app.profile(f"p{n}", budget=8).task(partial(int), name="a") for n in range(1000)]
        shares = []
        for backlog in (1, 999):
            for task in tasks:
                task.submit_many([()] * backlog)
            shares.append(share_of_a_core())
    yield (
        "A coordinator's share of a core, for 1,000 profiles: with 1,000 jobs queued, and with 1,000,000",
        ", ".join(shares),
    )
