"""`scripts/bench search`: finding, grouping and retrying dead letters, beside RQ's registry of failed jobs."""

import random
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import click
from rq import Queue
from rq.job import Job as RqJob
from rq.job import JobStatus

import fleet
from bench import machine
from bench.errors import BenchError
from bench.server import Server, scratch_server
from fleet.store import work
from fleet.store.calls import Sender

_TASKS = ("deliver", "verify", "refresh", "notify")
_KEYS = 1000
_BATCH = 100
# RQ retries one job at a time, so its time is worked out from this many.
_RQ_RETRIES = 2000


class Shape(NamedTuple):
    argument_bytes: int
    traceback_bytes: int


_SHAPES = {
    "small": Shape(100, 1000),
    "long-tracebacks": Shape(100, 8000),
    "large-arguments": Shape(8000, 1000),
    "both": Shape(8000, 8000),
}


def _error(chance: random.Random, shape: Shape) -> fleet.ErrorInfo:
    order, seconds = chance.randrange(10**9), chance.randrange(30)
    kind, message = chance.choice(
        [
            ("TimeoutError", f"no answer from 10.0.3.{seconds} after {seconds}s"),
            ("HTTPError", f"503 Server Error: Service Unavailable for url: https://shop.example/orders/{order}"),
            ("KeyError", "'email'"),
        ]
    )
    frame = f'  File "/srv/shop/hooks.py", line {order % 900}, in deliver\n    reply = send(order)\n'
    return fleet.ErrorInfo(kind, message, frame * (shape.traceback_bytes // len(frame)) + f"{kind}: {message}\n")


def _calls(count: int, shape: Shape, chance: random.Random) -> list[tuple[str, str, list[tuple[str]]]]:
    """Batches of a task, a key and arguments. The one to find is the oldest, so a search comes to it last."""
    batches = [("deliver", "acme", 1)]
    for start in range(1, count, _BATCH):
        batches.append((chance.choice(_TASKS), f"tenant-{chance.randrange(_KEYS)}", min(_BATCH, count - start)))
    text = chance.randbytes(shape.argument_bytes // 2).hex()
    return [(task, key, [(f"{number}{text}",) for number in range(size)]) for task, key, size in batches]


def _fill(app: fleet.Fleet, count: int, shape: Shape, chance: random.Random) -> None:
    """It settles the jobs as a worker would, without running them."""
    profile = app.profile("hooks", budget=_BATCH)
    tasks = {name: profile.task(lambda order: None, name=name) for name in _TASKS}
    exchange, sender = partial(work.exchange, app.backend.keys("hooks"), worker="w", tasks=" ".join(tasks)), Sender()
    for task, key, calls in _calls(count, shape, chance):
        tasks[task].options(key=key).submit_many(calls)
        while claims := app.backend.run(exchange(sender.next(), free=_BATCH, settle=())).claim_reply.claims:
            failures = [claim.failed(_error(chance, shape), 1000) for claim in claims]
            app.backend.run(exchange(sender.next(), free=0, settle=failures))


def _timed(server: Server, expected: object, action: Callable[[], object]) -> str:
    server.client.config_resetstat()
    started = time.perf_counter()
    if (got := action()) != expected:
        raise BenchError(f"expected {expected!r}, and got {got!r}")
    seconds, longest = time.perf_counter() - started, server.script_ms()["slowest_script_ms"]
    return f"{seconds:.2f} s" + (f" ({longest:.1f} ms)" if longest else "")


def _command(server: Server, *arguments: str) -> list[str]:
    command = [sys.executable, "-m", "fleet", "jobs", *arguments, "--url", server.url]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def _of_fleet(server: Server, count: int, shape: Shape, seed: int) -> dict[str, str]:
    server.empty()
    with fleet.Fleet(server.url) as app:
        _fill(app, count, shape, random.Random(seed))
        dead, timed = app.search("hooks"), partial(_timed, server)
        listing = ("list", "hooks", "--task", "deliver", "--key", "acme")
        return {
            "find by task and key": timed(1, lambda: len(app.jobs("hooks", task="deliver", key="acme"))),
            "the same, with `fleet jobs list`": timed(2, lambda: len(_command(server, *listing))),
            "look for an error": timed(0, app.search("hooks", error="connection reset").count),
            "group by cause": timed(count, lambda: sum(cause.count for cause in dead.causes())),
            "retry all": timed(count, dead.retry),
            "cancel all": timed(count, app.search("hooks", "unfinished").cancel),
            "forget all": timed(count, app.search("hooks", "ended").forget),
        }


def _of_rq(server: Server, count: int, shape: Shape, seed: int) -> dict[str, str]:
    server.empty()
    queue, chance = Queue(connection=server.client), random.Random(seed)
    registry = queue.failed_job_registry
    for task, key, calls in _calls(count, shape, chance):
        with server.client.pipeline() as pipeline:
            for call in calls:
                job = queue.create_job(f"hooks.{task}", call, meta={"key": key}, status=JobStatus.FAILED)
                job.save(pipeline=pipeline)
                registry.add(job, ttl=86400, exc_string=_error(chance, shape).traceback, pipeline=pipeline)
            pipeline.execute()

    def find() -> int:
        ids = registry.get_job_ids()
        pages = (RqJob.fetch_many(ids[start : start + 1000], server.client) for start in range(0, len(ids), 1000))
        return sum(job.meta["key"] == "acme" and job.func_name == "hooks.deliver" for page in pages for job in page)

    figures, started = {"find by task and key": _timed(server, 1, find)}, time.perf_counter()
    for job_id in (sample := registry.get_job_ids(0, _RQ_RETRIES - 1)):
        registry.requeue(job_id)
    return figures | {"retry all": f"{(time.perf_counter() - started) * count / len(sample):.0f} s"}


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("shapes", nargs=-1, type=click.Choice(list(_SHAPES)))
@click.option("--count", type=click.IntRange(min=1000), default=100_000, help="How many dead letters.")
@click.option("--seed", type=int, default=1)
@click.option("--rq/--no-rq", "with_rq", default=True, help="Also time RQ, on the first shape.")
def main(shapes: tuple[str, ...], count: int, seed: int, with_rq: bool) -> None:
    """Time searches of dead letters, and print a table. In brackets is the longest that Redis was blocked."""
    names = shapes or tuple(_SHAPES)
    with scratch_server() as (server, _):
        click.echo(f"{machine.hardware()}. {server.version}.\n")
        columns = {name: _of_fleet(server, count, _SHAPES[name], seed) for name in names}
        if with_rq:
            columns[f"RQ, {names[0]}"] = _of_rq(server, count, _SHAPES[names[0]], seed)
    click.echo(f"| {count:,} dead letters | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for row in columns[names[0]]:
        click.echo(f"| {row} | {' | '.join(column.get(row, '') for column in columns.values())} |")


if __name__ == "__main__":
    main(prog_name="scripts/bench search")
