"""The `fleet` command."""

import click

from fleet.cli.autoscale import autoscale
from fleet.cli.coordinator import coordinator
from fleet.cli.demo import demo
from fleet.cli.doctor import doctor
from fleet.cli.jobs import jobs
from fleet.cli.parsing import SETTINGS, FleetGroup
from fleet.cli.profile import profile
from fleet.cli.run import run
from fleet.cli.schedules import schedules
from fleet.cli.status import status
from fleet.cli.submit import submit
from fleet.cli.tasks import tasks
from fleet.cli.top.command import top
from fleet.cli.workers import workers


class _MainGroup(FleetGroup):
    other_queues_words = dict.fromkeys(("worker", "-A"), "the program fleet-worker, as in fleet-worker tasks:app")


@click.group(
    cls=_MainGroup,
    context_settings=SETTINGS,
    commands=[status, top, doctor, profile, jobs, tasks, schedules, submit, workers, run, coordinator, autoscale, demo],
)
@click.version_option(package_name="fleet-worker")
def main() -> None:
    """Inspect and control a fleet. To start a worker, run fleet-worker.

    A profile is a queue with a budget: the number of its jobs that may run at once, across all workers. Each running
    job takes a slot of that budget. A dead letter is a job that has failed for good.
    """
