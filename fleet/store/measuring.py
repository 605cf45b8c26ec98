"""The plan that reads a profile for the coordinator."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from fleet.model import resources
from fleet.model.metrics import ProfileMetrics
from fleet.model.policies import Scaling
from fleet.store import profiles
from fleet.store.calls import call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


class JobMix(NamedTuple):
    """What one slot of a worker takes on average, each time that it starts a job or a full batch."""

    jobs: float = 1
    weight: float = 1
    # By quota. A job costs 1 of any that is not named.
    cost: Mapping[str, float] = {}


class Due(NamedTuple):
    """Jobs that are about to be queued, evenly between two times. Those are in seconds from now."""

    start: float
    end: float
    jobs: float


class NextSteps(NamedTuple):
    """Steps that flows will queue in a profile as jobs of the profile `after` end."""

    after: str
    profile: str
    domain: str
    jobs: float
    # How many different jobs or groups they wait for.
    waits: float


class Domain(NamedTuple):
    # How many of the workers' slots are in use. A job takes one whatever it weighs, and so does a batch.
    running: int = 0
    queued: int = 0
    # Of those queued, how many the keys' limits would let start.
    ready: int = 0
    due_soon: int = 0
    workers: int = 0
    slots: int = 0
    # 1 if a worker has just taken a job. Short jobs are rarely caught running.
    active: int = 0
    # What the running slots weigh beyond 1 each.
    extra_weight: int = 0
    # Of the waiting jobs, or else of those that run.
    mix: JobMix = JobMix()
    # The workers that take jobs, and so are neither draining nor paused; their slots; and those that are loading.
    accepting: int = 0
    accepting_slots: int = 0
    loading: int = 0
    # The age of the job that started last, of those that are running.
    newest_running: float = 0
    # When the jobs that are due soon come, earliest first.
    due: tuple[Due, ...] = ()

    @property
    def has_work(self) -> bool:
        return bool(self.running or self.queued or self.due_soon or self.active)

    @property
    def ready_workers(self) -> int:
        return self.accepting - self.loading


class Histograms(NamedTuple):
    """Since the profile was declared."""

    samples: int
    call_us: int
    calls: dict[int, int]
    waits: dict[int, int]
    # Redis's time in µs when each was last added to, or 0. Release 0.1 did not note it.
    calls_stamp: int = 0
    waits_stamp: int = 0


NO_HISTOGRAMS = Histograms(0, 0, {}, {})


class Measurement(NamedTuple):
    at: float
    metrics: ProfileMetrics
    scaling: Scaling
    # What the last worker to report had, for when none is left.
    last_slots: int | None
    oldest_waiting: float
    oldest_running: float
    histograms: Histograms
    domains: dict[str, Domain]
    # When a Throttled last held the profile back, or will have. It is 0 if none has.
    throttled_until: float
    # How long the children of its live workers take to become ready, if any has.
    load_seconds: float | None = None
    # When `fleet autoscale` last began to follow the profile, or 0.
    autoscaler_since: float = 0
    # Of the flows whose home it is.
    next_steps: tuple[NextSteps, ...] = ()


def _histograms(stored: bytes, state: Mapping[str, Any]) -> Histograms:
    words = stored.decode().split()
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    call_us = counts.get("call_us", 0) + sum(n for name, n in counts.items() if name.startswith("us:"))
    buckets = {name: n for name, n in counts.items() if name[1:].isdigit()}
    calls, waits = ({int(name[1:]): n for name, n in buckets.items() if name[0] == letter} for letter in "cq")
    stamps = (int(state.get(f"timed:{name}", 0)) for name in ("calls", "waits"))
    return Histograms(sum(buckets.values()), call_us, calls, waits, *stamps)


def _mix(sample: Mapping[str, int], batch_sizes: Mapping[str, int]) -> JobMix:
    slots = weight = 0.0
    costs: dict[str, float] = {}
    for kind, count in sample.items():
        task, _, text = kind.partition(" ")
        its_slots, (its_weight, cost) = count / batch_sizes.get(task, 1), resources.read(text)
        slots, weight = slots + its_slots, weight + its_slots * (its_weight or 1)
        costs |= {name: costs.get(name, 0) + count * amount for name, amount in (cost or {}).items()}
    if not slots:
        return JobMix()
    return JobMix(sum(sample.values()) / slots, weight / slots, {name: sum_ / slots for name, sum_ in costs.items()})


def _domain(counts: dict[str, Any], pages: list[dict[str, Any]], batch_sizes: Mapping[str, int], now_ms: int) -> Domain:
    """`pages` are what the steps over the leases found of it. Those were read at different times."""
    named = Counter[str]()
    for page in pages:
        named.update(page["slots"] or {})
    sample: dict[str, int] = counts.pop("jobs") or next((page["jobs"] for page in pages if page["jobs"]), {})
    counts["running"] = max(min(counts["running"], len(named)), counts["running"] - named.total() + len(named))
    extra_weight = sum(int(slot.rpartition("/")[2]) - 1 for slot in named)
    newest = max(0, now_ms - max((page["newest"] for page in pages), default=now_ms)) / 1000
    return Domain(**counts, extra_weight=extra_weight, mix=_mix(sample, batch_sizes), newest_running=newest)


def _with_due(domain: Domain, groups: list[list[int]]) -> Domain:
    """A domain's jobs are taken to fall due as those of the whole profile do."""
    if not (domain.due_soon and groups):
        return domain
    share = domain.due_soon / sum(size for _, _, size in groups)
    return domain._replace(due=tuple(Due(first / 1000, last / 1000, size * share) for first, last, size in groups))


