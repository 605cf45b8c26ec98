"""Puts a run into docs/performance.md, between its two marks."""

from pathlib import Path

from bench.figures import Run
from bench.report import plot, report

_PAGE = Path(__file__).parents[2] / "docs/performance.md"
_START, _END = "<!-- scripts/bench --docs writes from here -->", "<!-- to here -->"


def update(run: Run) -> None:
    text = _PAGE.read_text()
    before, after = text[: text.index(_START)], text[text.index(_END) :]
    _PAGE.write_text(f"{before}{_START}\n\n{report(run)}\n\n{after}")
    plot.draw(run, _PAGE.parent / "images" / "performance.png")
