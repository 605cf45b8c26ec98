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
    receivers: list[str]
    is_deleted: bool


def begin(keys: Keys, declared_at: bytes = b"") -> Plan[InUse]:
    """Without `declared_at` it only asks."""
    reply = yield from call("begin_deletion", keys, {"declared_at": declared_at})
    counts = reply["workers"], reply["leases"], bool(reply["has_jobs"])
    return InUse(reply["declared_at"], *counts, outbox.receivers(reply), bool(reply["is_deleted"]))


def forget_flows(keys: Keys) -> Plan[None]:
    cursor = b"0"
    while cursor:
        reply = yield from call("forget_flows", keys, {"cursor": cursor})
        yield from outbox.flush_after(keys, reply)
        cursor = reply["cursor"]


def tell(other: Keys, deleted: str) -> Plan[None]:
    """Tells another profile if it has to do with flows. One in format 1 has not, and must not be upgraded for this."""
    has_flows = yield plain(b"EXISTS", other.named("flow_nodes"), other.named("outbox"))._replace(one_of_many=True)
    if has_flows or (yield plain(b"HEXISTS", other.state, "peers")):
        yield from outbox.flush_after(other, (yield from call("note_deleted", other, {"profile": deleted})))


def unlist(keys: Keys) -> Plan[None]:
    yield plain(b"SREM", registry(keys.namespace), keys.profile, durable=True)
