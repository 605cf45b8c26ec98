"""`fleet jobs retry`, `discard`, `cancel` and `forget`, for jobs that are named or for a whole search."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import click

from fleet.admin import search
from fleet.api.app import Fleet
from fleet.cli.confirming import confirm, confirm_options, progress
from fleet.cli.job_search import describe, search_options
from fleet.cli.parsing import FleetCommand, read_input, with_app
from fleet.client.job import Job
from fleet.errors import FleetError, UnknownProfile
from fleet.model.job_query import ACTION_LISTS, DEAD_LISTS, Action, job_query
from fleet.store import profiles
from fleet.util.text import printable

_HOW = """

Give job ids, or - to read them from standard input. Or give a profile's name, to act on all its jobs that pass the
filters. The command then counts them and asks first. It leaves alone any job that is submitted, or ends, after that.
"""


def _cancel(job: Job[Any]) -> None:
    if not job.cancel():
        raise FleetError(f"job {job.id} has already {job.status()}")


def _forget(job: Job[Any]) -> None:
    # The library passes over a job that is gone, but here that is more likely a mistyped id.
    job.info()
    job.forget()


class _Verb(NamedTuple):
    summary: str
    done: str
    on_one: Callable[[Job[Any]], None]
    # Why else a job that was counted may be left.
    or_else: str = ""


_VERBS: dict[Action, _Verb] = {
    "retry": _Verb("Queue dead letters again.", "queued", Job.retry, ", or were still stopping"),
    "discard": _Verb("Delete dead letters.", "discarded", Job.discard),
    "cancel": _Verb("Cancel jobs that are waiting or running.", "cancelled", _cancel),
    "forget": _Verb(
        "Delete the results of ended jobs, and dead letters too. Their ids can then be used again.",
        "forgotten",
        _forget,
        ", or have values that a flow still needs",
    ),
}


def _on_each(app: Fleet, ids: Iterable[str], verb: _Verb) -> None:
    """One bad id does not keep the others from being done."""
    failed = False
    for job_id in ids:
        try:
            verb.on_one(job := app.job(job_id))
            click.echo(f"{job.id} {verb.done}")
        except FleetError as error:
            failed = True
            click.echo(f"Error: {printable(str(error))}", err=True)
    if failed:
        raise click.exceptions.Exit(1)


def _warn_if_too_many(app: Fleet, profile: str, total: int) -> None:
    now = app.backend.run(profiles.snapshot(app.backend.keys(profile)))
    if replace(now, queued=now.queued + total).queue_full:
        effect = "so new jobs are refused until it has drained"
        click.echo(f"Warning: this fills the queue, whose max_queue is {now.max_queue:,}, {effect}.", err=True)


def _on_search(
    app: Fleet, action: Action, profile: str, which: str, filters: Mapping[str, Any], *, yes: bool, dry_run: bool
) -> None:
    backend = app.backend
    try:
        query = backend.run(search.pin(backend, job_query(profile, which, **filters)))
    except UnknownProfile as error:
        raise UnknownProfile(f"{error} (for one job, give its whole id, as in PROFILE:ID)") from None
    if not (total := backend.run(search.count(backend, query))):
        click.echo(f"There are {describe(0, query, filters)}.")
        return
    if action == "retry":
        _warn_if_too_many(app, query.profile, total)
    if not confirm(f"{action} {describe(total, query, filters)}", yes=yes, dry_run=dry_run):
        return
    with progress(action, total) as add:
        done = backend.run(search.act_on_all(backend, query, action, add))
    others = f" The other {total - done:,} had changed meanwhile{_VERBS[action].or_else}." if done < total else ""
    click.echo(f"{done:,} {_VERBS[action].done}.{others}")


def _command(action: Action) -> click.Command:
    lists, verb = ACTION_LISTS[action], _VERBS[action]

    @click.argument("ids", nargs=-1, metavar="ID... | PROFILE")
    @search_options(lists)
    @confirm_options
    @with_app
    def run(app: Fleet, ids: tuple[str, ...], which: str | None, yes: bool, dry_run: bool, **filters: Any) -> None:
        if profile := filters.pop("all", None):
            ids, yes = (*ids, profile), True
        if len(ids) == 1 and ids != ("-",) and ":" not in ids[0]:
            _on_search(app, action, ids[0], which or lists[0], filters, yes=yes, dry_run=dry_run)
        elif not ids or profile:
            raise click.UsageError("give job ids, or one profile's name")
        elif which or dry_run or any(value is not None for value in filters.values()):
            raise click.UsageError("filters and --dry-run go with one profile's name, not with job ids")
        else:
            _on_each(app, read_input(app.max_payload).split() if ids == ("-",) else ids, verb)

    if lists is DEAD_LISTS:
        click.option("--all", metavar="PROFILE", help="The same as PROFILE --yes.")(run)
    return click.command(action, cls=FleetCommand, help=verb.summary + _HOW)(run)


COMMANDS = list(map(_command, _VERBS))
