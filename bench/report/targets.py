"""Judges Fleet against its targets. Every figure is rounded against Fleet before it is judged."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from bench.figures import Run
from bench.measures import embeddings, llm, overload
from bench.measures.flows import CHAIN_STEPS, FAN_IN_STEPS, LONG_CHAIN_STEPS, rate_name
from bench.measures.large_flow import LARGE, PHASES, SMALLER
from bench.measures.resources import RATES, WEIGHTS_AND_QUOTAS
from bench.report.flows import LARGE_FLOWS
from bench.report.markdown import rounded, table
from bench.report.ratios import best_peer
from bench.report.resources import OVERLOADS, embedding_rate
from bench.work import BUDGET, KEYS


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
    # Whether the manual gives it, as it does those that no other table has or implies.
    in_manual: bool = False

    def row(self) -> list[str]:
        figures = {
            _short(name): rounded(figure, self.places, up=self.bound.is_ceiling)
            for name, figure in self.figures.items()
        }
        shown = ", ".join(f"{figure:,.{self.places}f}{self.unit} ({name})" for name, figure in figures.items())
        missed = [name for name, figure in figures.items() if not self.bound.holds(figure, self.limit)]
        verdict = "**missed**" + (f" by {', '.join(missed)}" if len(missed) < len(figures) else "")
        return [self.work, f"{self.bound.words} {self.limit:g}{self.unit}", shown, verdict if missed else "met"]


def headline(run: Run) -> str:
    return _table(_headline(run))


def others(run: Run) -> str:
    return _table(_others(run))


def figures_for_manual(run: Run) -> str:
    """With no target and no verdict."""
    rows = [each.row() for each in [*_headline(run), *_others(run)] if each.in_manual and each.figures]
    return table(["Measure", "Figure"], [[work, shown] for work, _, shown, _ in rows], 2)


def _headline(run: Run) -> list[Target]:
    return [*_draining(run), *_calling(run), *_scheduling(run), *_flows(run)]


def _others(run: Run) -> list[Target]:
    groups = _promptness, _costs, _large_flows, _map_and_streams, _resources, _model_server, _api
    return [target for group in groups for target in group(run)]


def _table(targets: Iterable[Target]) -> str:
    return table(["Work", "Target", "Figure", "Verdict"], [each.row() for each in targets if each.figures], 4)


def _draining(run: Run) -> Iterator[Target]:
    def against_peers(work: str, figure: str, limit: float, names: str = "fleet", bound: Bound = AT_LEAST) -> Target:
        peer, base = best_peer(run, figure)
        return Target(f"{work}, to {peer}", bound, limit, "x", _over(_only(run.fleet(figure), names), base), 2)

    yield against_peers("The README's task, on the default executor: jobs/s", "drain/small.rate", 4)
    yield against_peers("On threads or async: jobs/s", "drain/small.rate", 6, "fleet-thread fleet-async")
    unkept = run.fleet("unkept/small.rate")
    best = max(unkept, key=unkept.__getitem__, default="")
    yield against_peers("At the best setting, with results off: jobs/s", "unkept/small.rate", 10, best)
    yield against_peers("4 to 8 KB of nested dicts, in and out: jobs/s", "drain/nested.rate", 1.25)
    yield against_peers("The same: `submit_many`", "drain/nested.batch_rate", 1.5)
    yield against_peers("200 dataclasses, in and out: jobs/s", "drain/dataclasses.rate", 1, bound=OVER)
    yield against_peers("200 Pydantic models, in and out: jobs/s", "drain/models.rate", 1, bound=OVER)
    yield against_peers("700 KB of bytes, in and out: submits/s", "drain/bytes.submit_rate", 1)
    yield against_peers("The same: jobs/s", "drain/bytes.rate", 1)
    slowest = _only(_worst(run, "drain/bytes.slowest_script_ms"), "fleet")
    yield Target("The slowest script call with 700 KB payloads", AT_MOST, 5, " ms", slowest, 1, in_manual=True)


def _calling(run: Run) -> Iterator[Target]:
    singles = run.fleet("drain/small.submit_rate").get("fleet")

    def to_submits(work: str, figure: str, name: str, limit: float) -> Target:
        ratios = _over(_only(run.fleet(figure), name), singles)
        return Target(f"{work}, to blocking submits", AT_LEAST, limit, "x", ratios, 2)

    yield to_submits("`aio.submit`, one by one", "drain/small.submit_rate", "fleet-async", 0.7)
    yield to_submits("`aio.submit`, 10,000 gathered", "gather/small.rate", "fleet-async", 1.5)
    reading = _quotients(run.fleet("result/small.rate"), run.fleet("drain/small.rate"), 100)
    yield Target("`submit_many`, then every `result()`, to the drain rate", AT_LEAST, 50, "%", reading)
    calls = _over(_only(run.fleet("call/small.rate"), "fleet"), run.peers("call/small.rate").get("celery"))
    yield Target("`call`, one at a time, to celery", AT_LEAST, 2.5, "x", calls, 2)
    yield to_submits("`slot()`", "slot/small.rate", "fleet", 0.35)
    yield to_submits("`dispatch`", "dispatch/small.rate", "fleet", 0.3)


def _scheduling(run: Run) -> Iterator[Target]:
    keyed = _quotients(run.fleet("keys/small.rate"), run.fleet("drain/small.rate"), 100)
    yield Target(f"{KEYS} keys, to the rate without", AT_LEAST, 80, "%", keyed)
    work = f"Budget {BUDGET}, three workers, 10 ms jobs: share of the budget in use"
    yield Target(work, AT_LEAST, 98, "%", run.fleet("budget.percent"), 1)
    work = "The share of a budget in use, with Redis 1 ms away"
    yield Target(work, AT_LEAST, 95, "%", run.fleet("remote-budget.percent"), 1, in_manual=True)
    peaks = _worst(run, "budget.peak", "remote-budget.peak")
    yield Target("The most of those jobs at once", AT_MOST, BUDGET, "", peaks)
    work = "A short job turns slow: the longest delay of another, while a slot is free"
    yield Target(work, AT_MOST, 50, " ms", _worst(run, "slow-job.delay_ms"), in_manual=True)


def _flows(run: Run) -> Iterator[Target]:
    def to_celery(measure: str, steps: int) -> dict[str, float]:
        """Fleet's steps a second over Celery's."""
        figures = {"one profile": rate_name(steps), "two profiles": rate_name(steps, across=True)}
        base = run.peers(f"{measure}.{rate_name(steps)}").get("celery")
        return _over(_by_case(run, {case: f"{measure}.{name}" for case, name in figures.items()}), base)

    steps = FAN_IN_STEPS["small"]
    work = f"A fan-in of {steps:,} small steps: steps/s, to celery's chord"
    yield Target(work, AT_LEAST, 10, "x", to_celery("fan-in/small", steps), 2)
    for measure, steps in [*(("chain/small", each) for each in CHAIN_STEPS["small"]), ("chain/long", LONG_CHAIN_STEPS)]:
        times = {case: 1 / ratio for case, ratio in to_celery(measure, steps).items()}
        yield Target(f"A chain of {steps:,}: time for a step, to celery's chain", AT_MOST, 0.25, "x", times, 2)


def _large_flows(run: Run) -> Iterator[Target]:
    def of(figure: str) -> dict[str, float]:
        return _by_case(run, {case: f"{measure}.{figure}" for measure, case in LARGE_FLOWS.items()})

    work = f"A fan-in of {LARGE:,} steps: time for a step, to that at {SMALLER:,}"
    yield Target(work, AT_MOST, 1.5, "x", _quotients(of("step_us"), of("smaller_step_us")), 2)
    slowest = {
        case: max(worst.values())
        for measure, case in LARGE_FLOWS.items()
        if (worst := _worst(run, *(f"{measure}.{phase}_script_ms" for phase in PHASES)))
    }
    yield Target("The same: the slowest script call, from submit to cancel or forget", AT_MOST, 20, " ms", slowest, 1)


def _map_and_streams(run: Run) -> Iterator[Target]:
    work = f"`map` over {min(run.fleet('map.inputs').values(), default=0):,.0f} inputs, to the drain rate"
    shares = _quotients(run.fleet("map.rate"), run.fleet("map.drain_rate"), 100)
    yield Target(work, AT_LEAST, 70, "%", shares, in_manual=True)
    grown = _by_case(run, {"the caller": "map.caller_growth_mb", "Redis": "map.redis_growth_mb"})
    work = "The same: growth of memory, from its second tenth to its last"
    yield Target(work, UNDER, 1, " MB", grown, 1, in_manual=True)
    items = _quotients(run.fleet("stream.median_ms"), run.fleet("stream.start_median_ms"))
    yield Target("A streamed item's median time to its reader, to that from submit to start", AT_MOST, 2, "x", items, 2)


def _resources(run: Run) -> Iterator[Target]:
    for rate, words in RATES.items():
        shares = {case: run.fleet(f"resources/{case}.{rate}_percent") for case in WEIGHTS_AND_QUOTAS}
        worst = {case: min(each.values()) for case, each in shares.items() if each}
        yield Target(f"{words} with weights or quotas, to plain jobs, on the worst executor", OVER, 75, "%", worst)


def _model_server(run: Run) -> Iterator[Target]:
    def best(kind: str, figure: str) -> float:
        return max(embedding_rate(run, kind, layout, figure) for layout in embeddings.LAYOUTS)

    for kind in embeddings.TEXTS:
        gains = {
            words: best(kind, f"batch_{name}") / alone
            for name, words in embeddings.INTERFACES.items()
            if (alone := best(kind, f"alone_{name}"))
        }
        yield Target(f"Embedding {kind} with `batch`, to without, each at its best", AT_LEAST, 2, "x", gains, 2)
    useful = _by_case(run, {case: f"{measure}.percent" for measure, case in OVERLOADS.items()})
    yield Target(f"At {overload.LOAD:.0%} load with deadlines: useful work, to capacity", OVER, 90, "%", useful, 1)
    loads = _worst(run, *(f"{measure}.loads" for measure in OVERLOADS))
    yield Target("The same: loads of the model", AT_MOST, 1, "", loads)


def _api(run: Run) -> Iterator[Target]:
    cases = [name for name, case in llm.CASES.items() if not case.guesses]
    used = _by_case(run, {case: f"llm.{case}_percent" for case in cases})
    yield Target("Three workers and an LLM API: share of its tighter limit in use", AT_LEAST, 95, "%", used, 1)
    yield Target("The same: 429s", AT_MOST, 0, "", _worst(run, *(f"llm.{case}_refused" for case in cases)))


def _promptness(run: Run) -> Iterator[Target]:
    singles = _only(run.fleet("drain/small.submit_rate"), "fleet")
    huey = run.peers("drain/small.submit_rate").get("huey")
    yield Target("Single submits/s, to huey", AT_LEAST, 0.8, "x", _over(singles, huey), 2)
    peer, base = best_peer(run, "latency.median_ms", min)
    waits = _over(run.fleet("latency.median_ms"), base)
    yield Target(f"Idle fleet, median from submit to start, to {peer}", AT_MOST, 1.5, "x", waits, 2)
    flooded = _quotients(run.fleet("isolation.flooded_p99_ms"), run.fleet("isolation.alone_p99_ms"))
    work = "A quiet profile's p99 wait beside a flooded one, to its wait alone"
    yield Target(work, AT_MOST, 2, "x", flooded, 2, in_manual=True)
    deep = _quotients(run.fleet("backlog.deep_rate"), run.fleet("backlog.shallow_rate"), 100)
    yield Target("Jobs/s with 1,000,000 queued, to the rate with 100,000", AT_LEAST, 90, "%", deep, in_manual=True)


def _costs(run: Run) -> Iterator[Target]:
    peer, base = best_peer(run, "drain/small.redis_us", min)
    yield Target(f"Redis CPU a job, to {peer}", AT_MOST, 0.5, "x", _over(run.fleet("drain/small.redis_us"), base), 2)
    singly = _only(run.fleet("drain/small.submit_bytes"), "fleet")
    yield Target("Redis memory a job, submitted singly", AT_MOST, 300, " bytes", singly)
    work = "Redis memory a job, with 1,000,000 queued"
    yield Target(work, AT_MOST, 300, " bytes", run.fleet("backlog.bytes"), in_manual=True)
    work = "An idle worker with 20 profiles: share of a core"
    yield Target(work, UNDER, 1, "%", run.fleet("idle.percent"), 1, in_manual=True)
    work = "The same: resident memory of its main process"
    yield Target(work, UNDER, 60, " MB", run.fleet("idle.supervisor_mb"), 1, in_manual=True)
    work = "100 idle workers: their requests to Redis that one job causes"
    yield Target(work, UNDER, 10, "", run.fleet("crowd.exchanges"), 1, in_manual=True)


def _short(name: str) -> str:
    return "process" if name == "fleet" else name.removeprefix("fleet-")


def _worst(run: Run, *figures: str) -> dict[str, float]:
    """The highest of any round, for a figure that is a promise."""
    worst: dict[str, float] = {}
    for figure in figures:
        for name in run.fleet(figure):
            worst[name] = max(worst.get(name, 0), *run.samples[figure][name])
    return worst


def _by_case(run: Run, figures: Mapping[str, str]) -> dict[str, float]:
    """Several figures of the default executor."""
    return {case: run.fleet(figure)["fleet"] for case, figure in figures.items() if "fleet" in run.fleet(figure)}


def _over(figures: Mapping[str, float], base: float | None) -> dict[str, float]:
    return {name: figure / base for name, figure in figures.items()} if base else {}


def _quotients(figures: Mapping[str, float], bases: Mapping[str, float], scale: float = 1) -> dict[str, float]:
    return {name: scale * figure / bases[name] for name, figure in figures.items() if name in bases}


def _only(figures: Mapping[str, float], names: str) -> dict[str, float]:
    return {name: figures[name] for name in names.split() if name in figures}
