"""Sends a request whose effect must last: only to a server that keeps its keys, and on to its replicas."""

import time
from typing import Any

from fleet.transport import safety, scripts
from fleet.transport.info import TRAILING_SECONDS, Info
from fleet.transport.nodes import Attempt, Node, Steps, Unconfirmed, ask, pack, raise_errors
from fleet.transport.plans import Command
from fleet.transport.server import Server

_RECOUNT_SECONDS = 1.0
# A count of replicas is too old to rely on once its recount is this late.
OVERDUE_SECONDS = 0.1
# A silent replica can be dropped from the count only between two WAITs, so none may be long.
_LONGEST_WAIT = TRAILING_SECONDS + 0.5
# An idle Redis ends a WAIT only at its next tick.
_TICK_SECONDS = 0.12


def prepare(server: Server, node: Node, command: Command, time_limit: float) -> Steps[None]:
    """Checks a node that is new, and from then on looks for new replicas once a second."""
    asked_at = time.monotonic()
    if checked := node.checked:
        info = yield from _info(node, time_limit, "replication", *(["stats"] if node.stragglers else []))
    else:
        info = yield from _info(node, time_limit, *safety.SECTIONS, *(["stats"] if node.stragglers else []))
        yield from safety.check_node(server, node, info, command, time_limit)
    if server.wait_for_replica:
        yield from _recount(server, node, info, time_limit)
        node.recount_at = asked_at + _RECOUNT_SECONDS
    else:
        node.replicas, node.recount_at = 0, float("inf")
    if not checked:
        node.checked = True


def _recount(server: Server, node: Node, info: Info, time_limit: float) -> Steps[None]:
    count = sum(replica.keeps_up for replica in info.replicas)
    # Since the last look, a replica may have come back unseen, and even have taken over.
    long_ago = time.monotonic() > node.recount_at + OVERDUE_SECONDS
    if node.replicas is None:
        node.replicas = yield from server.topology.count_replicas(node, info, time_limit)
    else:
        if long_ago and info.stragglers != node.stragglers:
            count = yield from server.topology.count_replicas(node, info, time_limit)
        node.replicas = max(node.replicas, count)


def _info(node: Node, time_limit: float, *sections: str) -> Steps[Info]:
    # Before Redis 7, INFO takes one section.
    replies = yield from ask(node, time_limit, *(("INFO", section) for section in sections))
    info, now, offsets = Info(b"\n".join(replies)), time.monotonic(), list(node.offsets)
    node.has_had_replicas = node.has_had_replicas or bool(info.replicas)
    info.due_offset = next((offset for at, offset in reversed(offsets) if at < now - TRAILING_SECONDS), 0)
    if not offsets or offsets[-1][0] < now - TRAILING_SECONDS / 4:
        node.offsets.append((now, info.offset))
    return info


def cannot_fail_over(server: Server) -> bool:
    """Whether the server is known to stand alone, so that what it publishes needs no replica's confirmation.

    Its databases share their channels, so a message about a job can be trusted only while ids are random.
    """
    node = None if server.address.topology else server.topology.cached(None)
    if node is None or node.has_had_replicas:
        return False
    return node.checked and time.monotonic() <= node.recount_at + OVERDUE_SECONDS


def confirmed(server: Server, command: Command, attempt: Attempt) -> Steps[Any]:
    """The reply, once every replica in the count has the write. Any of them may be the one promoted."""
    node, wanted = attempt.node, attempt.node.replicas or 0
    if not node.can_wait:
        yield from safety.check_wait(server, node, attempt.time_limit)
    # WAIT covers this connection's own writes, and a repeat or a read makes none.
    if (command.script or command.profile) and isinstance(command.route, bytes):
        attempt.packed += pack((b"EVAL", scripts.load("touch").source, b"1", command.route))
        attempt.count += 1
    attempt.packed += pack(
        (b"WAIT", b"%d" % wanted, b"%d" % max(1, 1000 * min(0.8 * attempt.time_limit, _LONGEST_WAIT)))
    )
    attempt.count += 1
    attempt.time_limit += _TICK_SECONDS
    reply, *_, confirmations = raise_errors((yield attempt)[len(command.before) :])
    if confirmations >= wanted:
        return reply
    # Even if the count drops, the request goes again: by now this node may be a primary no longer.
    asked_at = time.monotonic()
    info = yield from _info(node, attempt.time_limit, "replication", "stats")
    node.replicas = yield from server.topology.count_replicas(node, info, attempt.time_limit)
    node.recount_at, node.stragglers = asked_at + _RECOUNT_SECONDS, info.stragglers
    raise Unconfirmed(f"{confirmations} of {wanted} replicas confirmed the write in time")
