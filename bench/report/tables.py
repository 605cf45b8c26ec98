"""The medians themselves, a row for each contender."""

from collections.abc import Mapping, Sequence

from bench.catalog import HEADLINE
from bench.contenders import CONTENDERS
from bench.figures import Run
from bench.report.markdown import paragraph, table

# A contender's best round over its worst, past which the machine was probably busy with something else.
_NOISY = 1.5

# By figure: the heading, and the decimal places.
Columns = Mapping[str, tuple[str, int]]


_DRAINING = {
    "drain/small.rate": ("Jobs/s", 0),
    "unkept/small.rate": ("With results off", 0),
    "drain/small.redis_us": ("Redis µs a job", 1),
    "drain/small.worker_us": ("Worker µs a job", 0),
}
_SUBMITTING = {
    "drain/small.submit_rate": ("Submits/s", 0),
    "drain/small.batch_rate": ("In batches, jobs/s", 0),
    "drain/small.submit_bytes": ("Bytes a queued job", 0),
    "call/small.rate": ("Calls/s", 0),
    "latency.median_ms": ("Submit to start, ms", 2),
    "latency.p99_ms": ("p99", 2),
}
_LARGE = [each for each in HEADLINE if each.feature == "drain" and each.payload != "small"]

# The figures of Fleet's that `small_jobs` and `payloads` give.
SHOWN = {*_DRAINING, *_SUBMITTING, *(f"{each.name}.{figure}" for each in _LARGE for figure in ("rate", "batch_rate"))}


def small_jobs(run: Run) -> str:
    return "\n\n".join(filter(None, [by_contender(run, _DRAINING, settings=True), by_contender(run, _SUBMITTING)]))


def payloads(run: Run) -> str:
    """Jobs a second, and in brackets those submitted a second: in batches, or in a peer's fastest way."""
    rows = []
    for contender in CONTENDERS:
        cells, name = [], contender.name
        for measure in _LARGE:
            rate, singly, in_batches = (
                run.medians(f"{measure.name}.{figure}").get(name, 0) for figure in ("rate", "submit_rate", "batch_rate")
            )
            submits = max(singly, in_batches) if contender.is_peer else in_batches
            cells.append(f"{rate:,.0f} ({submits:,.0f})" if rate else "")
        if any(cells):
            carried = [contender.serializers.get(each.payload) for each in _LARGE]
            shown = [cell if serializer else "cannot carry it" for cell, serializer in zip(cells, carried, strict=True)]
            rows.append([name, ", ".join(dict.fromkeys(filter(None, carried))), *shown])
    note = paragraph(
        "Each cell has the jobs run a second, and in brackets the jobs submitted a second. Fleet submits with"
        " `submit_many`, and each peer submits in its fastest way."
    )
    return (
        f"{note}\n\n{table(['Contender', 'Serializer', *(each.payload for each in _LARGE)], rows, 2)}" if rows else ""
    )


def budget(run: Run) -> str:
    columns = {"budget.percent": ("In use, %", 1), "budget.peak": ("Most at once", 0)}
    return by_contender(run, columns, settings=True)


def remote(run: Run) -> str:
    columns = {
        "remote.rate": ("Jobs/s", 0),
        "remote.submit_rate": ("Submits/s", 0),
        "remote.added_ms": ("Added to a round trip, ms", 2),
    }
    return by_contender(run, columns, settings=True)


def named(run: Run, corner: str, measures: Sequence[str]) -> str:
    """For measures whose figures are named "row" or "row|column". A `rate` among them is only for comparing sizes."""
    rows: dict[str, dict[str, str]] = {}
    for figure in run.samples:
        measure, _, name = figure.partition(".")
        row, _, column = name.partition("|")
        for median in run.medians(figure).values() if measure in measures and name != "rate" else ():
            places = 0 if median >= 100 or median % 1 == 0 else 1 if median >= 3 else 2
            rows.setdefault(row, {})[column or "Figure"] = f"{median:,.{places}f}"
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    return table(
        [corner, *columns], [[row, *(cells.get(each, "") for each in columns)] for row, cells in rows.items()], 1
    )


def doubts(run: Run) -> str:
    """Why the verdicts may not be trusted."""
    notes = [f"**Failed:** {', '.join(dict.fromkeys(run.failures))}."] if run.failures else []
    absent = {
        each.name: None
        for measure in HEADLINE
        for each in measure.entrants(measure.usual)
        if each.is_peer and measure.name in run.settings and each.name not in run.settings[measure.name]
    }
    # At a larger size, peers never run at the usual one.
    if absent and run.size == 1:
        notes.append(f"Peers left out of some measures, in which they may be better: {', '.join(absent)}.")
    noisy = [
        f"{measure.name} of {name}"
        for measure in HEADLINE
        for name, rates in run.samples.get(f"{measure.name}.rate", {}).items()
        if max(rates) > _NOISY * min(rates)
    ]
    if noisy:
        notes.append(f"Too noisy to trust, so repeat on a quiet machine: {', '.join(noisy)}.")
    return paragraph(" ".join(notes))


def by_contender(run: Run, columns: Columns, *, settings: bool = False) -> str:
    medians, rows = {figure: run.medians(figure) for figure in columns}, []
    for name in (each.name for each in CONTENDERS if not each.is_command):
        cells = [f"{medians[key][name]:,.{columns[key][1]}f}" if name in medians[key] else "" for key in columns]
        if measures := [key.partition(".")[0] for key in columns if name in medians[key]]:
            rows.append([name, run.settings[measures[0]][name] if settings else "", *cells])
    return table(["Contender", "Worker settings", *(heading for heading, _ in columns.values())], rows, 2)
