"""What the commands share to read their arguments: base classes, options and argument types."""

import functools
import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import click

from fleet.api.app import Fleet
from fleet.errors import ConfigError, FleetError
from fleet.util import checks
from fleet.util.text import printable

SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
_JSON = re.compile(r'["\[{]')
_SCHEME = re.compile(r"(?:redis|valkey|unix)[\w+]{0,20}://", re.IGNORECASE)
_SIZE = re.compile(r"(\d+(?:\.\d*)?)\s*([kmg])i?b?")
_FREE_TEXT = ("url", "key", "unique", "error", "schedule_names")


def looks_like_url(word: object) -> bool:
    """Whether it has a Redis scheme, or anything like a password before an @, that is not inside JSON."""
    if not isinstance(word, str):
        return False
    start = _JSON.split(word, maxsplit=1)[0]
    return bool(_SCHEME.search(start)) or (":" in start and "@" in word.partition(":")[2])


class FleetCommand(click.Command):
    """Keeps Redis URLs out of error messages, and shows a FleetError without a traceback."""

    # What to use for options and subcommands that another queue has.
    other_queues_words: Mapping[str, str] = {}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Errors quote what was typed, so a URL in the wrong place is refused before anything looks at it."""
        try:
            given, rest, _ = self.make_parser(ctx).parse_args(list(args))
        except click.NoSuchOption as error:
            if advice := self.other_queues_words.get(error.option_name):
                raise click.UsageError(f"there is no option {error.option_name}; use {advice}", ctx) from None
            given, rest = {}, [error.option_name]
        # Only the first word of a command is checked. The rest is a subcommand's, or another program's.
        words = rest[:1]
        for name, value in given.items():
            listed = list(value) if isinstance(value, list | tuple) else [value]
            words += [] if name in _FREE_TEXT else listed[:1] if name == "command" else listed
        if any(map(looks_like_url, words)):
            raise click.UsageError("an argument looks like a Redis URL; put that in $FLEET_URL, or after --url", ctx)
        if words and (advice := self.other_queues_words.get(words[0])):
            raise click.UsageError(f"there is no command {words[0]}; use {advice}", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FleetError as error:
            raise click.ClickException(printable(str(error))) from None


class FleetGroup(FleetCommand, click.Group):
    command_class = FleetCommand
    group_class = type


# Click shows a type under its function's name.
def duration(value: object) -> float:
    try:
        return checks.parse_duration(str(value))
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


def size(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip().lower())
    count = float(match[1]) * 1024 ** ("kmg".index(match[2]) + 1) if match else 0
    if not 1 <= count < math.inf:
        raise click.BadParameter(f"{value!r} is not a size; write one like 500MB or 2GB")
    return int(count)


DURATION, SIZE = duration, size

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
log_format_option = click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)


def read_input(most_bytes: int) -> str:
    """All of standard input, with or without a byte order mark."""
    data = sys.stdin.buffer.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ConfigError(f"standard input has more than {most_bytes:,} bytes")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ConfigError(f"standard input is not text: {error}") from None


def with_app(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --url and --namespace, and passes the command an app that declares nothing."""

    @click.option("--url", metavar="URL", help="Redis URL.  [default: $FLEET_URL, or Redis on this host]")
    @click.option(
        "--namespace",
        "-n",
        metavar="NAME",
        default="fleet",
        envvar="FLEET_NAMESPACE",
        help="The app's prefix for its keys in Redis.  [default: $FLEET_NAMESPACE, or fleet]",
    )
    @functools.wraps(command)
    def connected(url: str | None, namespace: str, **options: Any) -> None:
        command(Fleet(url, namespace, timeout=2), **options)

    return connected
