"""`fleet workers`: list and control running workers, from any host."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from fleet.admin.listing import Unreadable
from fleet.admin.workers import instruct_worker, list_workers
from fleet.api.app import Fleet
from fleet.cli.output import fail_if_unreadable, print_json, print_table
from fleet.cli.parsing import FleetGroup, json_option, with_app
from fleet.errors import FleetError
from fleet.model.metrics import WorkerInfo
from fleet.util import checks
from fleet.util.text import many, printable


@click.group(cls=FleetGroup)
def workers() -> None:
    """List, pause, resize and drain running workers.

    WORKER is a name from `fleet workers list`, a host, HOST:PID, or "all".
    """


@workers.command("list")
@json_option
@with_app
def list_(app: Fleet, as_json: bool) -> None:
    """List the live workers, a line for each profile that they serve."""
    unreadable: Unreadable = {}
    found = app.backend.run(list_workers(app.backend, unreadable))
    if as_json:
        print_json([asdict(worker) for worker in found])
    elif found:
        header = ("worker", "host", "profile", "domain", "state", "slots", "running", "heartbeat", "children")
        print_table(header, list(map(_row, found)), ["slots", "running"])
    elif not unreadable:
        click.echo("No workers.")
    fail_if_unreadable(unreadable)


def _row(w: WorkerInfo) -> tuple[object, ...]:
    seen = f"{w.seen_ago:.1f}s ago"
    return w.name, w.host, w.profile, w.domain or "-", w.state, w.slots, w.running, seen, _children(w)


def _children(worker: WorkerInfo) -> str:
    load = "" if worker.load_seconds is None else f", {worker.load_seconds:.1f}s to load"
    return f"{worker.children} ready{load}" + (f", GPU {','.join(worker.gpus)}" if worker.gpus else "")


def _instruct(app: Fleet, name: str, profile: str | None, done: str, **instructions: object) -> None:
    unreadable: Unreadable = {}
    everyone = app.backend.run(list_workers(app.backend, unreadable))
    unreadable = {each: error for each, error in unreadable.items() if profile is None or each == profile.lower()}

    def matches(worker: WorkerInfo) -> bool:
        named = name in ("all", worker.name, worker.host, f"{worker.host}:{worker.pid}")
        return named and (profile is None or worker.profile == profile.lower())

    if not (chosen := list(filter(matches, everyone))) and not unreadable:
        hint = checks.suggestion(name, {worker.name for worker in everyone} - {name})
        raise FleetError(f"no live worker matches {name!r}{f' and profile {profile!r}' if profile else hint}")
    for worker in chosen:
        told = app.backend.run(instruct_worker(app.backend, worker, instructions))
        click.echo(printable(f"{worker.name} {worker.profile}: {done if told else 'has left'}"))
    fail_if_unreadable(unreadable)


def _worker_command(command: Callable[..., Any]) -> click.Command:
    profile = click.option("--profile", "-p", metavar="NAME", help="Only this profile on the worker.")
    return workers.command()(click.argument("worker")(profile(with_app(command))))


@_worker_command
@click.argument("slots", type=click.IntRange(0, checks.MAX_COUNT))
def resize(app: Fleet, worker: str, slots: int, profile: str | None) -> None:
    """Set how many jobs a worker runs at once, until it restarts. Running jobs finish."""
    _instruct(app, worker, profile, f"told to use {many(slots, 'slot')}", slots=slots)


@_worker_command
def pause(app: Fleet, worker: str, profile: str | None) -> None:
    """Have a worker take no more jobs. Running jobs finish."""
    _instruct(app, worker, profile, "told to pause", paused=True)


@_worker_command
def resume(app: Fleet, worker: str, profile: str | None) -> None:
    """Have a paused worker take jobs again."""
    _instruct(app, worker, profile, "told to resume", paused=False)


@workers.command()
@click.argument("worker")
@with_app
def drain(app: Fleet, worker: str) -> None:
    """Have a worker finish its running jobs, however long they take, and then exit."""
    _instruct(app, worker, None, "told to drain", drain=True)
