"""Plans for whoever holds leases: claiming, settling, renewing and maintenance."""

import contextlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fleet.errors import Unavailable, UnknownProfile
from fleet.model.records import JobInfo
from fleet.store import blobs, flows, outbox
from fleet.store.calls import Reply, Request, call
from fleet.store.formats import (
    CONTINUED,
    RELEASED,
    Claim,
    ClaimReply,
    Settlement,
    read_claims,
    read_outcome,
    read_record,
)
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, plain

MAX_EXCHANGE = 256
MAX_RENEW = 1000
# How much of the claimed jobs' arguments an exchange brings. The caller fetches the rest, while it renews their leases.
PAYLOAD_KIB = 1024
# Of that, the script's own reply carries this much, and plain commands the rest.
_REPLY_KIB = 128
# Reserved jobs must come with their arguments. A worker asks for them only while Redis answers quickly.
_RESERVED_KIB = 3072
# Whoever is turned away asks again this often. Its share of the budget is kept for a little longer.
ASK_AGAIN_SECONDS = 1.0
_KEEP_SHARE_MS = 2500


class Exchanged(NamedTuple):
    claim_reply: ClaimReply
    refused: list[bytes]
    lease: float
    budget: int
    startable: int
    ready: int
    queued: int
    ask_again_in: float | None
    keeps_wake_token: bool
    # The bytes of large results that Redis has space for; None unless memory is short.
    result_space: int | None
    # The profiles for which this one's outbox has messages.
    outbox: list[str]


class Renewed(NamedTuple):
    lease: float
    lost: list[bytes]
    # Their jobs have ended, but the slots stay taken until the work has stopped.
    ended: list[bytes]


class WorkerRecord(NamedTuple):
    worker: str
    live_for: float
    accepting: bool
    slots: int
    active: bool
    details: Mapping[str, object]
    # The serial number of the last instructions that it has applied.
    applied: str


class MaintenanceResult(NamedTuple):
    lease: float
    next_in: float
    waiting: bool
    recovered: int
    given_up: int
    instructions: dict[str, Any]
    # Leases have run out, and their holders still have time to reconnect.
    in_grace: bool
    repaired: bool
    has_expired: bool
    held_by_results: bool
    outbox: list[str]
    # The profiles whose outboxes a worker is to look at.
    peers: list[str]
    # Some of the tasks whose jobs wait for a worker that knows them.
    unknown_tasks: set[str]


class Expired(NamedTuple):
    # Each job, and whether a caller has run its on_error.
    jobs: list[tuple[JobInfo, bool]]
    # How many more were forgotten before anybody came to report them.
    forgotten: int


class Acquired(NamedTuple):
    token: bytes | None
    lease: float
    ask_again_in: float | None


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000


def not_started(claim: Claim) -> Settlement:
    """Gives a reserved job back, and says that it never began."""
    return claim.put_back(RELEASED + b" unstarted")


def _with_slot_weight(claim: Claim) -> bytes:
    return b"%b %b %d" % (claim.id, claim.token, claim.slot_weight)


