"""Plans for whoever holds leases: claiming, settling, renewing and upkeep."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from fleet.model.records import JobInfo
from fleet.store.calls import script
from fleet.store.formats import Claim, ClaimReply, Settlement, read_claim_reply, read_outcome
from fleet.store.keys import Keys
from fleet.store.senders import Request
from fleet.transport.plans import Command, Plan
from fleet.util.ids import new_ids

MAX_EXCHANGE = 256
MAX_RENEW = 1000
# How much of payloads a claim's reply carries. The rest is fetched apart.
PAYLOAD_KIB = 1024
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
    # The bytes of large results that Redis has room for; None unless memory is short.
    result_space: int | None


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
    record: Mapping[str, object]
    obeyed: str


class MaintenanceResult(NamedTuple):
    lease: float
    next_in: float
    waiting: bool
    recovered: int
    given_up: int
    orders: dict[str, Any]
    # Leases have run out, and their holders still have time to reconnect.
    in_grace: bool
    repaired: bool
    has_expired: bool
    held_by_results: bool


class Expired(NamedTuple):
    # Each job, and whether a caller has run its on_error.
    jobs: list[tuple[JobInfo, bool]]
    # How many more were forgotten before anybody came to report them.
    forgotten: int


class Acquired(NamedTuple):
    token: bytes | None
    lease: float
    ask_again_in: float | None


def _seconds(ms: int) -> float | None:
    return None if ms < 0 else ms / 1000


def exchange(
    keys: Keys,
    request: Request,
    *,
    worker: str,
    domain: str = "",
    tasks: str = "",
    free: int = 0,
    slots: int = 0,
    wake_token: bool = False,
    settle: Sequence[Settlement] = (),
    timings: str = "",
    waits: bool = True,
    payload_kib: int = PAYLOAD_KIB,
) -> Plan[Exchanged]:
    """`free` jobs can start now, and `slots` once the children for them have started."""
    head = (
        *request,
        worker,
        domain,
        free,
        max(free, slots),
        wake_token,
        _KEEP_SHARE_MS if waits else 0,
        tasks,
        timings,
    )
    reply = yield script("exchange", keys, *head, payload_kib, bulk=chain.from_iterable(settle))
    lease_ms, budget, startable, ready, queued, next_ms, keeps_wake_token, refused, claim_reply, result_space = reply
    return Exchanged(
        read_claim_reply(claim_reply),
        refused.split(),
        lease_ms / 1000,
        budget,
        startable,
        ready,
        queued,
        _seconds(next_ms),
        bool(keeps_wake_token),
        None if result_space < 0 else result_space,
    )


def result_space(keys: Keys, kept_back: Sequence[Settlement]) -> Plan[tuple[int | None, list[bytes]]]:
    """As in Exchanged, and the tokens of those results that must be sent whatever the room."""
    leases = chain.from_iterable((job, token, b"%d" % len(report)) for job, token, _, report in kept_back[:MAX_RENEW])
    room, urgent = yield script("result_room", keys, bulk=leases, durable=False)
    return None if room < 0 else room, urgent


def renew(keys: Keys, claims: Sequence[Claim]) -> Plan[Renewed]:
    return note_progress(keys, [(claim.id, claim.token, claim.progress) for claim in claims])


def note_progress(keys: Keys, leases: Sequence[tuple[bytes, bytes, bytes]]) -> Plan[Renewed]:
    lease_ms, lost, spent = yield script("renew", keys, bulk=chain.from_iterable(leases))
    return Renewed(lease_ms / 1000, lost, spent)


def maintain(
    keys: Keys, *, recover: bool = True, good_for: float = 0, domain: str = "", beat: WorkerRecord | None = None
) -> Plan[MaintenanceResult]:
    arguments: list[str | int] = [int(recover), round(good_for * 1000), domain]
    if beat:
        arguments += [beat.worker, round(beat.live_for * 1000), int(beat.accepting), beat.slots]
        arguments += [int(beat.active), json.dumps(beat.record), beat.obeyed]
    reply = yield script("maintain", keys, *arguments, durable=False)
    lease_ms, next_ms, waiting, recovered, given_up, orders, *flags = reply
    orders = json.loads(orders or "{}")
    return MaintenanceResult(
        lease_ms / 1000, next_ms / 1000, bool(waiting), recovered, given_up, orders, *map(bool, flags)
    )


def after_maintenance(keys: Keys, command: Command) -> Plan[Any]:
    """For a script that takes in work. Where there is no worker, it may ask its sender to do the upkeep first."""
    started = time.monotonic()
    while (reply := (yield command)) is None:
        # A large request must be able to arrive before it would be asked again.
        yield from maintain(keys, recover=False, good_for=2 * (time.monotonic() - started))
    return reply


def take_expired(keys: Keys, request: Request, older_than: float, tasks: Iterable[bytes]) -> Plan[Expired]:
    forgotten, *jobs = yield script("take_expired", keys, *request, round(older_than * 1000), b" ".join(tasks))
    infos = [(read_outcome(keys.profile, job.decode(), outcome).info, bool(told)) for job, told, outcome in jobs]
    return Expired(infos, forgotten)


def acquire(keys: Keys, request: Request, *, short_id: str, holder: str, waits: bool) -> Plan[Acquired]:
    reply = yield script("acquire", keys, *request, short_id, holder, _KEEP_SHARE_MS if waits else 0)
    return Acquired(reply[0], reply[1] / 1000, _seconds(reply[2]))


def release(keys: Keys, request: Request, short_id: str) -> Plan[bool]:
    return bool((yield script("release", keys, *request, short_id)))


def tick(
    keys: Keys, schedule: str, *, task: str, due: int = 0, following: int = 0, payload: bytes = b"", terms: str = ""
) -> Plan[tuple[int, int]]:
    """Returns the time and the next tick, in ms. Without `following` it only looks."""
    now_ms, next_ms = yield script("tick", keys, schedule, task, due, following, new_ids(1)[0], payload, terms or "{}")
    return now_ms, next_ms
