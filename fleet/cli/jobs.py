"""`fleet jobs`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from fleet.admin.jobs import LISTS, read_contents
from fleet.api.app import Fleet
from fleet.cli.output import print_json, print_table
from fleet.cli.parsing import FleetGroup, json_option, with_app
from fleet.client.job import Job
from fleet.errors import FleetError
from fleet.model.records import JobInfo
from fleet.store import jobs as stored
from fleet.util.checks import show_duration
from fleet.util.text import preview, printable


@click.group(cls=FleetGroup)
def jobs() -> None:
    """List, show, cancel, retry and discard jobs."""


@jobs.command("list")
@click.argument("profile")
@click.option("--state", "which", type=click.Choice(LISTS), default="dead", show_default=True)
@click.option("--limit", type=click.IntRange(1, stored.MAX_PAGE), default=20, show_default=True)
@click.option("--cursor", help="Where the page before stopped.")
@json_option
@with_app
def list_(app: Fleet, profile: str, which: str, limit: int, cursor: str | None, as_json: bool) -> None:
    """List one page of a profile's jobs: by default its dead letters, newest first."""
    page = app.jobs(profile, which, limit, cursor)
    if as_json:
        print_json({"jobs": [asdict(info) for info in page], "cursor": page.cursor})
        return
    rows = [(job.id, job.task, job.state, job.attempts, _time(job), error_or_progress(job)[:100]) for job in page]
    if rows:
        print_table(("id", "task", "state", "attempts", "time (utc)", "error or progress"), rows, ["attempts"])
    else:
        click.echo(f"No {which} jobs.")
    if page.cursor:
        click.echo(f"For more, add: --cursor {page.cursor}", err=True)


def _time(job: JobInfo) -> str:
    return f"{job.finished_at or job.started_at or job.submitted_at:%Y-%m-%d %H:%M:%S}"


def error_or_progress(job: JobInfo) -> str:
    if job.error:
        return f"{job.error.type}: {job.error.message}"
    return str(job.progress or "")


@jobs.command()
@click.argument("job_id")
@json_option
@with_app
def show(app: Fleet, job_id: str, as_json: bool) -> None:
    """Show a job, with its arguments and traceback, or its result."""
    info = app.job(job_id).info()
    contents = app.backend.run(read_contents(app.backend, info))
    if as_json:
        print_json(asdict(info) | contents)
        return
    fields = {name: value for name, value in asdict(info).items() if value is not None}
    fields |= {name: show_duration(round(fields[name], 4)) for name in fields if name.endswith("_duration")}
    fields |= {name: preview(value) for name, value in contents.items()}
    if info.error:
        fields["error"] = error_or_progress(info)
    for name, value in fields.items():
        click.echo(f"{name:<15} {printable(str(value))}")
    for line in ["", *info.error.traceback.splitlines()] if info.error and info.error.traceback else ():
        click.echo(printable(line))


def _each(app: Fleet, ids: tuple[str, ...], done: str, action: Callable[[Job[Any]], None]) -> None:
    """One bad id does not keep the others from being done."""
    failed = False
    for job_id in ids:
        try:
            action(job := app.job(job_id))
            click.echo(f"{job.id} {done}")
        except FleetError as error:
            failed = True
            click.echo(f"Error: {printable(str(error))}", err=True)
    if failed:
        raise click.exceptions.Exit(1)


@jobs.command()
@click.argument("ids", nargs=-1, required=True)
@with_app
def cancel(app: Fleet, ids: tuple[str, ...]) -> None:
    """End jobs that are waiting, delayed or running."""

    def cancel(job: Job[Any]) -> None:
        if not job.cancel():
            raise FleetError(f"job {job.id} has already {job.status()}")

    _each(app, ids, "cancelled", cancel)


def _dead_letters(app: Fleet, ids: tuple[str, ...], profile: str | None) -> tuple[str, ...]:
    if bool(ids) == bool(profile):
        raise click.UsageError("give job ids, or --all PROFILE")
    found, cursor = list(ids), None
    while profile:
        page = app.jobs(profile, "dead", stored.MAX_PAGE, cursor)
        found += [info.id for info in page]
        if not (cursor := page.cursor):
            found.reverse()
            break
    return tuple(found)


all_option = click.option("--all", "profile", metavar="PROFILE", help="Every dead letter of this profile.")


@jobs.command()
@click.argument("ids", nargs=-1)
@all_option
@with_app
def retry(app: Fleet, ids: tuple[str, ...], profile: str | None) -> None:
    """Queue dead letters again."""
    _each(app, _dead_letters(app, ids, profile), "queued", Job.retry)


@jobs.command()
@click.argument("ids", nargs=-1)
@all_option
@with_app
def discard(app: Fleet, ids: tuple[str, ...], profile: str | None) -> None:
    """Delete dead letters."""
    _each(app, _dead_letters(app, ids, profile), "discarded", Job.discard)
