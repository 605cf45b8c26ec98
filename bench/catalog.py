"""The measures, and who takes part in each."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from bench.contenders import CONTENDERS, Contender
from bench.figures import Figures
from bench.measures import (
    adaptive,
    backlog,
    budget,
    calls,
    crowd,
    drain,
    embeddings,
    flows,
    idle,
    integrations,
    large_flow,
    latency,
    lazy_map,
    llm,
    overload,
    promptness,
    remote,
    resources,
    scale,
    slow_job,
    stream,
)
from bench.trial import Trial


@dataclass(frozen=True)
class Measure:
    feature: str
    payload: str
    run: Callable[[Trial], Figures]
    # The contenders on which a headline figure rests. They run in every round, and in a quick run.
    headline: str = ""
    # Those that run once, in a whole run: the peers that are far behind, and all in a measure that has no headline.
    others: str = ""
    # In place of "feature/payload".
    label: str = ""
    # As in `Work`.
    size: int = 1

    @property
    def name(self) -> str:
        return (self.label or f"{self.feature}/{self.payload}") + (f"@{self.size}" if self.size > 1 else "")

    @property
    def usual(self) -> list[str]:
        return f"{self.headline} {self.others}".split()

    def entrants(self, names: Collection[str]) -> list[Contender]:
        """Those of the named contenders that can take part: the usual ones, and for most, any of Fleet's workers."""
        return [
            each
            for each in CONTENDERS
            if each.name in names
            and self.payload in each.serializers
            and (each.name in self.usual or not (each.is_peer or each.is_command or self.feature == "gather"))
        ]


def _alone(feature: str, run: Callable[[Trial], Figures], others: str) -> Measure:
    return Measure(feature, "small", run, others=others, label=feature)


_EXECUTORS = "fleet fleet-thread fleet-async"
_FAR = "celery rq bullmq docket"
_PEERS = f"huey dramatiq taskiq-stream taskiq-list {_FAR}"
_CLI = "fleet-cli rq-cli"
_BULK = f"fleet-async dramatiq taskiq-stream taskiq-list {_FAR}"

HEADLINE = [
    Measure("drain", "small", drain.drain, f"{_EXECUTORS} huey dramatiq", f"{_CLI} taskiq-stream taskiq-list {_FAR}"),
    Measure(
        "unkept", "small", drain.drain, "fleet-thread taskiq-list", "fleet fleet-async fleet-thread-256 huey dramatiq"
    ),
    Measure("drain", "nested", drain.drain, "fleet huey", f"fleet-thread {_CLI} {_BULK}"),
    Measure("drain", "dataclasses", drain.drain, "fleet huey", _BULK),
    Measure("drain", "models", drain.drain, "fleet huey", _BULK),
    Measure("drain", "bytes", drain.drain, "fleet huey dramatiq", _BULK),
    Measure("gather", "small", calls.gather, "fleet-async", "taskiq-list"),
    Measure("result", "small", calls.submit_then_read, "fleet fleet-thread", "fleet-async fleet-cli huey dramatiq"),
    Measure("call", "small", calls.call, "fleet celery", "fleet-async fleet-cli huey dramatiq taskiq-list bullmq"),
    Measure("keys", "small", drain.drain, "fleet fleet-thread", "fleet-async fleet-cli"),
    Measure("slot", "small", calls.in_caller, "fleet", "fleet-async fleet-cli dramatiq"),
    Measure("dispatch", "small", calls.in_caller, "fleet", "fleet-async"),
    Measure("budget", "sleep", budget.budget, "fleet", "fleet-thread fleet-async dramatiq rq bullmq docket", "budget"),
    Measure("budget", "sleep", budget.remote_budget, "fleet", "fleet-thread fleet-async", "remote-budget"),
    Measure("slow-job", "sleep", slow_job.slow_job, _EXECUTORS, label="slow-job"),
    Measure("fan-in", "small", flows.fan_in, "fleet celery", "fleet-async"),
    Measure("chain", "small", flows.chain, "fleet celery", "fleet-async"),
]

_BOTH = ("small", "nested")

