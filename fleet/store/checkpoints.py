"""Plans for the state that a running job saves."""

from fleet.store.calls import Request, call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def save(keys: Keys, request: Request, short_id: bytes, token: bytes, state: bytes) -> Plan[bool]:
    """False if the job has ended, or the token no longer holds its lease."""
    arguments = {"sender": request[0], "number": request[1], "id": short_id, "token": token, "state": state}
    return bool((yield from call("checkpoint", keys, arguments))["saved"])


def load(keys: Keys, short_id: bytes) -> Plan[bytes]:
    """Empty if the job has saved none."""
    return (yield from keys.read("checkpoints", [short_id]))[0] or b""
