"""Each feature at a larger size, through each interface: beside the fastest peer, and beside the usual size."""

from bench.figures import Run
from bench.report.markdown import paragraph, rounded, table
from bench.report.ratios import INTERFACES, best_peer, shown_rate
from bench.sizes import SIZED, Sized


def section(run: Run) -> str:
    rows = [_row(run, sized, step) for sized in SIZED for step in sized.steps]
    worst_first = [cells for worst, cells in sorted(rows, key=lambda row: -row[0]) if worst]
    note = (
        f"Each cell has the jobs, steps or items a second at {run.size} times the usual size. In brackets are the ratio"
        " to the fastest peer at that size, and the cost of one byte, job, step or item over its cost at the usual"
        " size. A number of steps is the usual one. The worst rows come first."
    )
    shown = table(["Measure", "More", "Step", *INTERFACES.values()], worst_first, 6)
    return shown and f"{paragraph(note)}\n\n{shown}"


def _row(run: Run, sized: Sized, step: str) -> tuple[float, list[str]]:
    """With the largest factor by which any interface trails its peer or costs more than usual, or 0 for no figures."""
    figure = f"{sized.at(run.size).name}.{step}"
    rates, usual = run.fleet(figure), run.fleet(f"{sized.name}.{step}")
    cells, factors = dict.fromkeys(INTERFACES, ""), [0.0]
    for name in rates.keys() & INTERFACES:
        notes = []
        # A peer runs all the steps of a flow in one queue.
        peer, base = best_peer(run, figure.replace(".across_", ".rate_"), command=name == "fleet-cli")
        if base:
            factors.append(base / rates[name])
            notes.append(f"{rounded(rates[name] / base, 2, up=False):.2f}x {peer}")
        if name in usual:
            factors.append(usual[name] / rates[name] / (1 if sized.counted else run.size))
            notes.append(f"cost {rounded(factors[-1], 2, up=True):.2f}x")
        cells[name] = shown_rate(rates[name]) + (f" ({', '.join(notes)})" if notes else "")
    return max(factors), [sized.name, sized.counted or "bytes", sized.steps[step], *cells.values()]