# The other features: how each is timed, on what, and who has it besides Fleet's blocking and `.aio` interfaces.
# Of the peers that have a feature, those take part that are the fastest on plain jobs.
_FEATURES: list[tuple[str, Callable[[Trial], Figures], tuple[str, ...], str]] = [
    ("drain", drain.drain, ("vector",), "huey dramatiq"),
    ("result", calls.submit_then_read, ("nested",), "fleet-cli huey dramatiq"),
    ("call", calls.call, ("nested", "bytes", "array"), "fleet-cli huey celery taskiq-list bullmq"),
    ("call", calls.call, ("array-bytes",), "huey"),
    ("dispatch", calls.in_caller, ("nested", "bytes"), ""),
    ("keys", drain.drain, ("nested",), "fleet-cli"),
    ("priorities", drain.drain, _BOTH, "fleet-cli huey bullmq"),
    ("delays", drain.drain, _BOTH, f"{_CLI} huey bullmq"),
    ("unique", drain.drain, _BOTH, "fleet-cli bullmq"),
    ("retries", calls.submit_then_read, _BOTH, "huey dramatiq"),
    ("windows", drain.drain, _BOTH, ""),
    ("schedules", drain.put_schedules, _BOTH, "bullmq"),
    ("checkpoints", drain.drain, _BOTH, "bullmq"),
]

FEATURES = [
    Measure(feature, payload, run, others=f"fleet fleet-async {others}")
    for feature, run, payloads, others in _FEATURES
    for payload in payloads
]

PROMPTNESS_AND_SCALE = [
    _alone(run.__name__.replace("_", "-"), run, "fleet")
    for run in (
        *(promptness.timeouts, promptness.fallbacks, promptness.recovery, promptness.rate),
        *(scale.due_at_once, scale.due_schedules, scale.capped_keys, scale.open_windows, scale.coordinator),
    )
]

_FLOWS = [
    Measure("fan-in", "nested", flows.fan_in, others="fleet celery"),
    Measure("fan-in", "bytes", flows.fan_in, others="fleet celery"),
    Measure("chain", "nested", flows.chain, others="fleet celery"),
    _alone("chain/long", flows.long_chain, "fleet celery"),
    _alone("large-flow/one-profile", partial(large_flow.large_flow, across=False), "fleet"),
    _alone("large-flow/two-profiles", partial(large_flow.large_flow, across=True), "fleet"),
    _alone("map", lazy_map.lazy_map, "fleet"),
    _alone("stream", stream.stream, _EXECUTORS),
]

_RESOURCES = [
    *(
        Measure(case.feature, case.payload, resources.resources, others=_EXECUTORS, label=f"resources/{name}")
        for name, case in resources.CASES.items()
    ),
    *(
        _alone(f"embeddings/{kind}-{layout}", partial(embeddings.embeddings, kind=kind, layout=layout), "fleet")
        for kind in embeddings.TEXTS
        for layout in embeddings.LAYOUTS
    ),
    _alone("overload/equal", overload.equal_jobs, "fleet"),
    _alone("overload/mixed", overload.mixed_jobs, "fleet"),
    _alone("llm", llm.llm, "fleet"),
    *(_alone(f"adaptive/{kind}", partial(adaptive.adaptive, kind=kind), "fleet") for kind in adaptive.KINDS),
]

MEASURES = [
    *HEADLINE,
    *FEATURES,
    *_FLOWS,
    *_RESOURCES,
    _alone("latency", latency.latency, f"{_EXECUTORS} {_PEERS}"),
    _alone("isolation", latency.isolation, "fleet fleet-thread"),
    _alone("backlog", backlog.backlog, "fleet-thread"),
    _alone("remote", remote.remote, "fleet fleet-thread huey dramatiq"),
    _alone("idle", idle.idle, "fleet"),
    _alone("tracing", integrations.tracing, "fleet"),
    _alone("django", integrations.django, "fleet fleet-async"),
    *PROMPTNESS_AND_SCALE,
    _alone("crowd", crowd.crowd, "fleet-thread"),
]
