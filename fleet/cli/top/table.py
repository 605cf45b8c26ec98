"""Tables with one line a row, which drop their least needed columns to fit a narrow terminal."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from fleet.util.text import printable

_GAP = 2


class Column(NamedTuple):
    title: str
    right: bool = False
    # In a narrow terminal, the column with the highest rank is dropped first. One with rank 0 always stays.
    drop_rank: int = 0
    widest: int = 1000


class Section(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Sequence[Text]]
    # How many rows there are, if not all were read.
    total: int = 0

    def lines(self, width: int, count: int, ascii_only: bool) -> Iterator[Text]:
        """The header, and the first `count` rows."""
        titles, total = [column.title for column in self.columns], max(self.total, len(self.rows))
        if count < total:
            titles[0] += f" ({count} of {total:,})"
        rows = [[Text(title, "bold dim") for title in titles], *self.rows[:count]]
        widths = {
            index: max(len(titles[index]), min(column.widest, max(row[index].cell_len for row in rows)))
            for index, column in enumerate(self.columns)
        }
        for index in sorted(widths, key=lambda index: (-self.columns[index].drop_rank, index)):
            if self.columns[index].drop_rank and sum(widths.values()) + _GAP * (len(widths) - 1) > width:
                del widths[index]
        for row in rows:
            cells = [row[index].copy() for index in widths]
            for text, (index, size) in zip(cells, widths.items(), strict=True):
                text.truncate(size, overflow="crop" if ascii_only else "ellipsis")
                text.align("right" if self.columns[index].right else "left", size)
            yield Text(" " * _GAP).join(cells)


def cell(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def amount(number: float | None, style: str = "") -> Text:
    """In six characters at most."""
    if not number:
        return Text("-" if number is None else "0", "dim")
    if number < 99_999.5:
        return Text(f"{number:.1f}" if isinstance(number, float) and number < 100 else f"{number:,.0f}", style)
    size, unit = next((each for each in ((1e3, "k"), (1e6, "M")) if number < 999.95 * each[0]), (1e9, "G"))
    return Text(f"{number / size:.1f}{unit}", style)


def duration(seconds: float | None) -> Text:
    if seconds is None:
        return Text("-", "dim")
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m"), (1, "s")):
        if seconds >= size:
            return Text(f"{seconds / size:.1f}{unit}")
    return Text(f"{seconds * 1000:.0f}ms")
