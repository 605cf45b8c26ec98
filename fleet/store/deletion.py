"""Plans for the steps of deleting a profile; see lua/profiles/begin_deletion.lua."""

from typing import NamedTuple

from fleet.store import outbox
from fleet.store.calls import call
from fleet.store.keys import Keys, registry
from fleet.transport.plans import Plan, plain


class InUse(NamedTuple):
    """What still uses a profile, unless it `is_deleted`."""

    declared_at: bytes
    workers: int
    leases: int
    has_jobs: bool
    has_flows: bool
    receivers: list[str]
    is_deleted: bool


def begin(keys: Keys, declared_at: bytes = b"") -> Plan[InUse]:
    """Without `declared_at` it only asks."""
    reply = yield from call("begin_deletion", keys, {"declared_at": declared_at})
    flags = bool(reply["has_jobs"]), bool(reply["has_flows"])
    counts = reply["workers"], reply["leases"]
    return InUse(reply["declared_at"], *counts, *flags, outbox.receivers(reply), bool(reply["is_deleted"]))


def tell(other: Keys, deleted: str) -> Plan[None]:
    """Tells another profile, whose flows may have steps in the deleted one."""
    reply = yield from call("note_deleted", other, {"profile": deleted})
    yield from outbox.flush_after(other, reply)


def unlist(keys: Keys) -> Plan[None]:
    yield plain(b"SREM", registry(keys.namespace), keys.profile, durable=True)
