"""`fleet top`."""

import click

from fleet.api.app import Fleet
from fleet.cli.parsing import DURATION, FleetCommand, with_app
from fleet.util import checks


@click.command(cls=FleetCommand)
@click.option("--interval", type=DURATION, default="1s", show_default=True, help="Time between updates.")
@click.option("--once", is_flag=True, help="Print one frame, as when the output is not a terminal.")
@with_app
def top(app: Fleet, interval: float, once: bool) -> None:
    """Watch profiles, workers, running jobs and dead letters. Press q to quit."""
    # Rich is slow to import, and other commands should not wait for it.
    from fleet.cli.top.screen import show

    show(app, checks.seconds("--interval", interval, 0.1), once)
