"""Finds the leases that hold back the jobs which a caller waits for, and words the error."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice
from typing import TypeVar

from fleet.store import waits
from fleet.store.keys import Keys
from fleet.store.waits import Obstacle
from fleet.transport.plans import Plan

K = TypeVar("K", bound=Hashable)
KeysOf = Callable[[str], Keys]

_FIRST_PAGE, _LARGEST_PAGE = 4, 1000
# Past this many, all the leases of a profile stand in for those of its keys and jobs. That keeps a record small.
_MOST_OBSTACLES = 50

_ADVICE = (
    "A task keeps its slot while it waits. Return a flow from it instead, as in"
    " `return inner.step(x).then(next_task)`, which holds no slot; or put the inner task in another profile"
)


def find(
    keys: KeysOf, job_ids: Mapping[K, Iterable[str]], *, everyone_waits: bool = False
) -> Plan[dict[K, dict[Obstacle, str]]]:
    """For each caller, every obstacle with a job that it holds back. It has none if any of its jobs may move on.

    That mostly shows in its first few jobs, so the rest are not looked at.
    """
    found: dict[K, dict[Obstacle, str]] = {caller: {} for caller in job_ids}
    unread, size = {caller: iter(ids) for caller, ids in job_ids.items()}, _FIRST_PAGE
    while pages := {caller: page for caller, ids in unread.items() if (page := list(islice(ids, size)))}:
        of_job = yield from _look_up(keys, {job_id for page in pages.values() for job_id in page}, everyone_waits)
        for caller, page in pages.items():
            for job_id in page:
                if not (obstacle := of_job[job_id]):
                    found[caller] = {}
                    del unread[caller]
                    break
                found[caller].setdefault(obstacle, job_id)
        size = min(size * 4, _LARGEST_PAGE)
    return {caller: _within_limit(its) for caller, its in found.items()}


def _look_up(keys: KeysOf, job_ids: Iterable[str], everyone_waits: bool) -> Plan[dict[str, Obstacle | None]]:
    by_profile = defaultdict(list)
    for job_id in job_ids:
        profile, _, short_id = job_id.partition(":")
        by_profile[profile].append(short_id)
    found: dict[str, Obstacle | None] = {}
    for profile, short_ids in by_profile.items():
        obstacles = yield from waits.obstacles(keys(profile), short_ids, everyone_waits=everyone_waits)
        found |= {f"{profile}:{short_id}": each for short_id, each in zip(short_ids, obstacles, strict=True)}
    return found


def _within_limit(obstacles: dict[Obstacle, str]) -> dict[Obstacle, str]:
    if len(obstacles) <= _MOST_OBSTACLES:
        return obstacles
    return {
        Obstacle(each.profile, "all") if each.kind in ("job", "key") else each: job_id
        for each, job_id in obstacles.items()
    }


def explain(obstacles: Mapping[Obstacle, str]) -> str:
    obstacle = min(obstacles, key=lambda each: each.kind in ("job", "all"))
    job_id, profile = obstacles[obstacle], f"profile {obstacle.profile!r}"
    stuck = {waits.ROOM: "the queue can never have room", waits.SLOT: "no slot can ever come free"}.get(
        job_id.partition(":")[2], f"job {job_id} can never start"
    )
    match obstacle.kind:
        case "budget":
            return f"{stuck}: the whole budget of {profile} is held by code that waits too. {_ADVICE}"
        case "key":
            return f"{stuck}: its key's whole key_budget in {profile} is held by jobs that wait too. {_ADVICE}"
        case "workers":
            return (
                f"{stuck}: every slot of every worker of {profile} is held by a job that waits too, and no other worker"
                f" has come. {_ADVICE}; or give the workers more --slots"
            )
    return f"job {job_id} can never end: jobs are waiting for each other. {_ADVICE}"
