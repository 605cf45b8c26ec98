"""How the commands print: plain tables, which stay whole in a pipe or a narrow terminal, and JSON."""

import base64
import json
import math
from collections import deque
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from typing import Any

import click

from fleet.admin.listing import Unreadable
from fleet.codec.classes import Parts
from fleet.codec.shown_arrays import ShownArray
from fleet.errors import FleetError
from fleet.model.records import JobInfo
from fleet.model.window import Window
from fleet.util.text import printable

# Python refuses to write more than 4,300 decimal digits.
_DECIMAL_BITS = 14_000


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]], numeric: Sequence[str] = ()) -> None:
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        columns = zip(row, widths, header, strict=True)
        padded = (cell.rjust(width) if name in numeric else cell.ljust(width) for cell, width, name in columns)
        return "  ".join(padded).rstrip()

    click.secho(line([name.upper() for name in header]), bold=True)
    for row in cells:
        click.echo(line(row))


def fail_if_unreadable(unreadable: Unreadable) -> None:
    """Ends a command that has done its work for the other profiles, so that a script does not take part for all."""
    if unreadable:
        raise FleetError("; ".join(f"profile {name}: {error}" for name, error in unreadable.items()))


def show_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def error_or_progress(job: JobInfo) -> str:
    if job.error:
        return f"{job.error.type}: {job.error.message}"
    return str(job.progress or "")


def print_json(value: object) -> None:
    click.echo(json.dumps(_plain(value), indent=2))


def _plain_key(key: object) -> str:
    return _plain(key) if isinstance(key, str | bytes) else repr(key)


def _plain(value: Any) -> Any:
    """What JSON lacks is written as text, and bytes in base64."""
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, Window):
        return _plain(vars(value))
    if isinstance(value, Parts):
        return _plain(value.state)
    if isinstance(value, ShownArray):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {_plain_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_plain(item) for item in value]
    if isinstance(value, int) and value.bit_length() > _DECIMAL_BITS:
        return hex(value)
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return value.isoformat() if isinstance(value, date | time) else str(value)
