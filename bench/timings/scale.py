"""What Redis and the coordinator spend as things grow."""

import asyncio
import statistics
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from bench.timings.rig import Rig, Row, until
from fleet import Fleet, Window
from fleet.coordinator.publisher import Publisher
from fleet.store import work
from fleet.store.formats import Claim
from fleet.store.plans import Sender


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
    def with_keys(app: Fleet, keys: int) -> Callable[[], None]:
        profile = app.profile(f"keys{keys}", budget=20_000, key_budget=1, lease=600)
        task, sender = profile.task(lambda key: None, name="a", key=str), Sender()
        task.submit_many([(key,) for key in range(keys)] * 2 + [(key,) for key in range(5)] * 1000)
        claims: list[Claim] = []

        def exchange(free: int, done: list[Claim]) -> list[Claim]:
            settle = [claim.succeeded(1, 1, b"") for claim in done]
            plan = work.exchange(profile.keys, sender.next(), worker="w", tasks="a", free=free, settle=settle)
            return app.backend.run(plan).handover.claims

        def turn_over() -> None:
            claims[:5] = exchange(5, claims[:5])

        while batch := exchange(256, []):
            claims += batch
        return turn_over

    with Fleet(rig.server.url) as app:
        spent = rig.script_microseconds(with_keys(app, 10), with_keys(app, 10_000))
    yield "An exchange of 5 jobs: with 10 keys at their cap, and with 10,000", spent


def open_windows(rig: Rig) -> Iterator[Row]:
    def nothing(window: Window[int]) -> None:
        pass

    def with_keys(app: Fleet, keys: int) -> Callable[[], None]:
        profile, sender = app.profile(f"keys{keys}", budget=1), Sender()
        batch = profile.window(nothing, quiet=3600, max_wait=3600)
        for key in range(keys):
            batch.add(key, 1, id=1)

        def poll() -> None:
            app.backend.run(work.tend(profile.keys))
            app.backend.run(work.exchange(profile.keys, sender.next(), worker="w", tasks="nothing", free=1))

        return poll

    with Fleet(rig.server.url) as app:
        spent = rig.script_microseconds(with_keys(app, 10), with_keys(app, 100_000))
    yield "An idle worker's poll: with 10 open window keys, and with 100,000", spent


def coordinator(rig: Rig) -> Iterator[Row]:
    async def passes(app: Fleet) -> float:
        publisher, times = Publisher(app.backend.address, app.namespace), []
        for _ in range(5):
            started = time.perf_counter()
            await publisher.run_pass()
            times.append(time.perf_counter() - started)
        await publisher.link.close()
        return statistics.median(times)

    with Fleet(rig.server.url) as app:
        tasks = [app.profile(f"p{n}", budget=8).task(partial(int), name="a") for n in range(1000)]
        took = []
        for backlog in (1, 999):
            for task in tasks:
                task.submit_many([()] * backlog)
            took.append(f"{asyncio.run(passes(app)):.2f} s")
    yield "A coordinator's pass over 1,000 profiles: with 1,000 jobs queued, and with 1,000,000", ", ".join(took)
