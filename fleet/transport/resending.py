"""Decides where a plan's commands go, when they are sent again, and when to give up. It does no I/O."""

import time
from typing import Any

import redis.exceptions

from fleet.errors import AccessDenied, FleetError
from fleet.transport import durability, safety, transfers
from fleet.transport.nodes import ERRORS, Attempt, Piece, Steps, Unconfirmed, pack, raise_errors
from fleet.transport.plans import Command, Head, Plan, T
from fleet.transport.server import Server

# After its last chunk, a large request may still sit in a proxy's buffer, and Redis takes longer over it.
_EXTRA_SECONDS_PER_BYTE = 1e-6
_MOST_EXTRA_SECONDS = 4
# The time of this many broken transfers is not counted. A limit, since one may break at the same byte every time.
_FREE_TRANSFERS = 2


def attempts(server: Server, plan: Plan[T], timeout: float) -> Steps[T]:
    try:
        command = next(plan)
        while True:
            try:
                reply = (yield command.pause) if command.pause else (yield from _deliver(server, command, timeout))
            except FleetError as error:
                command = plan.throw(error)
            else:
                command = plan.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _packed(command: Command, *, with_source: bool = False) -> tuple[list[Piece], bytes]:
    """The request, as the `first` and the `packed` of an attempt."""
    words, head = command.words, command.head
    first = transfers.pieces(command.before) if command.before else []
    if with_source and command.script:
        words, head = (b"EVAL", command.script.source, *(head.words + words)[2:]), Head()
    if not (head.words and words):
        return first, pack(head.words + words)
    rest = pack(words)
    count, start = len(head.words) + len(words), rest.index(b"$")
    if len(rest) <= transfers.CHUNK:
        return first, b"*%d\r\n%b%b" % (count, head.packed, rest[start:])
    return [*first, b"*%d\r\n%b" % (count, head.packed), memoryview(rest)[start:]], b""


def _deliver(server: Server, command: Command, timeout: float) -> Steps[Any]:
    (first, packed), route, topology = _packed(command), command.route, server.topology
    extra, free_transfers = len(packed) * _EXTRA_SECONDS_PER_BYTE, _FREE_TRANSFERS
    if first or extra > _MOST_EXTRA_SECONDS:
        extra = min(extra + sum(map(len, first)) * _EXTRA_SECONDS_PER_BYTE, _MOST_EXTRA_SECONDS)
    started = time.monotonic()
    deadline = started + timeout + extra
    node = topology.last(route) if command.one_of_many else None
    if node and node.given_up_at > max(started - timeout, node.answered_at):
        raise server.unavailable("", node)
    # The first attempt is short, as silence usually means a dead connection. Later ones grow, in case
    # Redis is only slow.
    pause, time_limit, reason, may_sign_in_again = 0.0, timeout / 4 + extra, "", True
    while True:
        node = attempt = None
        limit = time_limit if started + time_limit < deadline else max(deadline - started, 0.001)
        try:
            node = topology.cached(route) or (yield from topology.find(route, limit))
            if command.asks_failover:
                return (yield from topology.failover_seconds(node, limit))
            if command.durable:
                if started >= node.recount_at or not node.checked:
                    yield from durability.prepare(server, node, command, limit)
                if node.needs_rewrite and command.profile and isinstance(route, bytes):
                    yield from safety.rewrite_file(node, route, limit)
            attempt = Attempt(node, limit, packed, len(command.before) + 1, first)
            attempt.is_command, waited_for = True, node.replicas
            if command.durable and waited_for:
                reply = yield from durability.confirmed(server, command, attempt)
            else:
                reply = yield attempt
                reply = raise_errors(reply[-1:])[0] if command.before else reply
            if command.durable:
                # While a slow request was on its way, a replica may have come into sync, and even have taken over.
                if time.monotonic() > node.recount_at + durability.OVERDUE_SECONDS:
                    yield from durability.prepare(server, node, command, limit)
                if (node.replicas or 0) > (waited_for or 0):
                    raise Unconfirmed("a replica that came meanwhile has not confirmed the write")
            return reply
        except ERRORS as error:
            if attempt and attempt.progressed_for and free_transfers:
                free_transfers -= 1
                started, deadline = started + attempt.progressed_for, deadline + attempt.progressed_for
            if isinstance(error, redis.exceptions.NoScriptError) and command.script:
                # What went before it has arrived, and may be large.
                command = command._replace(before=())
                first, packed = _packed(command, with_source=True)
                continue
            if isinstance(error, redis.AuthenticationError) and server.credentials:
                # The token that was used may just have expired.
                server.credentials.forget()
                if may_sign_in_again:
                    may_sign_in_again = False
                    continue
            if final := server.explain(error, command, node):
                if node and isinstance(final, AccessDenied):
                    node.checked = False
                raise final from None
            if node:
                topology.note_failure(route, node, error)
                if isinstance(error, redis.ConnectionError | redis.ReadOnlyError):
                    node.checked = False
            if isinstance(error, Unconfirmed):
                time_limit *= 3
            # The last attempts are short, and their timeouts say less than what came before.
            reason = reason if reason and isinstance(error, TimeoutError | redis.TimeoutError) else str(error)
        # Time spent waiting for a connection counts only while the node answered nobody. So a long queue of
        # callers is no outage, and in an outage all of them fail within about one timeout.
        if node and attempt:
            deadline += max(0, min(node.answered_at, attempt.sent_at) - started)
        if time.monotonic() - started >= time_limit:
            pause, time_limit = 0, time_limit * 1.25
        else:
            pause = min(pause * 3 + 0.002, timeout / 8)
        if time.monotonic() + pause >= deadline:
            if node and node.answered_at < deadline - timeout / 2:
                node.given_up_at = time.monotonic()
            raise server.unavailable(reason, node)
        yield pause
        started = time.monotonic()
