"""`fleet tasks`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import click

from fleet.admin.listing import Unreadable, one_of_many
from fleet.admin.tasks import COUNTS, task_metrics, with_known_counts
from fleet.api.app import Fleet
from fleet.cli.output import fail_if_unreadable, print_json, print_table
from fleet.cli.parsing import FleetGroup, json_option, with_app
from fleet.store import profiles
from fleet.store.task_metrics import TaskMetrics
from fleet.util.checks import show_duration


@click.group(cls=FleetGroup)
def tasks() -> None:
    """See how each task's jobs end, and how long they run."""


@tasks.command("list")
@click.argument("profile", required=False)
@json_option
@with_app
def list_(app: Fleet, profile: str | None, as_json: bool) -> None:
    """List tasks, with their totals since the profile was declared.

    Without PROFILE, it lists those of every profile. CALLS counts attempts, and MEAN is their mean running time.
    """
    backend = app.backend
    unreadable: Unreadable = {}
    found: dict[str, list[TaskMetrics]] = {}
    if profile is not None:
        found[profile.lower()] = backend.run(task_metrics(backend, profile))
    else:
        for name in backend.run(profiles.names(app.namespace)):
            listed = backend.run(one_of_many(name, task_metrics(backend, name), unreadable))
            found[name] = listed or []
    if as_json:
        print_json([{"profile": name, **asdict(each)} for name, its in found.items() for each in its])
    elif rows := [row for name, its in found.items() for row in _rows(name, its)]:
        numeric = (*COUNTS, "mean")
        print_table(("profile", "task", *numeric), rows, numeric)
    elif not unreadable:
        click.echo("No job has run or ended yet.")
    fail_if_unreadable(unreadable)


def _rows(profile: str, found: Sequence[TaskMetrics]) -> Iterator[tuple[object, ...]]:
    for task, counts in with_known_counts(found):
        mean = "-" if task.call_mean is None else show_duration(float(f"{task.call_mean:.3g}"))
        yield profile, task.task, *("-" if count is None else count for count in counts.values()), mean
