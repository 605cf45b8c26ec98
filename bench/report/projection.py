"""What Redis's CPU time for a job implies for a shard that has a core to itself."""

import math

from bench.figures import Run
from bench.report.markdown import paragraph, table

_SHARDS = (1, 3, 10)
_CAVEAT = (
    "These rates are computed, not measured: one core a shard, divided by Redis's CPU time to take a job in and"
    " to hand it out and settle it. They leave out persistence, replicas, TLS and headroom, and they assume a"
    " backlog, so that exchanges are full. Shards share nothing, so they add up if the load is spread evenly over"
    " many profiles. One profile lives on one shard, and never gets more than the first rate."
)


def section(run: Run) -> str:
    submits = {"singly": run.fleet("submit.redis_us"), "in batches": run.fleet("submit.batch_redis_us")}
    drains, rows = run.fleet("drain.redis_us"), []
    for name in dict.fromkeys(["fleet-thread", *run.fastest(["thread", "process"])]):
        for how, costs in submits.items():
            if costs and name in drains:
                cost = max(costs.values()) + drains[name]
                rates = (f"{_two_digits(shards * 1e6 / cost):,}" for shards in _SHARDS)
                rows.append([how, name, f"{cost:.1f}", *rates])
    header = ["Submitted", "Drained by", "Redis µs a job", "Jobs/s, one shard", *(f"{n} shards" for n in _SHARDS[1:])]
    return f"{table(header, rows, 2)}\n\n{paragraph(_CAVEAT)}" if rows else ""


def _two_digits(rate: float) -> int:
    step = 10 ** max(0, int(math.log10(rate)) - 1)
    return int(rate // step * step)
