"""Plans for producers: submitting jobs and reading how they stand."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from fleet.errors import UnknownProfile
from fleet.records import JobInfo
from fleet.store import formats
from fleet.store.keys import Keys
from fleet.store.plans import Plan, Sender, script

MAX_SUBMIT = 1000
MAX_COLLECT = 500
MAX_BYTES = 8 * 1024 * 1024


def submit(
    keys: Keys, sender: Sender, *, task: str, jobs: Sequence[tuple[str, bytes]], behind: int
) -> Plan[int]:
    """Offers (id, payload) pairs, and returns how many were accepted."""
    fields: Iterable[Any] = chain.from_iterable(jobs)
    accepted: int = yield script("submit", keys, *sender.next(), task, behind, *fields)
    return accepted


def inspect(keys: Keys, short_id: str) -> Plan[JobInfo | None]:
    try:
        reply = yield script("inspect", keys, short_id)
    except UnknownProfile:
        return None
    return formats.read_standing(keys.profile, short_id, reply)


def collect(keys: Keys, short_ids: Sequence[str]) -> Plan[list[bytes | bool]]:
    """For each of the first ids its stored outcome, or else whether the job exists."""
    try:
        reply = yield script("collect", keys, *short_ids)
    except UnknownProfile:
        return [False] * len(short_ids)
    return [item if isinstance(item, bytes) else bool(item) for item in reply]
