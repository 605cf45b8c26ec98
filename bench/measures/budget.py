"""How much of a fleet-wide budget three workers keep in use, by the jobs' own records."""

from itertools import accumulate

from bench.figures import Figures
from bench.measures.drain import Span, drain
from bench.measures.remote import at_a_distance
from bench.tally import Tally
from bench.trial import Trial
from bench.work import BUDGET

_WORKERS = 3

# Some peers churn through the jobs that their limiter holds back, and do worse behind a longer queue.
_JOBS_OF_PEER = 3000


def budget(trial: Trial) -> Figures:
    figures = drain(trial, _WORKERS, _in_use, _JOBS_OF_PEER if trial.contender.is_peer else None)
    return {name: figures[name] for name in ("percent", "peak")}


def remote_budget(trial: Trial) -> Figures:
    return at_a_distance(trial, budget)


def _in_use(tally: Tally, span: Span) -> Figures:
    # The jobs that were running when the workers were stopped have no end.
    runs = [(start, end) for start, end in zip(tally.starts, tally.ends, strict=True) if start and end]
    busy = sum(max(0, min(end, span.until) - max(start, span.since)) for start, end in runs)
    steps = sorted(step for start, end in runs for step in ((start, 1), (end, -1)))
    return {
        "percent": 100 * busy / (BUDGET * (span.until - span.since)),
        "peak": max(accumulate(change for _, change in steps)),
    }
