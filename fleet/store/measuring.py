"""The plan that reads a profile for the coordinator."""

import json
from typing import NamedTuple

from fleet.model.policies import Scaling
from fleet.model.records import ProfileMetrics
from fleet.store import profiles
from fleet.store.calls import call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


class Domain(NamedTuple):
    running: int = 0
    queued: int = 0
    # Of those queued, how many the keys' caps would let start.
    ready: int = 0
    due_soon: int = 0
    workers: int = 0
    slots: int = 0
    # 1 if a worker has just taken a job. Short jobs are rarely caught running.
    active: int = 0


class Histograms(NamedTuple):
    """Since the profile was declared."""

    samples: int
    call_us: int
    calls: dict[int, int]
    waits: dict[int, int]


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


def _histograms(stored: bytes) -> Histograms:
    words = stored.decode().split()
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    samples, call_us = counts.pop("count", 0), counts.pop("call_us", 0)
    calls, waits = ({int(name[1:]): n for name, n in counts.items() if name[0] == letter} for letter in "cq")
    return Histograms(samples, call_us, calls, waits)


def measure(keys: Keys, known: Histograms = NO_HISTOGRAMS) -> Plan[Measurement]:
    arguments = {"timings_seen": known.samples, "cursor": b"0"}
    first = step = yield from call("measure", keys, arguments, durable=False)
    starts = [first["oldest_lease_ms"]]
    while step["cursor"] != b"0":
        step = yield from call("measure", keys, arguments | {"cursor": step["cursor"]}, durable=False)
        starts.append(step["oldest_lease_ms"])
    now_ms, waiting_since, timings = first["now_ms"], first["waiting_since_ms"], first["timings"]
    state = profiles.read_state(first["metrics"])
    return Measurement(
        at=now_ms / 1000,
        metrics=profiles.read_metrics(keys.profile, state),
        scaling=profiles.read_scaling(state["scaling"]),
        last_slots=int(state["worker_slots"]) if "worker_slots" in state else None,
        oldest_waiting=max(0, now_ms - (waiting_since or now_ms)) / 1000,
        oldest_running=max(0, now_ms - min(filter(None, starts), default=now_ms)) / 1000,
        histograms=known if timings is None else _histograms(timings),
        domains={name: Domain(**counts) for name, counts in sorted(json.loads(first["domains"]).items())},
    )
