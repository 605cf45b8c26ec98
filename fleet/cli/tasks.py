"""`fleet tasks`."""

from dataclasses import asdict

import click

from fleet.admin.listing import Unreadable, one_of_many
from fleet.admin.tasks import TaskMetrics, task_metrics
from fleet.api.app import Fleet
from fleet.cli.output import fail_if_unreadable, print_json, print_table
from fleet.cli.parsing import FleetGroup, json_option, with_app
from fleet.store import profiles
from fleet.util.checks import show_duration

_COUNTS = ("succeeded", "failed", "expired", "cancelled", "calls")


@click.group(cls=FleetGroup)
def tasks() -> None:
    """See how each task's jobs end, and how long they run."""


@tasks.command("list")
@click.argument("profile", required=False)
@json_option
@with_app
def list_(app: Fleet, profile: str | None, as_json: bool) -> None:
    """List the tasks of a profile or of all, with totals since the profile was declared."""
    backend = app.backend
    unreadable: Unreadable = {}
    found: list[tuple[str, TaskMetrics]] = []
    if profile is not None:
        found += [(profile.lower(), each) for each in backend.run(task_metrics(backend, profile))]
    else:
        for name in backend.run(profiles.names(app.namespace)):
            listed = backend.run(one_of_many(name, task_metrics(backend, name), unreadable))
            found += [(name, each) for each in listed or ()]
    if as_json:
        print_json([{"profile": name, **asdict(each)} for name, each in found])
    elif found:
        numeric = (*_COUNTS, "mean")
        print_table(("profile", "task", *numeric), [_row(name, each) for name, each in found], numeric)
    elif not unreadable:
        click.echo("No job has run or ended yet.")
    fail_if_unreadable(unreadable)


def _row(profile: str, task: TaskMetrics) -> tuple[object, ...]:
    mean = "-" if task.call_mean is None else show_duration(float(f"{task.call_mean:.3g}"))
    return profile, task.task, *(getattr(task, count) for count in _COUNTS), mean
