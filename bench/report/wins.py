"""The cases where a peer does better than one of Fleet's contenders."""

from collections.abc import Iterable

from bench.figures import Run
from bench.report.markdown import table

# By figure: what it is, and whether more is better.
_CASES = {
    "drain.rate": ("Jobs/s", True),
    "drain.redis_us": ("Redis CPU a job", False),
    "drain.worker_us": ("Worker CPU a job", False),
    "submit.rate": ("Single submits/s", True),
    "submit.batch_rate": ("Jobs/s submitted in batches", True),
    "submit.bytes": ("Memory a queued job", False),
    "latency.median_ms": ("Submit to start, median", False),
    "latency.p99_ms": ("Submit to start, p99", False),
    "budget.percent": ("Share of a budget in use", True),
    "remote.rate": ("Jobs/s, with Redis 1 ms away", True),
    "remote.submit_rate": ("Single submits/s, with Redis 1 ms away", True),
}


def section(run: Run) -> str:
    rows = []
    for figure, (case, more_is_better) in _CASES.items():
        sign, peers = 1 if more_is_better else -1, run.peers(figure)
        ranked = sorted(peers, key=lambda peer: -sign * peers[peer])
        beaten_by: dict[str, list[str]] = {}
        for name, own in run.fleet(figure).items():
            if winners := _listed(peer for peer in ranked if sign * peers[peer] > sign * own):
                beaten_by.setdefault(winners, []).append(name)
        rows += [[case, _listed(names), winners] for winners, names in beaten_by.items()]
    return table(["Measure", "Behind", "Ahead of it, best first"], rows, 3)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names)
