"""Plain tables, which stay whole in a pipe or a narrow terminal."""

from collections.abc import Sequence

import click

from fleet.util.text import printable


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
