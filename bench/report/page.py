"""Puts a run into docs/performance.md. A run at a larger size has marks of its own there."""

from pathlib import Path

from bench.figures import Run
from bench.report import for_manual, plot

PAGE = Path(__file__).parents[2] / "docs/performance.md"
_END = "<!-- to here -->"


def update(run: Run) -> None:
    PAGE.write_text(with_figures(PAGE.read_text(), run))
    if run.size == 1:
        plot.draw(run, PAGE.parent / "images" / "performance.png")


def with_figures(text: str, run: Run) -> str:
    mark = f"<!-- scripts/bench {'--size ' if run.size > 1 else ''}--docs writes from here -->"
    start = text.index(mark) + len(mark)
    return f"{text[:start]}\n\n{for_manual(run)}\n\n{text[text.index(_END, start) :]}"
