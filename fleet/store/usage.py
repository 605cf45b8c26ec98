"""Plans that read what takes up a profile's slots and queue, apart from single jobs: keys, slot() holders, buffers.

Times are in seconds since 1970, by Redis's clock.
"""

from typing import NamedTuple

from fleet.model.job_options import read_label
from fleet.store import formats
from fleet.store.calls import call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


class KeyUse(NamedTuple):
    key: str
    unfinished: int
    running: int
    budget: int | None
    rate: float | None
    # Whether it has queued jobs that its budget, its rate or a Throttled holds back.
    held_back: bool
    throttled_for: float


class BusiestKeys(NamedTuple):
    """The busiest of the keys that were `seen`, out of the `total` that have unfinished jobs."""

    found: list[KeyUse]
    seen: int
    total: int


class SlotHolder(NamedTuple):
    id: str
    process: str
    weight: int
    started_at: float


class Buffer(NamedTuple):
    """The items of one key that wait for a window."""

    task: str
    key: str
    items: int
    oldest_at: float | None
    # When they become a window. It is None while the key has a job, which they wait for.
    due_at: float | None
    job: str | None
    stuck: bool


def busiest_keys(keys: Keys, limit: int, cursor: str) -> Plan[tuple[BusiestKeys, str]]:
    """Of one page of the keys. The cursor is "0" at the start and at the end."""
    reply = yield from call("busiest_keys", keys, {"cursor": cursor, "limit": limit}, durable=False)
    found = [
        KeyUse(_text(key), jobs, running, int(cap) if cap else None, float(rate) if rate else None, held > 0, ms / 1000)
        for key, jobs, running, cap, rate, held, ms in reply["found"]
    ]
    return BusiestKeys(found, reply["seen"], reply["total"]), reply["cursor"].decode()


def slot_holders(keys: Keys, limit: int, after: str) -> Plan[list[SlotHolder]]:
    reply = yield from call("list_slot_holders", keys, {"after": after, "limit": limit}, durable=False)
    return [
        SlotHolder(lease.decode(), process.decode(), weight, int(started_ms) / 1000)
        for lease, process, weight, started_ms in reply["found"]
    ]


def buffers(keys: Keys, cursor: str) -> Plan[tuple[list[Buffer], str]]:
    """One page, which may be empty and not the last. The cursor is "0" at the start and at the end."""
    reply = yield from call("list_buffers", keys, {"cursor": cursor}, durable=False)
    found = []
    for task, key, items, oldest_ms, ready_ms, job, stuck in reply["found"]:
        oldest_at, due_at = oldest_ms / 1000 if items else None, ready_ms / 1000 or None
        job_id = formats.job_id(keys.profile, job.decode()) if job else None
        found.append(Buffer(task.decode(), _text(key), items, oldest_at, due_at, job_id, bool(stuck)))
    return found, reply["cursor"].decode()


def _text(key: bytes) -> str:
    return read_label(key.decode())
