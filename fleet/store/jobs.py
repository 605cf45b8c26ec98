"""Plans for producers and operators: submitting jobs, reading how they stand, and changing that."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from fleet.errors import ConfigError, UnknownProfile
from fleet.model.records import JobInfo
from fleet.store import formats, work
from fleet.store.calls import script
from fleet.store.keys import Keys
from fleet.store.senders import Request, Sender
from fleet.transport.plans import Command, Plan, Word, plain

MAX_SUBMIT = 1000
MAX_SUBMIT_WITH_TERMS = 250
MAX_COLLECT = 500
MAX_PAGE = 500
MAX_BYTES = 8 * 1024 * 1024
# How long Redis keeps an outcome that no worker reported, unless the job's terms say otherwise.
DEFAULT_KEEP_SECONDS = 3600

# A smaller value makes no large outcome, so Redis would never drop it; see lua/lib/profile.lua.
LEAST_DROPPED = 256

ACCEPTED = "+"


class Submitted(NamedTuple):
    # One for each job, until the queue was full: ACCEPTED, or "k" if its key's share was.
    letters: str = ""
    twin: str | None = None
    breaker_open: bool = False
    claim_reply: formats.ClaimReply | None = None
    lease: float = 0


def write_options(terms: Mapping[str, object]) -> str:
    return json.dumps(terms) if terms else ""


def push(keys: Keys, request: Request, task: str, fields: Sequence[Word], behind: int = 0) -> Plan[int]:
    """Offers jobs that have no terms, as ids and payloads in turn. Returns how many were accepted."""
    return work.after_maintenance(keys, script("push", keys, *request, task, behind, bulk=fields))


def submit(
    keys: Keys,
    request: Request,
    *,
    task: str,
    jobs: Sequence[tuple[str, bytes]],
    behind: int = 0,
    terms: Mapping[str, object] | None = None,
) -> Plan[Submitted]:
    """Offers (id, payload) pairs. submit.lua lists the terms."""
    fields: list[Word] = list(chain.from_iterable(jobs))
    if not terms:
        return Submitted(ACCEPTED * (yield from push(keys, request, task, fields, behind)))
    command = script("submit", keys, *request, task, behind, write_options(terms), bulk=fields)
    reply = yield from work.after_maintenance(keys, command)
    match reply[0].decode().split():
        case ["same", twin]:
            return Submitted(twin=twin)
        case ["open"]:
            return Submitted(breaker_open=True)
        case ["leased", _, lease_ms]:
            claim_reply = formats.read_claim_reply(reply[1])
            for claim in claim_reply.claims:
                claim.payload, claim.lacks_payload = jobs[0][1], False
            return Submitted(ACCEPTED, claim_reply=claim_reply, lease=int(lease_ms) / 1000)
        case _:
            return Submitted(reply[0].decode())


def _about_job(command: Command) -> Plan[Any]:
    """Where there is no profile, there is no job."""
    try:
        return (yield command)
    except UnknownProfile:
        return None


def inspect(keys: Keys, short_id: str) -> Plan[JobInfo | None]:
    reply = yield from _about_job(script("inspect", keys, short_id, durable=False))
    return formats.read_standing(keys.profile, short_id, reply) if reply else None


def collect(keys: Keys, short_ids: Sequence[str]) -> Plan[list[bytes | bool]]:
    """For each of the first ids its stored outcome, or else whether the job exists."""
    return [answer for answer in (yield from collect_up_to(keys, short_ids, 0)) if answer is not None]


def collect_up_to(keys: Keys, short_ids: Sequence[str], largest: int) -> Plan[list[bytes | bool | None]]:
    """The same, with None for an outcome of more than `largest` bytes, unless that is 0."""
    try:
        reply = yield script("collect", keys, largest, bulk=short_ids)
        if reply is None:
            reply = yield script("collect_and_end", keys, largest, bulk=short_ids)
    except UnknownProfile:
        reply = [0] * len(short_ids)
    return [item if isinstance(item, bytes) else None if item == 2 else bool(item) for item in reply]


def mark_read(keys: Keys, short_ids: Sequence[str]) -> Plan[None]:
    for start in range(0, len(short_ids), MAX_COLLECT):
        yield from _about_job(script("mark_read", keys, bulk=short_ids[start : start + MAX_COLLECT], durable=False))


def take_on_error(keys: Keys, request: Request, short_id: str) -> Plan[bool]:
    """Whether the caller is the one to run the on_error of this job, whose deadline has passed."""
    return bool((yield from _about_job(script("take_on_error", keys, *request, short_id))) != 0)


def payload(keys: Keys, short_id: str) -> Plan[bytes | None]:
    record: bytes | None = yield plain(b"HGET", keys.named("jobs"), short_id)
    return record and record.partition(b"\n")[2]


def cancel(keys: Keys, short_id: str) -> Plan[bool | None]:
    """Whether the job is cancelled now, or None if there is no such job."""
    reply = yield from _about_job(script("cancel", keys, short_id))
    return None if reply is None else bool(reply)


def revive(keys: Keys, short_id: str) -> Plan[str]:
    return ((yield from _about_job(script("revive", keys, *Sender().next(), short_id))) or b"missing").decode()


def discard(keys: Keys, short_id: str) -> Plan[bool]:
    return bool((yield from _about_job(script("discard", keys, *Sender().next(), short_id))) == b"done")


def page(keys: Keys, which: str, limit: int, cursor: str | None) -> Plan[tuple[list[str], str | None]]:
    """Job ids, and the cursor of the next page."""
    if not (match := re.fullmatch(r"([0-9]{1,16})\.([0-9]{1,10})", cursor or "0.0")):
        raise ConfigError(f"{cursor!r} is not a cursor; pass the one that the page before gave")
    ids, *rest = yield script("list", keys, which, limit, match[1], match[2], durable=False)
    return [short_id.decode() for short_id in ids], f"{rest[0].decode()}.{rest[1]}" if rest else None
