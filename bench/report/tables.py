"""The medians themselves, a row for each contender."""

from collections.abc import Mapping

from bench.contenders import CONTENDERS
from bench.figures import Run
from bench.measures import MEASURES
from bench.report.markdown import paragraph, table

# A contender's best round over its worst, past which the machine was probably busy with something else.
_NOISY = 1.5

# By figure: the heading, and the decimal places.
Columns = Mapping[str, tuple[str, int]]


def race(run: Run) -> str:
    draining = {
        "drain.rate": ("Jobs/s", 0),
        "drain.redis_us": ("Redis µs a job", 1),
        "drain.worker_us": ("Worker µs a job", 0),
    }
    submitting = {
        "submit.rate": ("Submits/s", 0),
        "submit.batch_rate": ("In batches, jobs/s", 0),
        "submit.bytes": ("Bytes a queued job", 0),
        "latency.median_ms": ("Submit to start, ms", 2),
        "latency.p99_ms": ("p99", 2),
    }
    tables = [_table(run, draining, settings_of="drain"), _table(run, submitting), _own_latency_settings(run)]
    return "\n\n".join(filter(None, tables))


def budget(run: Run) -> str:
    """Only of use beside a peer: Fleet's own figures are among the targets."""
    columns = {"budget.percent": ("In use, %", 0), "budget.peak": ("Most at once", 0)}
    return _table(run, columns, "budget") if run.peers("budget.percent") else ""


def remote(run: Run) -> str:
    columns = {
        "remote.rate": ("Jobs/s", 0),
        "remote.submit_rate": ("Submits/s", 0),
        "remote.added_ms": ("Added to a round trip, ms", 2),
    }
    return _table(run, columns, "remote")


def doubts(run: Run) -> str:
    """Why the verdicts may not be trusted."""
    notes = [f"**Failed:** {', '.join(dict.fromkeys(run.failures))}."] if run.failures else []
    absent = {
        peer: None
        for measure in MEASURES
        for peer in measure.peers
        if measure.name in run.settings and peer not in run.settings[measure.name]
    }
    if absent:
        notes.append(f"Peers left out, which may be better: {', '.join(absent)}.")
    if noisy := [name for name, rates in run.samples.get("drain.rate", {}).items() if max(rates) > _NOISY * min(rates)]:
        notes.append(f"Too noisy to trust, so repeat on a quiet machine: {', '.join(noisy)}.")
    return paragraph(" ".join(notes))


def _table(run: Run, columns: Columns, settings_of: str = "") -> str:
    medians, rows = {figure: run.medians(figure) for figure in columns}, []
    for name in (each.name for each in CONTENDERS):
        cells = [f"{medians[key][name]:,.{columns[key][1]}f}" if name in medians[key] else "" for key in columns]
        if any(cells):
            rows.append([name, run.settings.get(settings_of, {}).get(name, ""), *cells])
    return table(["Contender", "Worker settings", *(heading for heading, _ in columns.values())], rows, 2)


def _own_latency_settings(run: Run) -> str:
    tuned = {each.name for each in CONTENDERS if "latency" in each.tuned}
    own = [f"{name} with {setting}" for name, setting in run.settings.get("latency", {}).items() if name in tuned]
    return paragraph(f"Submit to start is timed for {'; '.join(own)}.") if own else ""
