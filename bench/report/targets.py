"""Judges Fleet against its targets. Every figure is rounded against Fleet before it is judged."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from bench.contenders import BUDGET
from bench.figures import Run
from bench.report.markdown import rounded, table


@dataclass(frozen=True)
class Bound:
    words: str
    holds: Callable[[float, float], bool]
    # Whether a larger figure is the worse one.
    is_ceiling: bool


AT_LEAST, OVER = Bound("at least", operator.ge, False), Bound("over", operator.gt, False)
AT_MOST, UNDER = Bound("at most", operator.le, True), Bound("under", operator.lt, True)


@dataclass(frozen=True)
class Target:
    work: str
    bound: Bound
    limit: float
    unit: str
    # By contender or case. The target is met only if all of them meet it.
    figures: Mapping[str, float]
    places: int = 0

    def row(self) -> list[str]:
        figures = {
            name.removeprefix("fleet-"): rounded(figure, self.places, up=self.bound.is_ceiling)
            for name, figure in self.figures.items()
        }
        shown = ", ".join(f"{figure:,.{self.places}f}{self.unit} ({name})" for name, figure in figures.items())
        missed = [name for name, figure in figures.items() if not self.bound.holds(figure, self.limit)]
        verdict = "**missed**" + (f" by {', '.join(missed)}" if len(missed) < len(figures) else "")
        return [self.work, f"{self.bound.words} {self.limit:g}{self.unit}", shown, verdict if missed else "met"]


def section(run: Run) -> str:
    targets = [*_draining(run), *_submitting(run), *_promptness(run), *_costs(run)]
    return table(["Work", "Target", "Figure", "Verdict"], [each.row() for each in targets if each.figures], 4)


def _draining(run: Run) -> Iterator[Target]:
    shared, process = run.fastest(["thread", "async"]), run.fastest(["process"])
    peer, ratios = _to_peer(run, "drain.rate", max)
    yield Target(f"No-op jobs/s, to the fastest peer ({peer})", AT_LEAST, 5, "x", _only(ratios, shared), 2)
    yield Target("The same, on the process executor", AT_LEAST, 2.5, "x", _only(ratios, process), 2)
    kept = _quotients(run.fleet("results.rate"), run.fleet("results.plain_rate"), 100)
    yield Target("With results kept, to the rate without", AT_LEAST, 75, "%", _only(kept, shared + process))
    deep = _quotients(run.fleet("backlog.deep_rate"), run.fleet("backlog.shallow_rate"), 100)
    yield Target("With 1,000,000 queued, to the rate with 100,000", AT_LEAST, 90, "%", deep)


def _submitting(run: Run) -> Iterator[Target]:
    singles, others = run.fleet("submit.rate"), run.peers("submit.rate")
    if huey := others.pop("huey", None):
        yield Target("Single submits/s, to Huey's", AT_LEAST, 0.8, "x", _over(singles, huey), 2)
    if others:
        peer = max(others, key=others.__getitem__)
        yield Target(f"The same, to the best other peer ({peer})", OVER, 1, "x", _over(singles, others[peer]), 2)
    if huey:
        batches = _over(run.fleet("submit.batch_rate"), huey)
        yield Target("`submit_many` jobs/s, to Huey's single submits", AT_LEAST, 6, "x", batches, 1)


def _promptness(run: Run) -> Iterator[Target]:
    peer, ratios = _to_peer(run, "latency.median_ms", min)
    yield Target(f"Idle fleet, median from submit to start, to the best peer ({peer})", AT_MOST, 1.5, "x", ratios, 2)
    work = f"Budget {BUDGET}, three workers, 10 ms jobs: share of the budget in use"
    yield Target(work, AT_LEAST, 92, "%", run.fleet("budget.percent"), 1)
    peaks = {name: max(run.samples["budget.peak"][name]) for name in run.fleet("budget.peak")}
    yield Target("The most of those jobs at once, in any round", AT_MOST, BUDGET, "", peaks)
    flooded = _quotients(run.fleet("isolation.flooded_p99_ms"), run.fleet("isolation.alone_p99_ms"))
    yield Target("A quiet profile's p99 wait beside a flooded one, to its wait alone", AT_MOST, 2, "x", flooded, 2)


def _costs(run: Run) -> Iterator[Target]:
    peer, ratios = _to_peer(run, "drain.redis_us", min)
    ratios = _only(ratios, run.fastest())
    yield Target(f"Redis CPU a job, draining, to the best peer ({peer})", AT_MOST, 0.5, "x", ratios, 2)
    cases = {"submitted singly": run.fleet("submit.bytes"), "1,000,000 queued": run.fleet("backlog.bytes")}
    sizes = {case: max(sizes.values()) for case, sizes in cases.items() if sizes}
    yield Target("Redis memory a queued job", AT_MOST, 300, " bytes", sizes)
    yield Target("An idle worker with 20 profiles: share of a core", UNDER, 1, "%", run.fleet("idle.percent"), 1)
    yield Target("Its supervisor's resident memory", UNDER, 60, " MB", run.fleet("idle.supervisor_mb"), 1)
    work = "100 idle workers: exchanges that one submit causes, with the one that settles it"
    yield Target(work, UNDER, 10, "", run.fleet("crowd.exchanges"), 1)


def _to_peer(run: Run, figure: str, best: Callable[..., str]) -> tuple[str, dict[str, float]]:
    if not (peers := run.peers(figure)):
        return "", {}
    peer = best(peers, key=peers.__getitem__)
    return peer, _over(run.fleet(figure), peers[peer])


def _over(figures: Mapping[str, float], base: float) -> dict[str, float]:
    return {name: figure / base for name, figure in figures.items()}


def _quotients(figures: Mapping[str, float], bases: Mapping[str, float], scale: float = 1) -> dict[str, float]:
    return {name: scale * figure / bases[name] for name, figure in figures.items() if name in bases}


def _only(figures: Mapping[str, float], names: list[str]) -> dict[str, float]:
    return {name: figures[name] for name in names if name in figures}
