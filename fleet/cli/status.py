"""`fleet status`."""

from collections.abc import Iterable
from dataclasses import asdict

import click

from fleet.admin.narration import narrate, stuck_keys
from fleet.api.app import Fleet
from fleet.cli.common import Command, json_option, print_json, with_app
from fleet.cli.tables import print_table
from fleet.errors import Unavailable
from fleet.model.records import ProfileMetrics

_COUNTS = ("queued", "delayed", "succeeded", "failed", "shed", "dead", "workers")


@click.command(cls=Command)
@click.option("--explain", is_flag=True, help="Say in sentences what each profile does, and what holds it back.")
@json_option
@with_app
def status(app: Fleet, explain: bool, as_json: bool) -> None:
    """Show each profile's slots, queue and totals."""
    listed, metrics, errors = app.metrics(), {}, []
    for name in listed:
        try:
            metrics[name] = listed[name]
        except Unavailable as error:
            errors.append(f"profile {name}: {error}")
    if as_json:
        print_json({name: asdict(profile) for name, profile in metrics.items()})
    elif metrics and explain:
        click.echo("\n".join(map(narrate, metrics.values())))
    elif metrics:
        print_profiles(metrics.values())
    elif not errors:
        click.echo(f"No profiles in namespace {app.namespace!r} at {app.backend.address}. A worker declares them.")
    if errors:
        raise Unavailable("; ".join(errors))


def print_profiles(profiles: Iterable[ProfileMetrics]) -> None:
    rows = [
        (p.name, p.in_flight, p.budget, *(getattr(p, count) for count in _COUNTS), "; ".join(notes(p)))
        for p in profiles
    ]
    numeric = ("running", "budget", *_COUNTS)
    print_table(("profile", *numeric, "notes"), rows, numeric)


def notes(profile: ProfileMetrics) -> Iterable[str]:
    if profile.paused:
        yield "paused"
    if profile.breaker not in (None, "closed"):
        yield f"breaker {profile.breaker}"
    for domain in profile.unserved:
        yield f"no worker in domain {domain}" if domain else "no worker"
    if profile.child_trouble:
        yield profile.child_trouble
    if profile.held_by_results:
        yield "unread results fill Redis"
    if profile.queue_full:
        yield "queue full"
    if profile.items:
        yield f"{profile.items:,} items wait for a window"
    if profile.stuck_keys:
        yield f"keys blocked by a failing window: {stuck_keys(profile)}"
    if profile.unknown:
        yield f"{profile.unknown:,} queued for a worker that knows their task"
    if profile.overrides:
        yield "operator set " + ", ".join(f"{name}={value}" for name, value in profile.overrides.items())
