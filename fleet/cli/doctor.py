"""`fleet doctor`."""

import sys

import click

from fleet.api.app import Fleet
from fleet.cli.output import print_json, print_table
from fleet.cli.parsing import FleetCommand, json_option, with_app


@click.command(cls=FleetCommand)
@json_option
@with_app
def doctor(app: Fleet, as_json: bool) -> None:
    """Check Redis's settings, and that jobs are being run.

    It sends a test job through Redis, in a temporary profile. The exit code is 1 if there is a problem, and 0 if there
    are only warnings.
    """
    # It imports redis, and other commands should not wait for that.
    from fleet.admin.doctor import diagnose

    checks = diagnose(app.backend)
    if as_json:
        print_json([check._asdict() for check in checks])
    else:
        print_table(("result", "of", "check", "finding"), checks)
    if any(check.level == "problem" for check in checks):
        sys.exit(1)
