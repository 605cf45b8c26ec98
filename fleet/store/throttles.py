"""What is sent to Redis for Throttled."""

import math

from fleet.model.throttling import Throttle
from fleet.store.calls import Request, call
from fleet.store.formats import Claim, Settlement
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def _ms(seconds: float) -> int:
    return math.ceil(round(seconds * 1000, 3))


def flags(throttle: Throttle) -> bytes:
    """For a job's action; see lua/leases/lib/actions.lua."""
    named = ((b"throttle", throttle.profile), (b"throttle_key", throttle.key))
    return b"".join(b" %b=%d" % (name, _ms(seconds)) for name, seconds in named if seconds is not None)


def released(claim: Claim, delay: float, throttle_flags: bytes) -> Settlement:
    return claim.put_back(claim.released(delay)[2] + throttle_flags)


def is_throttled(settlement: Settlement) -> bool:
    return b" throttle" in settlement[2]


def throttle_for_slot(keys: Keys, request: Request, short_id: str, seconds: float) -> Plan[None]:
    yield from call("throttle", keys, {"sender": request[0], "number": request[1], "id": short_id, "ms": _ms(seconds)})


def end(keys: Keys, key: str = "") -> Plan[None]:
    yield from call("end_throttle", keys, {"key": key})
