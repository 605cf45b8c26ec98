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
    """Check that Redis is fit to hold jobs, that every profile has a worker, and what holds each back.

    It takes a test job through Redis, in a profile of its own that it then deletes. The exit code is 1 if there
    is a problem. Warnings do not count.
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
