"""Times a large request or reply chunk by chunk. redis-py's timeouts cover the whole, except in a blocking read."""

import asyncio
import contextlib
import socket
import sys
import time
from collections.abc import Iterator
from typing import Any

from redis.asyncio.connection import DefaultParser

from fleet.transport.nodes import Attempt, Node

CHUNK = 128 * 1024
# TCP_NOTSENT_LOWAT. Builds of Python for old C libraries, such as conda's, lack the name.
_NOTSENT_LOWAT = 25 if sys.platform == "linux" else 0x201


def _chunks(attempt: Attempt, over: Any) -> Iterator[memoryview]:
    # Otherwise the kernel takes megabytes at once, and the wait while it sends them looks like silence.
    # A Unix socket has no such option, and no such buffer.
    with contextlib.suppress(OSError):
        over.setsockopt(socket.IPPROTO_TCP, _NOTSENT_LOWAT, CHUNK)
    whole = memoryview(attempt.packed)
    return (whole[start : start + CHUNK] for start in range(0, len(whole), CHUNK))


def send_in_chunks(connection: Any, attempt: Attempt) -> None:
    began = time.monotonic()
    connection.connect()
    for chunk in _chunks(attempt, connection._sock):
        connection.send_packed_command((chunk,), check_health=False)
        attempt.progressed_for = time.monotonic() - began


class SilenceLimit:
    """Ends a connection's attempt once nothing has got through for its time limit.

    Setting a timer is a good part of a quick request's cost. So one timer serves attempt after attempt, and checks
    the current one when it goes off.
    """

    __slots__ = ("_attempt", "_began", "_loop", "_patience", "_timeout", "_timer")

    def __init__(self) -> None:
        # The timeout around the attempt under way. It gets a time only when the attempt is to end.
        self._timeout: asyncio.Timeout | None = None
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, attempt: Attempt, timeout: asyncio.Timeout, time_limit: float) -> None:
        self._attempt, self._timeout, self._patience, self._began = attempt, timeout, time_limit, self._loop.time()
        if self._timer is None or self._timer.when() > self._began + time_limit:
            self._set_timer(self._began + time_limit)

    def end(self) -> None:
        self._timeout = None
        # The attempt holds its request, which may be large.
        del self._attempt

    def restart(self) -> None:
        # The first call comes before anything has got through.
        if (elapsed := self._loop.time() - self._began) > self._patience / 10:
            self._attempt.progressed_for = elapsed

    def _set_timer(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(when, self._check)

    def _check(self) -> None:
        self._timer = None
        if self._timeout:
            if (ends := self._began + self._attempt.progressed_for + self._patience) > self._loop.time():
                self._set_timer(ends)
            else:
                self._timeout.reschedule(ends)

    async def send_in_chunks(self, connection: Any) -> None:
        await connection.connect()
        for chunk in _chunks(self._attempt, connection._writer.get_extra_info("socket")):
            await connection.send_packed_command((chunk,), check_health=False)
            self.restart()


class Parser(DefaultParser):  # type: ignore[misc, valid-type]
    """Restarts the limit each time that it asks for more of a reply."""

    limit: SilenceLimit

    def read_from_socket(self) -> Any:
        self.limit.restart()
        return super().read_from_socket()


def limited_connection(node: Node) -> tuple[Any, SilenceLimit]:
    connection = node.async_connection(parser_class=Parser)
    connection._parser.limit = limit = SilenceLimit()
    return connection, limit
