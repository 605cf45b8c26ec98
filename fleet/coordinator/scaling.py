"""How many workers a profile should have. Pure functions: docs/operating/autoscaling.md gives them in words."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from fleet.coordinator import last_worker, needed_slots
from fleet.coordinator.allowed_slots import most_slots, shares
from fleet.coordinator.last_worker import LastWorker
from fleet.coordinator.load import Load
from fleet.coordinator.needed_slots import Usage
from fleet.store.measuring import Domain

# Unless `cooldown` is set, a fall of the need to under this share waits only for a start-up, and for so many seconds
# at least. A smaller fall is likely to be noise.
_STEEP_FALL, _LEAST_SECONDS = 0.85, 3
# Once so many falls in a row were undone within the cool-down, the bursts are regular, and their workers stay.
_MOST_UNDONE = 5


class Fall(NamedTuple):
    at: float
    desired_before: int


class Trend(NamedTuple):
    """One domain's desired workers, and what the next decision must remember."""

    desired: int = 0
    # Since when fewer workers would have done, and the most that were needed since then.
    low_since: float | None = None
    peak: int = 0
    fall: Fall | None = None
    undone_falls: int = 0
    usage: Usage = Usage()
    last: LastWorker | None = None
    # No worker had said how many slots it has, so each was taken to have one.
    is_guess: bool = False


def inherited(desired: int, now: float) -> Trend:
    """For workers that were asked for at some time before `now`, of which nothing else is known."""
    return Trend(desired, last=LastWorker(now, now, has_started=True) if desired else None)


def desired_workers(load: Load, before: Mapping[str, Trend]) -> dict[str, Trend]:
    """A trend for each domain. "" is the default one, and the only one that `min_workers` applies to."""
    load = load._replace(domains={name: Domain() for name in ("", *before)} | dict(load.domains))
    trends, needs = {}, {}
    for name, domain in load.domains.items():
        trend = before.get(name, Trend())
        usage, needed = needed_slots.advance(trend.usage, load, domain)
        last = last_worker.updated(trend.last, load, domain, trend.desired)
        trends[name] = trend._replace(usage=usage, last=last)
        needs[name] = needed if last else 0
    for name, slots in shares(load, needs).items():
        trend = _next_trend(load, trends[name], name, slots, needs[name])
        trends[name] = trend._replace(desired=max(trend.desired, 0 if name else load.scaling.min_workers))
    return trends


def _next_trend(load: Load, trend: Trend, name: str, slots: int, needed: int) -> Trend:
    """`slots` are those of the `needed` that the limits allow."""
    if not (last := trend.last):
        return Trend()
    size = load.slots_per_worker(load.domains[name])
    if trend.is_guess and size:
        trend = trend._replace(desired=min(trend.desired, math.ceil(trend.usage.peak / size)))
    most = math.ceil(most_slots(load) / size) if size else min(most_slots(load), needed_slots.FIRST_WORKERS)
    wanted = max(1, math.ceil(slots / (size or 1) - 1e-9), min(load.awaited.get(name, 0), trend.desired))
    is_well_used = min(slots, trend.usage.mean) >= load.scaling.low * trend.desired * (size or 1)
    if wanted >= trend.desired or is_well_used:
        trend = _risen(load, trend, max(wanted, trend.desired))
    else:
        trend = _fallen(load, trend, wanted, math.ceil(needed / (size or 1)) < _STEEP_FALL * trend.desired)
    desired = min(trend.desired, most, last.most_workers(load), load.scaling.max_workers)
    return trend._replace(desired=int(desired), is_guess=not size)


def _risen(load: Load, trend: Trend, desired: int) -> Trend:
    if trend.fall and load.now - trend.fall.at > load.cooldown:
        trend = trend._replace(fall=None, undone_falls=0)
    elif trend.fall and desired >= _STEEP_FALL * trend.fall.desired_before:
        trend = trend._replace(fall=None, undone_falls=trend.undone_falls + 1)
    return trend._replace(desired=desired, low_since=None)


def _fallen(load: Load, trend: Trend, wanted: int, is_steep: bool) -> Trend:
    """It falls only when use has stayed low for the whole cool-down."""
    since, peak = (load.now, wanted) if trend.low_since is None else (trend.low_since, max(trend.peak, wanted))
    is_early = is_steep and load.scaling.cooldown is None and trend.undone_falls < _MOST_UNDONE
    # Keeping a worker for one start-up costs as much as starting it again.
    if load.now - since < max(load.startup, _LEAST_SECONDS if is_early else load.cooldown):
        return trend._replace(low_since=since, peak=peak)
    return trend._replace(
        desired=min(peak, trend.desired), low_since=None, fall=trend.fall or Fall(load.now, trend.desired)
    )
