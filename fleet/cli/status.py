"""`fleet status`."""

import json
from collections.abc import Iterable
from dataclasses import asdict

import click

from fleet.cli.common import Command, with_app
from fleet.cli.tables import print_table
from fleet.client.app import Fleet
from fleet.records import ProfileMetrics

_COUNTS = ("queued", "succeeded", "failed", "shed", "dead")


@click.command(cls=Command)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, by profile.")
@with_app
def status(app: Fleet, as_json: bool) -> None:
    """Show each profile's slots, queue and totals."""
    metrics = app.metrics()
    if as_json:
        click.echo(json.dumps({name: asdict(profile) for name, profile in metrics.items()}, indent=2))
    elif metrics:
        print_profiles(metrics.values())
    else:
        click.echo(
            f"No profiles in namespace {app.namespace!r} at {app.backend.address}. A worker declares them."
        )


def print_profiles(profiles: Iterable[ProfileMetrics]) -> None:
    rows = [
        (p.name, p.in_flight, p.budget, *(getattr(p, count) for count in _COUNTS), "; ".join(_notes(p)))
        for p in profiles
    ]
    numeric = ("running", "budget", *_COUNTS)
    print_table(("profile", *numeric, "notes"), rows, numeric)


def _notes(profile: ProfileMetrics) -> Iterable[str]:
    if profile.paused:
        yield "paused"
    if profile.max_queue is not None and profile.queued >= profile.max_queue:
        yield "queue full"
    if profile.unknown:
        yield f"{profile.unknown:,} queued for a worker that knows their task"
    if profile.overrides:
        yield "operator set " + ", ".join(f"{name}={value}" for name, value in profile.overrides.items())
