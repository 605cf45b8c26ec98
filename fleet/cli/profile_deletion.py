"""`fleet profile purge` and `fleet profile delete`."""

from datetime import datetime

import click

from fleet.admin import deletion, search
from fleet.admin.profiles import checked_keys, read_profile
from fleet.api.app import Fleet
from fleet.cli.confirming import confirm, confirm_options, progress
from fleet.cli.parsing import FleetCommand, with_app
from fleet.errors import UnknownProfile
from fleet.model.job_query import job_query
from fleet.model.metrics import ProfileMetrics
from fleet.store import profiles, schedules
from fleet.util.text import many


def _waiting(metrics: ProfileMetrics) -> int:
    return metrics.queued + metrics.delayed + metrics.pending


def _jobs_and_items(jobs: int, items: int) -> str:
    return many(jobs, "waiting job") + (f" and {many(items, 'window item')}" if items else "")


@click.command(cls=FleetCommand)
@click.argument("name")
@confirm_options
@with_app
def purge(app: Fleet, name: str, yes: bool, dry_run: bool) -> None:
    """Cancel all waiting jobs, and delete the items that wait for a window.

    Running jobs, dead letters, results and schedules stay.
    """
    until = app.backend.run(search.pin(app.backend, job_query(name))).until
    assert isinstance(until, datetime)
    found = app.backend.run(read_profile(app.backend, name))
    what = f"{_jobs_and_items(_waiting(found), found.items)} of profile {found.name}"
    if not _waiting(found) + found.items:
        click.echo(f"Nothing waits in profile {found.name}.")
    elif confirm(f"purge {what}", yes=yes, dry_run=dry_run):
        with progress("purge", _waiting(found) + found.items) as add:
            jobs, items = app.backend.run(deletion.purge(app.backend, name, until, add))
        hint = f"fleet jobs forget {found.name} --state cancelled"
        click.echo(f"Cancelled jobs keep their arguments for a while. To free that memory now, run: {hint}", err=True)
        click.echo(f"Purged {_jobs_and_items(jobs, items)}.")


@click.command(cls=FleetCommand)
@click.argument("name")
@confirm_options
@with_app
def delete(app: Fleet, name: str, yes: bool, dry_run: bool) -> None:
    """Delete a profile, with its jobs, results, schedules and settings.

    Stop its workers and take it out of your code first. Any process that still declares it will create it again.
    """
    backend, keys = app.backend, checked_keys(app.backend, name)
    try:
        found = backend.run(read_profile(backend, name))
    except UnknownProfile:
        if keys.profile not in backend.run(profiles.names(app.namespace)):
            raise
        total, what = 0, f"what is left of profile {keys.profile}"
    else:
        backend.run(deletion.check_unused(keys))
        total, scheduled = _waiting(found) + found.flows + found.items, backend.run(schedules.count(keys))
        what = (
            f"profile {found.name}, with {_jobs_and_items(_waiting(found), found.items)},"
            + (f" {many(found.flows, 'unfinished flow')}," if found.flows else "")
            + f" {many(found.dead, 'dead letter')}, {many(scheduled, 'schedule')}, and its results and settings"
        )
    if confirm(f"delete {what}", yes=yes, dry_run=dry_run):
        with progress("delete", total) as add:
            backend.run(deletion.delete_profile(backend, name, add))
        click.echo(f"Deleted profile {keys.profile}. Code that still declares it will create it again.")