def _next_steps(keys: Keys) -> Plan[tuple[NextSteps, ...]]:
    found = json.loads((yield from call("next_steps", keys, {}, durable=False))["steps"]) or {}
    return tuple(NextSteps._make((*names.split(" "), its["count"], its["waits"])) for names, its in found.items())


def measure(keys: Keys, known: Histograms = NO_HISTOGRAMS, lead: float = 0) -> Plan[Measurement]:
    seen = f"{known.waits_stamp} {known.calls_stamp}" if known.samples else ""
    arguments = {"timings_seen": seen, "lead_ms": round(lead * 1000), "cursor": b"0"}
    first = step = yield from call("measure", keys, arguments, durable=False)
    starts, pages = [first["oldest_lease_ms"]], [json.loads(first["leases"])]
    while step["cursor"] != b"0":
        step = yield from call("measure", keys, arguments | {"cursor": step["cursor"]}, durable=False)
        starts.append(step["oldest_lease_ms"])
        pages.append(json.loads(step["leases"]))
    now_ms, timings = first["now_ms"], first["timings"]
    state = profiles.read_state(first["metrics"])
    batch_sizes, due = json.loads(state.get("batch_sizes", "{}")), sorted(json.loads(first["due"]))
    return Measurement(
        at=now_ms / 1000,
        metrics=profiles.read_metrics(keys.profile, state),
        scaling=profiles.read_scaling(state["scaling"]),
        last_slots=int(state["worker_slots"]) if "worker_slots" in state else None,
        oldest_waiting=state["waiting_ms"] / 1000,
        oldest_running=max(0, now_ms - min(filter(None, starts), default=now_ms)) / 1000,
        histograms=known if timings is None else _histograms(timings, state),
        domains={
            name: _with_due(_domain(counts, [page[name] for page in pages if name in page], batch_sizes, now_ms), due)
            for name, counts in sorted(json.loads(first["domains"]).items())
        },
        throttled_until=int(state.get("throttled_until", 0)) / 1000,
        load_seconds=float(first["load_seconds"]) if first["load_seconds"] else None,
        autoscaler_since=int(state.get("autoscaler_since", 0)) / 1000,
        next_steps=(yield from _next_steps(keys)) if state["flows"] else (),
    )
