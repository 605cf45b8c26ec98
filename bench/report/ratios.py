"""Every feature through every interface, beside the fastest peer that has it. The worst ratios come first."""

from collections.abc import Callable, Collection

from bench.catalog import FEATURES, HEADLINE, Measure
from bench.figures import Run
from bench.report.markdown import paragraph, rounded, table

_STEPS = {"submit_rate": "submit", "batch_rate": "in batches", "rate": "run"}
INTERFACES = {"fleet": "Blocking", "fleet-async": "`.aio`", "fleet-cli": "Command line"}

_NOTE = (
    "Each cell has the jobs or calls a second, and the ratio to the fastest peer that has the feature. If no peer has"
    " it, the ratio is to Fleet's plain jobs through the same interface. The worst ratios come first."
)

# These submit plain jobs, so only their running is listed.
_PLAIN_SUBMITS = ("checkpoints", "unkept")

# With no peer, these are compared with single submits.
_CALLS = ("dispatch", "slot", "call", "result", "gather", "retries")


def best_peer(run: Run, figure: str, best: Callable[..., str] = max, *, command: bool = False) -> tuple[str, float]:
    """Commands are compared only with commands. Batches are compared with each peer's fastest way to submit."""
    singles = run.peers(figure.replace(".batch_rate", ".submit_rate"))
    peers = {
        name: max(single, run.peers(figure).get(name, 0))
        for name, single in singles.items()
        if name.endswith("-cli") == command
    }
    peer = best(peers, key=peers.__getitem__, default="")
    return peer, peers.get(peer, 0)


def shown_rate(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 100 else 1}f}"


def section(run: Run, shown_above: Collection[str] = ()) -> str:
    """Of the figures that an earlier table has, only those of the command line are given."""
    rows = [
        _row(run, measure, step, is_above=f"{measure.name}.{step}" in shown_above)
        for measure in [*HEADLINE, *FEATURES]
        for step in _STEPS
        if (step == "rate" or measure.feature not in _PLAIN_SUBMITS)
    ]
    shown = table(["Measure", "Step", *INTERFACES.values()], [cells for _, cells in sorted(filter(None, rows))], 5)
    return shown and f"{paragraph(_NOTE)}\n\n{shown}"


def _row(run: Run, measure: Measure, step: str, *, is_above: bool) -> tuple[tuple[float, float], list[str]] | None:
    """Sorts by the worst ratio to a peer, and then by the worst to Fleet's own plain jobs."""
    figure, cells, to_peers, to_plain = f"{measure.name}.{step}", [], [], []
    rates, in_caller = run.fleet(figure), measure.feature in _CALLS
    names = rates.keys() & ({"fleet-cli"} if is_above else INTERFACES)
    if not names:
        return None
    for name in INTERFACES:
        if name not in names:
            cells.append("above" if name in rates else "")
            continue
        cell = shown_rate(rates[name])
        peer, base = best_peer(run, figure, command=name == "fleet-cli")
        plain_step = "submit_rate" if in_caller else step
        plain = measure.feature != "drain" and run.fleet(f"drain/{measure.payload}.{plain_step}").get(name)
        if base:
            to_peers.append(rates[name] / base)
            cell += f" ({rounded(to_peers[-1], 2, up=False):.2f}x {peer})"
        elif plain:
            to_plain.append(rates[name] / plain)
            cell += f" ({rounded(to_plain[-1], 2, up=False):.2f}x plain{' submits' if in_caller else ''})"
        cells.append(cell)
    worst = min(to_peers, default=float("inf")), min(to_plain, default=float("inf"))
    return worst, [measure.name, _STEPS[step], *cells]
