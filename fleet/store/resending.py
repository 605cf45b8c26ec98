"""Decides when a plan's commands are sent again, and when to give up. It does no I/O."""

import time
from collections.abc import Generator
from typing import Any, NamedTuple

from redis.exceptions import NoScriptError, RedisError

from fleet.errors import FleetError
from fleet.store.plans import Command, Plan, T
from fleet.store.server import Server, pack

FAULTS = (RedisError, OSError)
# A large request is given time to travel at this rate, on top of its time limit.
_SLOW_BYTES_PER_SECOND = 1_000_000


class Attempt(NamedTuple):
    packed: list[bytes]
    pause: float
    patience: float


def attempts(server: Server, plan: Plan[T], timeout: float, asked_at: float) -> Generator[Attempt, Any, T]:
    """Yields what to send. The link answers with the reply, or throws one of FAULTS.

    Time spent waiting for a connection counts only while Redis answered nobody, so a long line of
    callers is no outage, and in an outage the whole line fails within one timeout.
    """
    try:
        command = next(plan)
        while True:
            try:
                reply = yield from _deliver(server, command, timeout, max(asked_at, server.answered_at))
            except FleetError as error:
                command = plan.throw(error)
            else:
                command = plan.send(reply)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _deliver(server: Server, command: Command, timeout: float, since: float) -> Generator[Attempt, Any, Any]:
    packed = pack(command.words)
    travel = len(packed[0]) / _SLOW_BYTES_PER_SECOND
    deadline = since + timeout + travel
    # The first attempt is short, as silence usually means a dead connection. Later ones grow, in case
    # Redis is only slow.
    pause, patience, reason = 0.0, timeout / 4 + travel, ""
    while (left := deadline - (started := time.monotonic()) - pause) > 0:
        try:
            reply = yield Attempt(packed, pause, min(patience, left))
        except FAULTS as error:
            if isinstance(error, NoScriptError) and command.script:
                packed = pack((b"EVAL", command.script.source, *command.words[2:]))
                continue
            if final := server.explain(error, command):
                raise final from None
            reason = str(error) or reason
            if time.monotonic() - started >= pause + patience:
                pause, patience = 0, patience * 1.25
            else:
                pause = min(pause * 3 + 0.002, timeout / 8)
        else:
            server.answered_at = time.monotonic()
            return reply
    raise server.unavailable(reason)
