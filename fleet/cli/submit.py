"""`fleet submit`."""

import contextlib
import json
from typing import Any

import click

from fleet.admin.jobs import read_contents
from fleet.api.app import Fleet
from fleet.cli.costs import cost_option, read_cost
from fleet.cli.output import error_or_progress, print_json
from fleet.cli.parsing import DURATION, FleetCommand, read_input, with_app
from fleet.client.job import Job
from fleet.errors import ConfigError, FleetError, ResultNotKept, ResultTimeout
from fleet.model.records import JobInfo
from fleet.util.checks import show_duration
from fleet.util.text import printable

_EXPLAIN_AFTER_SECONDS = 2
# With escapes and indentation, JSON may be this many times as long as the value that is stored.
_JSON_PER_PAYLOAD = 8


def _from_input(app: Fleet) -> Any:
    try:
        return json.loads(read_input(_JSON_PER_PAYLOAD * app.max_payload))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"standard input is not one JSON value: {error}") from None


def _parsed(app: Fleet, text: str) -> Any:
    if text == "-":
        return _from_input(app)
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        shown = text[:40]
        raise ConfigError(f"{shown!r} is not JSON; a string needs its own quotes, as in '\"{shown}\"'") from None


@click.command(cls=FleetCommand)
@click.argument("profile")
@click.argument("task")
@click.argument("arguments", nargs=-1, metavar="[JSON]...")
@click.option("--kwarg", "-k", "keywords", multiple=True, metavar="NAME=JSON", help="A keyword argument. Repeatable.")
@click.option("--wait", is_flag=True, help="Wait, and print the result as JSON in place of the id.")
@click.option("--timeout", type=DURATION, help="With --wait: stop waiting after this long.")
@click.option("--id", help="An id of your choice. If a job already has it, no second one is queued.")
@click.option("--key", help="The tenant that the job belongs to.")
@click.option("--priority", type=int, help="From -100 to 100. Higher goes first.")
@click.option("--delay", type=DURATION, help="Do not start it before this has passed, as in 30s or 5m.")
@click.option("--deadline", type=DURATION, help="It expires unless it has ended within this time.")
@click.option("--unique", help="A value that only one unfinished job of the task may have.")
@click.option("--domain", help="Send it to the workers that were started with this --domain.")
@click.option("--weight", type=int, help="How much of the budget it takes, in place of its task's weight.")
@cost_option
@with_app
def submit(
    app: Fleet,
    profile: str,
    task: str,
    arguments: tuple[str, ...],
    keywords: tuple[str, ...],
    costs: tuple[str, ...],
    wait: bool,
    timeout: float | None,
    **options: Any,
) -> None:
    """Queue a job, and print its id.

    Each argument is one JSON value, or - to read that value from standard input. Put -- before a negative number.
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout goes with --wait; to bound the job itself, give --deadline")
    if wrong := [keyword for keyword in keywords if "=" not in keyword]:
        raise ConfigError(f"--kwarg takes NAME=JSON, not {wrong[0]!r}")
    if [*arguments, *(keyword.partition("=")[2] for keyword in keywords)].count("-") > 1:
        raise click.UsageError("only one argument can come from standard input")
    kwargs = {name: _parsed(app, text) for name, _, text in (keyword.partition("=") for keyword in keywords)}
    options["cost"] = read_cost(app, profile, costs)
    given = {name: value for name, value in options.items() if value is not None}
    job = app.submit(profile, task, [_parsed(app, text) for text in arguments], kwargs, **given)
    if not wait:
        click.echo(job.id)
        return
    info = _wait(job, timeout)
    if info.error:
        raise FleetError(f"job {job.id} {info.state}: {error_or_progress(info)}")
    if "result" not in (contents := app.backend.run(read_contents(app.backend, info))):
        raise ResultNotKept(contents.get("unreadable", f"job {job.id} succeeded, but its task keeps no result"))
    print_json(contents["result"])


def _wait(job: Job[Any], timeout: float | None) -> JobInfo:
    """A job with a mistyped argument waits for other code, for a day. So this says why, if the job is slow to end."""
    first = _EXPLAIN_AFTER_SECONDS if timeout is None else min(timeout, _EXPLAIN_AFTER_SECONDS)
    with contextlib.suppress(ResultTimeout):
        return job.wait(first)
    if (info := job.info()).error and not info.state.ended:
        click.echo(f"job {job.id} is {info.state}, after {printable(error_or_progress(info))}", err=True)
    try:
        return job.wait(None if timeout is None else timeout - first)
    except ResultTimeout:
        raise ResultTimeout(f"job {job.id} did not end within {show_duration(timeout or 0)}") from None
