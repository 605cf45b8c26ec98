"""`fleet jobs`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import click

from fleet.admin.flows import find_flow, outline_flow
from fleet.admin.jobs import read_contents, why_it_waits
from fleet.api.app import Fleet
from fleet.cli.flow_trees import as_plain, draw
from fleet.cli.output import error_or_progress, print_json, print_table
from fleet.cli.parsing import FleetGroup, json_option, with_app
from fleet.client.job import Job
from fleet.errors import FleetError, JobNotFound
from fleet.model.flows import FLOW_TASK
from fleet.model.job_query import LISTS
from fleet.model.records import JobInfo
from fleet.store import jobs as stored
from fleet.util.checks import show_duration
from fleet.util.text import preview, printable


@click.group(cls=FleetGroup)
def jobs() -> None:
    """List, show, cancel, retry, discard and forget jobs."""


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


@jobs.command()
@click.argument("job_id")
@click.option("--all", "whole", is_flag=True, help="Show every step of a large flow.")
@json_option
@with_app
def show(app: Fleet, job_id: str, whole: bool, as_json: bool) -> None:
    """Show a job, with its arguments and traceback, or its result. A flow is drawn as a tree."""
    backend, job = app.backend, app.job(job_id)
    flow = backend.run(find_flow(backend, job.id))
    try:
        info = job.info()
    except JobNotFound as error:
        if not flow:
            raise
        raise JobNotFound(f"{error}. It is a step of flow {flow}, which shows whether its turn has come") from None
    contents = backend.run(read_contents(backend, info))
    outline = backend.run(outline_flow(backend, info.id, whole=whole))
    fields: dict[str, Any] = asdict(info) | {"flow": flow, "waits_because": backend.run(why_it_waits(backend, info))}
    if as_json:
        print_json(fields | contents | {"steps": outline and as_plain(outline)})
        return
    fields = {name: value for name, value in fields.items() if value is not None}
    fields |= {name: show_duration(round(fields[name], 4)) for name in fields if name.endswith("_duration")}
    hidden = ("args", "kwargs") if info.task == FLOW_TASK else ()
    fields |= {name: preview(value) for name, value in contents.items() if name not in hidden}
    if info.error:
        fields["error"] = error_or_progress(info)
    for name, value in fields.items():
        click.echo(f"{name:<15} {printable(str(value))}")
    for line in ["", *draw(outline)] if outline else ():
        click.echo(line)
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


@jobs.command()
@click.argument("ids", nargs=-1, required=True)
@with_app
def forget(app: Fleet, ids: tuple[str, ...]) -> None:
    """Delete the outcomes of jobs that have ended, in whatever way. That frees their ids."""

    def forget(job: Job[Any]) -> None:
        # The library passes over a job that is gone, but here that is more likely a mistyped id.
        job.info()
        job.forget()

    _each(app, ids, "forgotten", forget)
