"""The `fleet` command."""

import click

from fleet.cli.common import SETTINGS, Group
from fleet.cli.demo import demo
from fleet.cli.profile import profile
from fleet.cli.status import status


@click.group(cls=Group, context_settings=SETTINGS, commands=[status, profile, demo])
@click.version_option(package_name="fleet-worker")
def main() -> None:
    """See and steer a fleet. Workers are started with fleet-worker."""
