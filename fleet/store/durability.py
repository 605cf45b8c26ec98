"""Sends a request whose effect must last: only to a server that keeps its keys, and on to its replicas."""

import time
from typing import Any

from fleet.errors import UnsafeServer
from fleet.store import scripts
from fleet.store.info import TRAILING_SECONDS, Info
from fleet.store.nodes import Attempt, Node, Steps, Unconfirmed, ask, pack, raise_errors
from fleet.store.plans import Command
from fleet.store.server import Server

_RECOUNT_SECONDS = 1.0
# Only between two waits can a replica be given up.
_LONGEST_WAIT = TRAILING_SECONDS + 0.5
# An idle Redis ends a WAIT only at its next tick.
_TICK_SECONDS = 0.12


def look(server: Server, node: Node, patience: float) -> Steps[None]:
    """Vets a node that is new. From then on it only looks for new replicas."""
    if node.replicas is not None:
        info = yield from _info(node, patience, "replication", *(["stats"] if node.stragglers else []))
        count = sum(replica.keeps_up for replica in info.replicas)
        # Since the last look, a replica may have come back unseen, and even have taken over.
        if time.monotonic() > node.recount_at + _RECOUNT_SECONDS / 10 and info.stragglers != node.stragglers:
            count = yield from server.topology.count_replicas(node, info, patience)
        node.replicas = max(node.replicas, count)
        node.recount_at = time.monotonic() + _RECOUNT_SECONDS
        return
    info = yield from _info(node, patience, "server", "memory", "replication")
    if flaw := info.too_old or info.drops_keys:
        raise UnsafeServer(f"{server.name(node)} is unsafe for jobs: {flaw}")
    if server.wait_for_replica:
        node.replicas = yield from server.topology.count_replicas(node, info, patience)
        node.recount_at = time.monotonic() + _RECOUNT_SECONDS
    else:
        node.replicas, node.recount_at = 0, float("inf")


def _info(node: Node, patience: float, *sections: str) -> Steps[Info]:
    # Before Redis 7, INFO takes one section.
    replies = yield from ask(node, patience, *(("INFO", section) for section in sections))
    info, now, offsets = Info(b"\n".join(replies)), time.monotonic(), list(node.offsets)
    info.due_offset = next((offset for at, offset in reversed(offsets) if at < now - TRAILING_SECONDS), 0)
    if not offsets or offsets[-1][0] < now - TRAILING_SECONDS / 4:
        node.offsets.append((now, info.offset))
    return info


def confirmed(server: Server, command: Command, attempt: Attempt) -> Steps[Any]:
    """The reply, once every replica in the count has the write. Any of them may be the one promoted."""
    node, wanted = attempt.node, attempt.node.replicas or 0
    # WAIT covers this connection's own writes, and a repeat or a read makes none.
    if command.script and isinstance(command.route, bytes):
        attempt.packed += pack((b"EVAL", scripts.load("touch").source, b"1", command.route))
        attempt.count += 1
    attempt.packed += pack((b"WAIT", b"%d" % wanted, b"%d" % max(1, 1000 * min(0.8 * attempt.patience, _LONGEST_WAIT))))
    attempt.count += 1
    attempt.patience += _TICK_SECONDS
    reply, *_, confirmations = raise_errors((yield attempt))
    if confirmations >= wanted:
        return reply
    # Even if the count drops, the request goes again: by now this node may be a primary no longer.
    info = yield from _info(node, attempt.patience, "replication", "stats")
    node.replicas = yield from server.topology.count_replicas(node, info, attempt.patience)
    node.recount_at, node.stragglers = time.monotonic() + _RECOUNT_SECONDS, info.stragglers
    raise Unconfirmed(f"{confirmations} of {wanted} replicas confirmed the write in time")
