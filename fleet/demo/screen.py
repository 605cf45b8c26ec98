"""Shows the demo: a live panel on a terminal, and plain lines anywhere else.

All text goes to Rich as Text, never as a str, so that no file's name is read as markup.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fleet import ProfileMetrics
from fleet.demo.checks import Check
from fleet.demo.files import Selection, describe_size, describe_skipped
from fleet.util.text import many, printable

Tone = Literal["plain", "good", "warn", "bad"]

_TONES = {"plain": "bold cyan", "good": "bold green", "warn": "bold yellow", "bad": "bold red"}
_STATES = {"busy": "green", "ready": "dim", "dead": "bold red"}
_LABEL_WIDTH = 10
_MAX_WIDTH = 100


@dataclass(frozen=True)
class WorkerRow:
    name: str
    state: Literal["busy", "ready", "dead"]
    detail: str = ""


@dataclass(frozen=True)
class Frame:
    profiles: Sequence[ProfileMetrics]
    # By profile: jobs finished, and slots that a dead worker holds.
    done: Mapping[str, int]
    orphaned: Mapping[str, int]
    workers: Sequence[WorkerRow]
    files_done: int
    files: int


class Screen:
    """Plain lines, for a pipe or a log."""

    def __init__(self) -> None:
        self._next_line_at = 0.0

    def say(self, label: str, text: str, tone: Tone = "plain") -> None:
        print(f"{label:<{_LABEL_WIDTH}} {printable(text)}", flush=True)

    def say_to_copy(self, label: str, text: str) -> None:
        """A command or a link, which stays one line however narrow the terminal is."""
        self.say(label, text)

    def show_selection(self, selection: Selection) -> None:
        title = "Python's standard library, " if selection.is_standard_library else ""
        self.say("Folder", f"{title}{selection.folder}")
        amount = f"{many(len(selection.files), 'file')}, {describe_size(selection.size)}"
        if selection.cut_short:
            amount += " (only a part of the folder, to keep this short)"
        if selection.skipped:
            amount += f"; skipped: {describe_skipped(selection.skipped)}"
        self.say("Files", amount)

    @contextmanager
    def live(self) -> Iterator[None]:
        yield

    def show(self, frame: Frame) -> None:
        if time.monotonic() < self._next_line_at:
            return
        self._next_line_at = time.monotonic() + 1
        parts = [
            f"{p.name}: {p.in_flight}/{p.budget} slots, {p.queued:,} queued, {frame.done[p.name]:,} done"
            for p in frame.profiles
        ]
        self.say("Progress", " | ".join([f"{frame.files_done:,}/{frame.files:,} files", *parts]))

    def show_checks(self, checks: Sequence[Check]) -> None:
        print("\nFrom the jobs' own records:")
        for check in checks:
            outcome = "ok" if check.passed else "FAILED"
            print(f"{outcome:<6} {check.name}: {check.result} ({printable(check.detail)})")
        print(flush=True)


class TerminalScreen(Screen):
    def __init__(self, console: Console) -> None:
        self._console = console
        # The demo's own loop redraws it, so there is no thread to outlive a terminal that hangs up.
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )

    def _glyph(self, fancy: str, plain: str) -> str:
        return plain if self._console.options.ascii_only else fancy

    def _panel(self, body: RenderableType, title: str, style: str) -> RenderableType:
        width = min(self._console.width, _MAX_WIDTH)
        panel = Panel(body, title=Text(title, "bold"), title_align="left", border_style=style, width=width)
        return Group(Text(), panel)

    def say(self, label: str, text: str, tone: Tone = "plain") -> None:
        line = Table.grid(padding=(0, 1))
        line.add_column(width=_LABEL_WIDTH, justify="right")
        line.add_column(overflow="fold")
        line.add_row(Text(label, _TONES[tone]), Text(printable(text)))
        self._console.print(line)

    def say_to_copy(self, label: str, text: str) -> None:
        line = Text.assemble((label.rjust(_LABEL_WIDTH), _TONES["plain"]), f" {printable(text)}")
        self._console.print(line, soft_wrap=True)

    @contextmanager
    def live(self) -> Iterator[None]:
        with self._live:
            yield

    def show(self, frame: Frame) -> None:
        body = Group(self._profiles(frame), Text(), self._workers(frame), Text(), self._progress(frame))
        self._live.update(self._panel(body, "Fleet", "cyan"), refresh=True)

    def _profiles(self, frame: Frame) -> Table:
        table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
        table.add_column("profile", width=8)
        table.add_column("slots", width=11)
        table.add_column("done", justify="right", width=5)
        table.add_column("queued", justify="right", width=6)
        table.add_column(ratio=1, no_wrap=True, overflow="crop")
        longest = max(1, *(profile.submitted for profile in frame.profiles))
        bar_width = max(0, min(self._console.width, _MAX_WIDTH) - 42)
        for profile in frame.profiles:
            table.add_row(
                Text(profile.name, "bold"),
                self._slots(profile, frame.orphaned.get(profile.name, 0)),
                Text(f"{frame.done[profile.name]:,}"),
                Text(f"{profile.queued:,}"),
                Text(self._glyph("▪", "=") * -(-bar_width * profile.queued // longest), "yellow"),
            )
        return table

    def _slots(self, profile: ProfileMetrics, orphaned: int) -> Text:
        orphaned = min(orphaned, profile.in_flight)
        return Text.assemble(
            f"{profile.in_flight}/{profile.budget} ",
            (self._glyph("● ", "# ") * (profile.in_flight - orphaned), "green"),
            (self._glyph("✗ ", "x ") * orphaned, "bold red"),
            (self._glyph("○ ", ". ") * (profile.budget - profile.in_flight), "dim"),
        )

    def _workers(self, frame: Frame) -> Table:
        table = Table.grid(padding=(0, 2), expand=True)
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True)
        table.add_column(ratio=1, no_wrap=True, overflow="crop")
        for row in frame.workers:
            state = Text(f"{row.state:<5}", _STATES[row.state])
            table.add_row(Text(row.name, "bold"), state, Text(printable(row.detail)))
        return table

    def _progress(self, frame: Frame) -> Table:
        table = Table.grid(padding=(0, 2), expand=True)
        table.add_column(ratio=1)
        table.add_column(no_wrap=True)
        bar = ProgressBar(frame.files, frame.files_done, complete_style="cyan", finished_style="green")
        total = f"{frame.files:,}"
        table.add_row(bar, Text(f"{frame.files_done:>{len(total)},} of {total} files"))
        return table

    def show_checks(self, checks: Sequence[Check]) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True)
        table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for check in checks:
            mark = (self._glyph("✓", "+"), "green") if check.passed else (self._glyph("✗", "x"), "bold red")
            table.add_row(
                Text.assemble(mark, f" {check.name}"),
                Text(check.result, "bold" if check.passed else "bold red"),
                Text(printable(check.detail), "dim"),
            )
        style = "green" if all(check.passed for check in checks) else "red"
        self._console.print(self._panel(table, "From the jobs' own records", style))


def choose_screen() -> Screen:
    console = Console()
    live = console.file.isatty() and console.is_terminal and not console.is_dumb_terminal
    return TerminalScreen(console) if live else Screen()