def exchange(
    keys: Keys,
    request: Request,
    *,
    worker: str,
    domain: str = "",
    tasks: str = "",
    tasks_with_cost: Sequence[bytes] = (),
    code_version: str = "",
    free: int = 0,
    slots: int = 0,
    batches: str = "",
    reserve: int = 0,
    reservable: int = 0,
    lightest_slot: int = 0,
    padded_weight: int = 1,
    shrunk_slots: Iterable[Claim] = (),
    short_tasks: bytes = b"",
    time_needed: bytes = b"",
    handovers: Iterable[tuple[Claim, Claim]] = (),
    wake_token: bool = False,
    settle: Iterable[Settlement] = (),
    timings: str = "",
    corrections: str = "",
    waits: bool = True,
    relays: bool = False,
    payload_kib: int = PAYLOAD_KIB,
) -> Plan[Exchanged]:
    """`free` slots can be filled now, and `slots` once the children for them have started.

    Each of the `handovers` is a job that is being settled, and the reserved job that now runs in its slot.
    A process whose code has no known version counts as a version of its own.
    """
    if not payload_kib:
        reserve = 0
    elif reserve:
        # The scripts round the size of each job down to whole KiB.
        payload_kib = _RESERVED_KIB + MAX_EXCHANGE
    ids, tokens, actions, reports = tuple(zip(*settle, strict=True)) or ((), (), (), ())
    if CONTINUED in actions:
        reports = yield from _stage_flows(keys, actions, reports)
    arguments = {
        "sender": request[0],
        "number": request[1],
        "relays": relays,
        "worker": worker,
        "domain": domain,
        "tasks": tasks,
        "tasks_with_cost": b" %b " % b" ".join(tasks_with_cost) if tasks_with_cost else b"",
        "code_version": code_version or worker,
        "free": free,
        "slots": max(free, slots),
        "batches": batches,
        "reserve": reserve,
        "reservable": reservable,
        "lightest_slot": lightest_slot,
        "padded_weight": padded_weight,
        "shrunk_slots": b" ".join([_with_slot_weight(claim) for claim in shrunk_slots]),
        "short_tasks": short_tasks,
        "time_needed": time_needed,
        "reserve_kib": _RESERVED_KIB,
        "handovers": b" ".join([b"%b %b %b" % (old.id, old.token, _with_slot_weight(new)) for old, new in handovers]),
        "wake_token": wake_token,
        "returns_in_ms": _KEEP_SHARE_MS if waits else 0,
        "reply_kib": min(payload_kib, _REPLY_KIB),
        "timings": timings,
        "corrections": corrections,
        "uploads": "",
        "ids": ids,
        "tokens": tokens,
        "actions": actions,
        "reports": reports,
    }
    if reports and max(map(len, reports)) > blobs.MAX_INLINE:
        reply = yield from _exchange_with_uploads(keys, arguments)
    else:
        reply = yield from call("exchange", keys, arguments, takes_over=True)
    claim_reply = read_claims(reply)
    if lacking := [claim for claim in claim_reply.claims if claim.lacks_payload]:
        # The jobs are leased now, so their worker must hear of them whatever happens here.
        with contextlib.suppress(Unavailable):
            yield from _fetch_payloads(keys, lacking, payload_kib)
    return Exchanged(
        claim_reply,
        reply["refused"].split(),
        reply["lease_ms"] / 1000,
        reply["budget"],
        reply["startable"],
        reply["ready"],
        reply["queued"],
        _seconds(reply["ask_again_ms"]),
        bool(reply["keeps_wake_token"]),
        reply["result_space"],
        outbox.receivers(reply),
    )


def correct(keys: Keys, request: Request, corrections: str) -> Plan[None]:
    """For a process that has no exchange of its own to carry them; see fleet/model/spending.py."""
    yield from exchange(keys, request, worker="-", corrections=corrections, waits=False)


def _stage_flows(keys: Keys, actions: Sequence[bytes], reports: Sequence[bytes]) -> Plan[tuple[bytes, ...]]:
    """Stores the flows that tasks have returned, and gives the reports with their refs in their place."""
    returned = {at: flows.StoredFlow.unpack(reports[at]) for at, action in enumerate(actions) if action == CONTINUED}
    yield from flows.stage(keys, *returned.values())
    return tuple(returned[at].ref.encode() if at in returned else report for at, report in enumerate(reports))


def _exchange_with_uploads(keys: Keys, arguments: dict[str, Any]) -> Plan[Reply]:
    def without_value(uploads: blobs.Uploads, token: bytes, report: bytes) -> bytes:
        head = report[: max(0, report.find(b"\n"))]
        value = memoryview(report)[len(head) + 1 :]
        name = head.startswith(b"succeeded ") and uploads.add(token.decode(), value)
        return b"%b blob=%b bytes=%d\n" % (head, name.encode(), len(value)) if name else report

    def send(uploads: blobs.Uploads) -> Plan[Reply]:
        reports = [
            without_value(uploads, *each) for each in zip(arguments["tokens"], arguments["reports"], strict=True)
        ]
        changed = {"reports": reports, "uploads": uploads.argument}
        return call("exchange", keys, arguments | changed, before=uploads.commands, takes_over=True)

    return blobs.with_uploads(keys, send)


def _fetch_payloads(keys: Keys, claims: list[Claim], most_kib: int) -> Plan[None]:
    """Completes as many of these claims as fit in that size."""
    left, fitting = most_kib * 1024, []
    for claim in claims:
        size = blobs.size_apart(claim.payload) if claim.payload else (claim.kib + 1) * 1024
        # The size of a window is known only from its record.
        if size <= left and (claim.payload or not claim.option(b"window")):
            fitting.append(claim)
            left -= size
    if unread := [claim for claim in fitting if not claim.payload]:
        records = yield plain(b"HMGET", keys.named("jobs"), *(claim.id for claim in unread))
        for claim, record in zip(unread, records, strict=True):
            if record:
                claim.payload, claim.lacks_payload = read_record(record)
    apart = [claim for claim in fitting if claim.lacks_payload and claim.payload]
    whole = yield from blobs.read_arguments(keys, [(claim.id.decode(), claim.payload) for claim in apart])
    for claim, payload in zip(apart, whole, strict=True):
        claim.payload, claim.lacks_payload = payload, False


