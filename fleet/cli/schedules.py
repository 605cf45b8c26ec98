"""`fleet schedules`."""

from dataclasses import fields
from datetime import datetime

import click

from fleet.admin.listing import Unreadable
from fleet.admin.schedules import describe, list_schedules
from fleet.api.app import Fleet
from fleet.api.profile import profile_name
from fleet.cli.output import fail_if_unreadable, print_json, print_table, show_time
from fleet.cli.parsing import FleetGroup, json_option, looks_like_url, with_app
from fleet.model.schedule import ScheduleInfo
from fleet.store.jobs import MAX_PAGE
from fleet.util.checks import show_duration
from fleet.util.text import printable

_HEADER = ("name", "profile", "task", "from", "when", "last success (utc)", "next tick (utc)")


@click.group(cls=FleetGroup)
def schedules() -> None:
    """List and delete schedules."""


@schedules.command("list")
@click.argument("profile", required=False)
@click.option("--limit", type=click.IntRange(1, MAX_PAGE), default=50, show_default=True, help="Schedules on a page.")
@click.option("--cursor", help="Go on from the previous page, which printed this value.")
@json_option
@with_app
def list_(app: Fleet, profile: str | None, limit: int, cursor: str | None, as_json: bool) -> None:
    """List schedules, with when each last succeeded and is next due.

    Without PROFILE, it lists those of every profile. FROM is `code` for a task's cron= or every=, and `put` for a
    schedule from app.schedules.put().
    """
    unreadable: Unreadable = {}
    name = None if profile is None else profile_name(profile)
    page = app.backend.run(list_schedules(app.backend, name, limit, cursor, unreadable))
    found = [describe(app.backend, *each) for each in page]
    if as_json:
        listed = [{field.name: getattr(info, field.name) for field in fields(info)} for info in found]
        print_json({"schedules": listed, "cursor": page.cursor})
    elif found:
        print_table(_HEADER, list(map(_row, found)))
    elif not unreadable:
        click.echo("No schedules.")
    if page.cursor and not as_json:
        click.echo(f"For more, add: --cursor '{page.cursor}'", err=True)
    fail_if_unreadable(unreadable)


def _row(info: ScheduleInfo) -> tuple[str, ...]:
    when = f"every {show_duration(info.every)}" if info.every else f"{info.cron} {info.timezone}"
    source = "code" if info.declared else "put"
    return info.name, info.profile, info.task, source, when, _time(info.last_success), _time(info.next_tick)


def _time(moment: datetime | None) -> str:
    return show_time(moment) if moment else "never"


@schedules.command()
@click.argument("schedule_names", metavar="NAMES...", nargs=-1, required=True)
@with_app
def delete(app: Fleet, schedule_names: tuple[str, ...]) -> None:
    """Delete schedules that app.schedules.put() made. Jobs that they have queued still run."""
    missing = []
    for name in schedule_names:
        if app.schedules.delete(name):
            click.echo(f"{printable(name)} deleted")
        else:
            missing.append("a name that looks like a Redis URL" if looks_like_url(name) else repr(name))
    if missing:
        raise click.ClickException(
            f"no schedule was put under {', '.join(missing)}; one that code declares must be removed there"
        )
