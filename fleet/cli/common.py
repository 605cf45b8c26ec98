"""What the commands share: options, argument types and how errors are shown."""

import functools
from collections.abc import Callable
from typing import Any

import click

from fleet import checks
from fleet.client.app import Fleet
from fleet.errors import ConfigError, FleetError
from fleet.text import printable

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


class Command(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FleetError as error:
            raise click.ClickException(printable(str(error))) from None


class Group(click.Group):
    command_class = Command
    group_class = type


class DurationType(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            return checks.parse_duration(str(value))
        except ConfigError as error:
            self.fail(str(error), param, ctx)


DURATION = DurationType()

url_option = click.option(
    "--url", metavar="URL", help="Redis URL.  [default: $FLEET_URL, or Redis on this host]"
)


def with_app(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url and --namespace, and passes the command an app that declares nothing."""

    @url_option
    @click.option(
        "--namespace", "-n", default="fleet", envvar="FLEET_NAMESPACE", show_default=True, show_envvar=True
    )
    @functools.wraps(command)
    def connected(url: str | None, namespace: str, **options: Any) -> None:
        command(Fleet(url, namespace, timeout=2), **options)

    return connected
