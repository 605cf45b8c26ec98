"""Shows on standard error how many jobs of a map have ended."""

import sys
import weakref
from typing import TYPE_CHECKING

from fleet.util.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressBar:
    """Without a label it shows nothing. Where standard error is no terminal, it prints only its last state."""

    def __init__(self, label: str | None, total: int | None) -> None:
        self._label = label
        self._total = total
        self._bar: Progress | None = None

    def start(self) -> None:
        if self._label is None:
            return
        # Most programs never show a bar, and should not pay for this import.
        from rich import progress
        from rich.console import Console

        columns = [progress.TextColumn("{task.description}", markup=False), progress.BarColumn()]
        columns += [progress.MofNCompleteColumn(), progress.TimeElapsedColumn()]
        columns += [] if self._total is None else [progress.TimeRemainingColumn()]
        # What the program prints to a terminal goes above the bar. What it prints to a file must still go there.
        self._bar = progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=sys.stdout.isatty())
        self._row = self._bar.add_task(printable(self._label), total=self._total)
        # A process that exits in the middle of a map must get its cursor back.
        self._stop = weakref.finalize(self, self._bar.stop)
        self._bar.start()

    def show(self, count: int) -> None:
        if self._bar:
            self._bar.update(self._row, completed=count)

    def stop(self, count: int) -> None:
        if self._bar:
            self.show(count)
            self._stop()
