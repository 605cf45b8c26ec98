"""Plans for workers: claiming, settling, renewing and upkeep."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from fleet.store.formats import Claim, Settlement
from fleet.store.keys import Keys
from fleet.store.plans import Plan, script

MAX_EXCHANGE = 256
MAX_RENEW = 1000


class Exchanged(NamedTuple):
    claims: list[Claim]
    refused: list[bytes]
    lease: float
    budget: int
    room: int
    waiting: int
    paused: bool


class Renewed(NamedTuple):
    lease: float
    lost: list[bytes]


class Tended(NamedTuple):
    lease: float
    next_in: float
    startable: bool
    recovered: int
    given_up: int


def exchange(
    keys: Keys, request: tuple[str, int], *, worker: str, tasks: str, free: int, settle: Sequence[Settlement]
) -> Plan[Exchanged]:
    """`request` comes from a Sender. Until it is answered, it must be sent again as it is."""
    reply = yield script("exchange", keys, *request, worker, free, tasks, *chain.from_iterable(settle))
    lease_ms, budget, room, waiting, paused, refused, *jobs = reply
    claims = list(map(Claim, *jobs))
    return Exchanged(claims, refused.split(), lease_ms / 1000, budget, room, waiting, bool(paused))


def renew(keys: Keys, claims: Sequence[Claim]) -> Plan[Renewed]:
    lease_ms, lost = yield script("renew", keys, *chain.from_iterable((c.id, c.token) for c in claims))
    return Renewed(lease_ms / 1000, lost)


def tend(keys: Keys, *, recover: bool = True) -> Plan[Tended]:
    lease_ms, next_ms, startable, recovered, given_up = yield script("tend", keys, int(recover))
    return Tended(lease_ms / 1000, next_ms / 1000, bool(startable), recovered, given_up)
