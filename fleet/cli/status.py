"""`fleet status`."""

from collections.abc import Iterable
from dataclasses import asdict

import click

from fleet.admin.findings import findings
from fleet.admin.listing import Unreadable
from fleet.admin.narration import narrate
from fleet.admin.profiles import readable_metrics
from fleet.api.app import Fleet
from fleet.cli.output import fail_if_unreadable, print_json, print_table
from fleet.cli.parsing import FleetCommand, json_option, with_app
from fleet.model.metrics import ProfileMetrics
from fleet.util.text import many

_COUNTS = ("queued", "delayed", "succeeded", "failed", "expired", "shed", "dead", "workers")


@click.command(cls=FleetCommand)
@click.option("--explain", is_flag=True, help="Describe each profile in sentences, with the reason that its jobs wait.")
@json_option
@with_app
def status(app: Fleet, explain: bool, as_json: bool) -> None:
    """Show each profile's running and waiting jobs, and its totals.

    SHED counts the jobs that were refused because the queue was full, and DEAD the dead letters that are still kept.
    NOTES says what keeps jobs from starting.
    """
    unreadable: Unreadable = {}
    metrics = app.backend.run(readable_metrics(app.backend, unreadable))
    if as_json:
        print_json({name: asdict(profile) for name, profile in metrics.items()})
    elif metrics and explain:
        click.echo("\n".join(map(narrate, metrics.values())))
    elif metrics:
        print_profiles(metrics.values())
    elif not unreadable:
        click.echo(f"No profiles in namespace {app.namespace!r} at {app.backend.address}. A worker declares them.")
    fail_if_unreadable(unreadable)


def print_profiles(profiles: Iterable[ProfileMetrics]) -> None:
    rows = [
        (p.name, p.in_flight, p.budget, *(getattr(p, count) for count in _COUNTS), "; ".join(notes(p)))
        for p in profiles
    ]
    numeric = ("running", "budget", *_COUNTS)
    print_table(("profile", *numeric, "notes"), rows, numeric)


def notes(profile: ProfileMetrics) -> Iterable[str]:
    yield from (finding.brief for finding in findings(profile))
    yield from unlisted_facts(profile)


def unlisted_facts(profile: ProfileMetrics) -> Iterable[str]:
    """What has no column of its own, and does not hold the profile back."""
    if profile.running_jobs not in (0, slots := profile.in_flight - profile.holders):
        yield f"{many(profile.running_jobs, 'job')} in {many(slots, 'slot')}"
    yield from (f"quota {name}: {use}" for name, use in profile.quotas.items())
    if profile.keys_with_limits:
        yield f"own limits for {many(profile.keys_with_limits, 'key')}"
    if profile.items:
        yield f"{profile.items:,} items wait for a window"
    if profile.flows:
        yield many(profile.flows, "unfinished flow")
    if profile.pending:
        yield many(profile.pending, "pending step")
    if profile.adaptive:
        yield profile.adaptive.describe()
    if profile.overrides:
        yield "operator set " + ", ".join(f"{name}={value}" for name, value in profile.overrides.items())
