"""The options with which `fleet jobs` searches, and the commands that only read what a search finds."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from fleet.admin.jobs import Page
from fleet.admin.listing import Unreadable, one_of_many
from fleet.admin.search import find_page
from fleet.api.app import Fleet
from fleet.cli.output import error_or_progress, fail_if_unreadable, print_json, print_table, show_time
from fleet.cli.parsing import FleetCommand, json_option, with_app
from fleet.model.job_query import DEAD_LISTS, LISTS, JobQuery, job_query
from fleet.model.records import JobInfo
from fleet.store import profiles
from fleet.store.jobs import MAX_PAGE
from fleet.util.text import many, printable

_FILTERS = {
    "id": ("ID", "The job with this id. 'import-*' finds all whose ids start with 'import-'."),
    "task": ("NAME", "Jobs of this task."),
    "key": ("KEY", "Jobs with this key (tenant)."),
    "error": ("TEXT", "Jobs that have this text in their error's type or message."),
    "cause": ("ID", "Dead letters with this cause; `fleet jobs causes` lists the ids."),
    "since": (
        "WHEN",
        "Jobs that ended since then, and unfinished ones that were submitted since then."
        " Give an age such as 2h, or a time in UTC such as '2027-01-03 14:00'.",
    ),
    "until": ("WHEN", "Like --since, but up to then."),
}

Command = Callable[..., None]


def search_options(lists: tuple[str, ...]) -> Callable[[Command], Command]:
    """The command gets `which`, and each filter by its name. All are None by default."""

    def decorate(command: Command) -> Command:
        for name, (metavar, meaning) in reversed(_FILTERS.items()):
            command = click.option(f"--{name}", metavar=metavar, help=meaning)(command)
        meaning = f"One of {', '.join(lists)}.  [default: {lists[0]}]"
        kind = click.Choice(lists, case_sensitive=False)
        return click.option("--state", "which", type=kind, metavar="STATE", help=meaning)(command)

    return decorate


def _noun(which: str) -> str:
    return {"dead": "dead letter", "all": "job", "flows": "unfinished flow"}.get(which, f"{which} job")


def describe(count: int, query: JobQuery, filters: Mapping[str, Any]) -> str:
    """As in "3 dead letters of profile hooks, with task deliver"."""
    names = [f"{name} {filters[name]!r}" for name in _FILTERS if filters[name] and name not in ("since", "until")]
    times = [f"{name} {show_time(getattr(query, name))} UTC" for name in ("since", "until") if filters[name]]
    parts = [
        f"{many(count, _noun(query.which))} of profile {query.profile}",
        *(["with " + " and ".join(names)] if names else []),
    ]
    return printable(", ".join(parts + times))


def _time(job: JobInfo) -> datetime:
    return job.finished_at or job.started_at or job.submitted_at


def _row(job: JobInfo) -> list[object]:
    notes = [*(["stopping"] if job.stopping else []), *([f"due {show_time(job.due_at)}"] if job.due_at else [])]
    note = "; ".join(filter(None, [*notes, error_or_progress(job)[:100]]))
    return [job.id, job.task, (job.key or "")[:40], job.state, job.attempts, show_time(_time(job)), note]


def _which(which: str | None, filters: Mapping[str, Any]) -> str:
    return which or ("all" if filters["id"] else "dead")


def _of_every_profile(
    app: Fleet, which: str, limit: int, filters: Mapping[str, Any], unreadable: Unreadable
) -> tuple[list[JobInfo], bool]:
    """The newest of them, and whether there may be more."""
    # A wrong filter is an error even if there is no profile.
    job_query("any", which, **filters)
    backend, pages = app.backend, list[Page[JobInfo]]()
    for name in backend.run(profiles.names(app.namespace)):
        plan = find_page(backend, job_query(name, which, **filters), limit, None)
        if (page := backend.run(one_of_many(name, plan, unreadable))) is not None:
            pages.append(page)
    found = sorted((info for page in pages for info in page), key=_time, reverse=True)
    return found[:limit], len(found) > limit or any(page.cursor for page in pages)


@click.command("list", cls=FleetCommand)
@click.argument("profile", required=False)
@search_options(LISTS)
@click.option("--limit", type=click.IntRange(1, MAX_PAGE), default=20, show_default=True, help="Jobs on a page.")
@click.option("--cursor", help="Go on from the previous page, which printed this value.")
@json_option
@with_app
def list_(
    app: Fleet, profile: str | None, which: str | None, limit: int, cursor: str | None, as_json: bool, **filters: Any
) -> None:
    """List jobs: by default the dead letters, newest first.

    Without PROFILE, it looks in every profile. With --id, it looks in every state.

    `pending` jobs are steps of flows that wait for room in the queue. `unknown` jobs wait for a worker that has their
    task. `oversized` jobs weigh or cost more than a limit allows. `benched` jobs failed as the circuit breaker's trial.
    """
    listed, more = _which(which, filters), None
    unreadable: Unreadable = {}
    if profile is not None:
        page = app.jobs(profile, listed, limit, cursor, **filters)
        more = page.cursor and f"For more, add: --cursor {page.cursor}"
    elif cursor:
        raise click.UsageError("--cursor goes with a profile's name")
    else:
        found, has_more = _of_every_profile(app, listed, limit, filters, unreadable)
        page, more = Page(found, None), "For more, name a profile." if has_more else None
    if as_json:
        print_json({"jobs": [asdict(info) for info in page], "cursor": page.cursor})
    elif page:
        header = ("id", "task", "key", "state", "attempts", "time (utc)", "error or progress")
        print_table(header, list(map(_row, page)), ["attempts"])
    elif not unreadable:
        wider = "" if listed == "all" or which else " To look in every state, add --state all."
        click.echo(f"No {_noun(listed)} matches.{wider}" if any(filters.values()) else f"No {_noun(listed)}s.")
    if more and not (as_json and page.cursor):
        click.echo(more, err=True)
    fail_if_unreadable(unreadable)


@click.command(cls=FleetCommand)
@click.argument("profile")
@search_options(LISTS)
@with_app
def count(app: Fleet, profile: str, which: str | None, **filters: Any) -> None:
    """Print how many jobs a search finds: by default, how many dead letters."""
    click.echo(app.search(profile, _which(which, filters), **filters).count())


@click.command(cls=FleetCommand)
@click.argument("profile")
@search_options(DEAD_LISTS)
@json_option
@with_app
def causes(app: Fleet, profile: str, which: str | None, as_json: bool, **filters: Any) -> None:
    """Count dead letters by task and error, with the most common first."""
    found = app.search(profile, which or "dead", **filters).causes()
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        rows = [
            (c.id, c.count, c.task, show_time(c.first_at), show_time(c.last_at), f"{c.type}: {c.message}")
            for c in found
        ]
        print_table(("cause", "jobs", "task", "first (utc)", "last (utc)", "error"), rows, ["jobs"])
    else:
        click.echo("No dead letter matches." if any(filters.values()) else "No dead letters.")