def result_space(keys: Keys, kept_back: Sequence[Settlement]) -> Plan[tuple[int | None, list[bytes]]]:
    """As in Exchanged, and the tokens of those results that must be sent whatever the space."""
    kept = kept_back[:MAX_RENEW]
    arguments = {"ids": [each[0] for each in kept], "tokens": [each[1] for each in kept]}
    arguments["sizes"] = [b"%d" % len(each[3]) for each in kept]
    reply = yield from call("result_space", keys, arguments, durable=False)
    return reply["space"], reply["urgent"]


def renew(keys: Keys, leases: Sequence[tuple[bytes, bytes, bytes]]) -> Plan[Renewed]:
    """Renews leases, each given as its id, its token and its job's progress."""
    ids, tokens, progress = zip(*leases, strict=True) if leases else ((), (), ())
    reply = yield from call("renew", keys, {"ids": ids, "tokens": tokens, "progress": progress})
    return Renewed(reply["lease_ms"] / 1000, reply["lost"], reply["ended"])


def _heartbeat_argument(record: WorkerRecord) -> str:
    fields = {"name": record.worker, "live_ms": round(record.live_for * 1000), "details": json.dumps(record.details)}
    fields |= {"accepting": record.accepting, "slots": record.slots, "active": record.active, "applied": record.applied}
    return json.dumps(fields)


def sweep(keys: Keys) -> Plan[float]:
    """A caller's step of maintenance. Returns the seconds until more is due. A deleted profile has nothing to sweep."""
    try:
        return (yield from maintain(keys, recover=False)).next_in
    except UnknownProfile:
        return math.inf


def maintain(
    keys: Keys,
    *,
    recover: bool = True,
    domain: str = "",
    heartbeat: WorkerRecord | None = None,
    request: Request = ("", 0),
) -> Plan[MaintenanceResult]:
    """A caller that logs the result gives a `request`, so that a lost reply loses nothing."""
    record = _heartbeat_argument(heartbeat) if heartbeat else ""
    arguments = {"recover": recover, "good_for_ms": 0, "domain": domain, "heartbeat": record}
    arguments |= {"sender": request[0], "number": request[1]}
    reply = yield from call("maintain", keys, arguments, durable=False, takes_over=True)
    return MaintenanceResult(
        lease=reply["lease_ms"] / 1000,
        next_in=reply["next_ms"] / 1000,
        recovered=reply["recovered"],
        given_up=reply["given_up"],
        outbox=outbox.receivers(reply),
        peers=(reply["peers"] or b"").decode().split(),
        unknown_tasks={name for name in (reply.get("unknown_groups") or b"").decode().split() if name[0] != "~"},
        instructions=json.loads(reply["instructions"] or "{}"),
        **{name: bool(reply[name]) for name in ("waiting", "in_grace", "repaired", "has_expired", "held_by_results")},
    )


def take_expired(keys: Keys, request: Request, older_than: float, tasks: Iterable[bytes]) -> Plan[Expired]:
    arguments = {"sender": request[0], "number": request[1], "older_than_ms": round(older_than * 1000)}
    reply = yield from call("take_expired", keys, arguments | {"tasks": b" ".join(tasks)})
    jobs = [
        (read_outcome(keys.profile, short_id.decode(), outcome).info, short_id in reply["on_error_taken"])
        for short_id, outcome in zip(reply["ids"], reply["outcomes"], strict=True)
    ]
    return Expired(jobs, reply["forgotten"])


def acquire(
    keys: Keys, request: Request, *, short_id: str, holder: str, waits: bool, resources: str = ""
) -> Plan[Acquired]:
    arguments = {"sender": request[0], "number": request[1], "id": short_id, "holder": holder}
    arguments |= {"returns_in_ms": _KEEP_SHARE_MS if waits else 0, "resources": resources}
    reply = yield from call("acquire", keys, arguments, takes_over=True)
    return Acquired(reply["token"], reply["lease_ms"] / 1000, _seconds(reply["ask_again_ms"]))


def release(keys: Keys, request: Request, short_id: str) -> Plan[bool]:
    reply = yield from call("release", keys, {"sender": request[0], "number": request[1], "id": short_id})
    return bool(reply["was_held"])
