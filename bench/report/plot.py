"""Draws a run: a bar for each median, and a line from the lowest round to the highest."""

import statistics
from pathlib import Path
from typing import Any

from bench.contenders import CONTENDERS
from bench.errors import BenchError
from bench.figures import Run

# By figure, the title.
_PANELS = {
    "drain/small.rate": "The README's task",
    "drain/nested.rate": "4 to 8 KB of nested dicts",
    "drain/dataclasses.rate": "200 dataclasses",
    "drain/bytes.rate": "700 KB of bytes",
}
_FLEET, _PEER = "#2563eb", "#a3aab5"


def draw(run: Run, path: Path) -> None:
    # Imported here, since it takes a second and most runs draw nothing.
    from matplotlib.figure import Figure

    panels = [figure for figure in _PANELS if figure in run.samples]
    if not panels:
        raise BenchError("there is nothing to plot: that takes a drain")
    names = [each.name for each in CONTENDERS if any(each.name in run.samples[figure] for figure in panels)]
    picture = Figure(figsize=(1.5 + 2.6 * len(panels), 1 + 0.27 * len(names)), layout="constrained")
    for axes, figure in zip(picture.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True):
        _panel(axes, run, figure, names)
    picture.savefig(path, dpi=120, metadata={"Software": None})


def _panel(axes: Any, run: Run, figure: str, names: list[str]) -> None:
    for row, name in enumerate(names):
        if samples := run.samples[figure].get(name):
            median = statistics.median(samples)
            axes.barh(row, median, color=_FLEET if name in run.fleet(figure) else _PEER)
            axes.hlines(row, min(samples), max(samples), color="black", linewidth=1)
            axes.text(max(samples), row, f" {median:,.0f}", va="center", fontsize=9)
    axes.set_title(f"{_PANELS[figure]}\njobs a second", loc="left", fontsize=10)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.set_xlim(0, 1.3 * max(map(max, run.samples[figure].values())))
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
