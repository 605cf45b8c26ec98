"""`fleet run`."""

import click

from fleet.admin.profiles import stored_profile
from fleet.api.app import Fleet
from fleet.cli.costs import cost_option, read_cost
from fleet.cli.parsing import DURATION, FleetCommand, with_app
from fleet.errors import LeaseLost, NoSlot
from fleet.inline.run_program import run_program
from fleet.inline.slot import Slot

# EX_TEMPFAIL in sysexits.h.
_TRY_LATER = 75


@click.command(cls=FleetCommand)
@click.argument("profile")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--wait", type=DURATION, help="Give up if no slot comes free in this time.")
@click.option("--weight", type=int, default=1, help="How much of the budget it takes.")
@cost_option
@with_app
def run(
    app: Fleet, profile: str, command: tuple[str, ...], wait: float | None, weight: int, costs: tuple[str, ...]
) -> None:
    """Run a command here, counted against a profile's budget.

    It waits for a free slot first. Put -- before the command. The exit code is the command's, or 75 if no slot came
    free in time or the slot was lost. The command finds its fencing token, a number that only rises, in $FLEET_TOKEN.
    """
    stored = app.backend.run(stored_profile(app.backend, profile, for_work=True))
    try:
        with Slot(app.backend, stored, wait, weight, read_cost(app, profile, costs)) as slot:
            code = run_program(command, slot)
    except (NoSlot, LeaseLost) as error:
        click.echo(f"Error: {error}", err=True)
        code = _TRY_LATER
    raise click.exceptions.Exit(code)
