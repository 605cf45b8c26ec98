"""The measures, and who takes part in each."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.contenders import CONTENDERS, Contender
from bench.figures import Figures
from bench.measures import backlog, budget, crowd, drain, idle, latency, remote, submit
from bench.trial import Trial


@dataclass(frozen=True)
class Measure:
    run: Callable[[Trial], Figures]
    about: str
    # Fleet's contenders that take part unless others are named, and the peers that can.
    fleet: tuple[str, ...]
    peers: tuple[str, ...] = ()
    # Who runs in one round only of a whole run, to keep it short. No judged ratio rests on them.
    once: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.run.__name__

    def entrants(self, names: tuple[str, ...]) -> list[Contender]:
        """A library's name stands for those of its contenders that take part by default."""

        def enters(each: Contender) -> bool:
            usual = each.name in (*self.fleet, *self.peers)
            if each.name in names:
                return usual or not each.is_peer
            return usual and (not names or each.library in names)

        return list(filter(enters, CONTENDERS))


_FLEET = tuple(each.name for each in CONTENDERS if not each.is_peer)
_PEERS = tuple(each.name for each in CONTENDERS if each.is_peer)
_DEFAULTS = ("fleet-thread", "fleet-async", "fleet-process")

MEASURES = [
    Measure(
        drain.drain,
        "jobs/s, and CPU a job in Redis and the worker",
        _FLEET,
        _PEERS,
        once=("celery", "rq", "bullmq", "docket"),
    ),
    Measure(drain.results, "jobs/s with results kept, at each executor's fastest; adds drain", _FLEET),
    Measure(
        submit.submit,
        "single and batched submits, and memory a queued job",
        ("fleet-thread",),
        _PEERS,
        once=("celery", "rq", "docket"),
    ),
    Measure(
        latency.latency,
        "submit to start on an idle worker",
        _DEFAULTS,
        _PEERS,
        once=("dramatiq", "celery", "rq", "docket"),
    ),
    Measure(budget.budget, "share of a budget in use", _DEFAULTS, ("dramatiq", "rq", "bullmq", "docket"), once=_PEERS),
    Measure(latency.isolation, "a quiet profile's wait beside a flooded one", ("fleet-thread", "fleet-process")),
    Measure(backlog.backlog, "jobs/s with 1,000,000 queued and with 100,000", ("fleet-thread-256",)),
    Measure(
        remote.remote,
        "jobs/s and submits/s with Redis 1 ms away",
        ("fleet-thread", "fleet-thread-256", "fleet-process-32"),
        ("huey", "dramatiq", "taskiq-stream"),
        once=_FLEET + _PEERS,
    ),
    Measure(idle.idle, "CPU and memory of an idle worker with 20 profiles", ("fleet-process",), once=_FLEET),
    Measure(crowd.crowd, "exchanges that a submit causes among 100 workers", ("fleet-thread",), once=_FLEET),
]
