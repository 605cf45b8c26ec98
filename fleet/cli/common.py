"""What the commands share: options, argument types and how errors are shown."""

import functools
import json
import math
import re
from collections.abc import Callable
from datetime import date, time
from typing import Any

import click

from fleet import checks
from fleet.client.app import Fleet
from fleet.codec.classes import Parts
from fleet.errors import ConfigError, FleetError
from fleet.text import printable
from fleet.window import Window

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
# Python refuses to write more than 4,300 decimal digits.
_DECIMAL_BITS = 14_000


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


class SizeType(click.ParamType[int]):
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (match := re.fullmatch(r"\s*(\d+\.?\d*)\s*([kmg])i?b?\s*", str(value).lower())) or not float(match[1]):
            self.fail(f"{value!r} is not a size; write one like 500MB or 2GB", param, ctx)
        return int(float(match[1]) * 1024 ** ("kmg".index(match[2]) + 1))


DURATION = DurationType()
SIZE = SizeType()

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
log_format_option = click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(_plain(value), indent=2))


def _plain(value: Any) -> Any:
    """What JSON lacks is written as text."""
    if isinstance(value, Window):
        return _plain(vars(value))
    if isinstance(value, Parts):
        return _plain(value.state)
    if isinstance(value, dict):
        return {key if isinstance(key, str) else repr(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    if isinstance(value, int) and value.bit_length() > _DECIMAL_BITS:
        return hex(value)
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.isoformat() if isinstance(value, date | time) else str(value)


def with_app(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url and --namespace, and passes the command an app that declares nothing."""

    @click.option("--url", metavar="URL", help="Redis URL.  [default: $FLEET_URL, or Redis on this host]")
    @click.option("--namespace", "-n", default="fleet", envvar="FLEET_NAMESPACE", show_default=True, show_envvar=True)
    @functools.wraps(command)
    def connected(url: str | None, namespace: str, **options: Any) -> None:
        command(Fleet(url, namespace, timeout=2), **options)

    return connected
