"""`fleet jobs`, and its command `show`."""

from dataclasses import asdict
from typing import Any

import click

from fleet.admin.flows import find_flow, outline_flow
from fleet.admin.jobs import read_attempts, read_contents, why_it_waits
from fleet.api.app import Fleet
from fleet.cli import job_actions, job_search
from fleet.cli.flow_trees import as_plain, draw
from fleet.cli.output import error_or_progress, print_json, print_table, show_time
from fleet.cli.parsing import FleetGroup, json_option, with_app
from fleet.errors import JobNotFound
from fleet.model.flows import FLOW_TASK
from fleet.model.records import Attempt
from fleet.util.checks import show_duration
from fleet.util.text import preview, printable


@click.group(cls=FleetGroup)
def jobs() -> None:
    """Find, show, cancel, retry, discard and forget jobs."""


for _command in (job_search.list_, job_search.count, job_search.causes, *job_actions.COMMANDS):
    jobs.add_command(_command)


@jobs.command()
@click.argument("job_id")
@click.option("--all", "whole", is_flag=True, help="Show every step of a large flow.")
@json_option
@with_app
def show(app: Fleet, job_id: str, whole: bool, as_json: bool) -> None:
    """Show a job, with its arguments, attempts and traceback, or its result. A flow is drawn as a tree."""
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
    attempts = backend.run(read_attempts(backend, info.id))
    if as_json:
        more = {"earlier_attempts": list(map(asdict, attempts)), "steps": outline and as_plain(outline)}
        print_json(fields | contents | more)
        return
    fields = {name: value for name, value in fields.items() if value is not None and value is not False}
    fields |= {name: show_duration(round(fields[name], 4)) for name in fields if name.endswith("_duration")}
    hidden = ("args", "kwargs") if info.task == FLOW_TASK else ()
    fields |= {name: preview(value) for name, value in contents.items() if name not in hidden}
    if info.error:
        fields["error"] = error_or_progress(info)
    for name, value in fields.items():
        click.echo(f"{name:<15} {printable(str(value))}")
    if attempts:
        click.echo()
        print_table(("attempt", "started (utc)", "took", "worker", "error"), list(map(_attempt_row, attempts)))
    for line in ["", *draw(outline)] if outline else ():
        click.echo(line)
    for line in ["", *info.error.traceback.splitlines()] if info.error and info.error.traceback else ():
        click.echo(printable(line))


def _attempt_row(attempt: Attempt) -> tuple[object, ...]:
    started, error = show_time(attempt.started_at), f"{attempt.error.type}: {attempt.error.message}"
    return attempt.number, started, show_duration(attempt.duration), attempt.worker or "", error[:100]
