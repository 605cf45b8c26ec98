"""A process's subscriptions, on one connection to each node that has any.

Messages are only hints: whoever listens also polls, so a lost one costs time and nothing else. Those
polls also find out where a channel has moved to. Where a node has no pub/sub for this user, the handlers are
called on a timer instead.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

from redis.exceptions import ResponseError

from fleet.transport import durability
from fleet.transport.loop_connections import Connection, new_connection
from fleet.transport.nodes import ERRORS, Attempt, Node, pack
from fleet.transport.server import Server, is_forbidden
from fleet.util.log_events import event

_PING_SECONDS = 10
_RECONNECT_SECONDS = 0.5
_REVIEW_SECONDS = 0.5
_UNPLACED_SECONDS = 0.02
_POLL_SECONDS = 0.1
_POLL_ROUND_TRIPS = 5
_TRY_AGAIN_SECONDS = 60
_READ_BYTES = 64 * 1024

# Called with each message, and with None when the subscription starts or messages may have been missed.
Handler = Callable[[bytes | None], None]


class _Subscriptions:
    """Those on one node."""

    def __init__(
        self, server: Server, node: Node, handlers: dict[bytes, list[Handler]], on_refusal: Callable[[], None]
    ) -> None:
        self._on_refusal = on_refusal
        self._round_trip = 0.0
        self._server = server
        self._node = node
        self._handlers = handlers
        self._wanted: set[bytes] = set()
        self._asked: set[bytes] = set()
        self._granted: set[bytes] = set()
        self._review = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    def want(self, channels: set[bytes]) -> None:
        self._wanted = channels
        self._review.set()

    async def _run(self) -> None:
        buffer = memoryview(bytearray(_READ_BYTES))
        while True:
            connection, self._asked, self._granted = new_connection(self._server, self._node, buffer), set(), set()
            # No TaskGroup: on Python 3.11, one that fails just as it is cancelled swallows the cancellation.
            tasks: list[asyncio.Task[None]] = []
            refused = False
            try:
                await self._try_publishing(connection)
                tasks += map(
                    asyncio.create_task, (connection.listen(self._take, 2 * _PING_SECONDS), self._write(connection))
                )
                await asyncio.gather(*tasks)
            except ERRORS as error:
                refused = isinstance(error, ResponseError) and is_forbidden(error)
            finally:
                for task in tasks:
                    task.cancel()
                await connection.close()
            await (self._poll() if refused else asyncio.sleep(_RECONNECT_SECONDS))

    async def _try_publishing(self, connection: Connection) -> None:
        """A subscription is of no use if scripts cannot publish. Nobody listens on this channel."""
        await connection.connect(_PING_SECONDS)
        sent, command = time.monotonic(), pack((b"SPUBLISH", min(self._wanted) + b":", b""))
        [reply] = await connection.request(Attempt(self._node, _PING_SECONDS, command), _PING_SECONDS)
        self._round_trip = time.monotonic() - sent
        if isinstance(reply, ResponseError) and is_forbidden(reply):
            raise reply

    async def _poll(self) -> None:
        self._on_refusal()
        until = time.monotonic() + _TRY_AGAIN_SECONDS
        while time.monotonic() < until:
            for channel in self._wanted:
                for handler in self._handlers.get(channel, ()):
                    handler(None)
            # On a distant server too, the requests of one poll should end well before the next.
            await asyncio.sleep(max(_POLL_SECONDS, min(_POLL_ROUND_TRIPS * self._round_trip, 1)))

    async def _write(self, connection: Connection) -> None:
        ping_at = 0.0
        while True:
            self._review.clear()
            # One channel a command, as they are in different hash slots.
            commands = [pack((b"SSUBSCRIBE", channel)) for channel in self._wanted - self._asked]
            commands += [pack((b"SUNSUBSCRIBE", channel)) for channel in self._asked - self._wanted]
            self._asked = set(self._wanted)
            if commands or time.monotonic() > ping_at:
                ping_at = time.monotonic() + _PING_SECONDS
                await connection.send(b"".join(commands) or pack((b"PING",)))
            await self._review.wait()

    def _take(self, reply: Any) -> None:
        if isinstance(reply, ResponseError):
            if is_forbidden(reply):
                raise reply
            # A channel's slot is elsewhere. It is asked for again at the next review.
            self._asked &= self._granted
            return
        kind, channel = reply[:2]
        if kind == b"ssubscribe":
            self._granted.add(channel)
        elif kind == b"sunsubscribe":
            # Redis also sends this by itself, when it gives the slot away.
            self._granted.discard(channel)
            self._asked.discard(channel)
        for handler in self._handlers.get(channel, ()) if kind in (b"smessage", b"ssubscribe") else ():
            handler(reply[2] if kind == b"smessage" else None)


class Subscriber:
    def __init__(self, server: Server) -> None:
        self.polls = False
        self._server = server
        self._topology = server.topology
        self._handlers: dict[bytes, list[Handler]] = {}
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def messages_last(self) -> bool:
        """Whether no failover can undo what a message says now."""
        return durability.cannot_fail_over(self._server)

    def subscribe(self, channel: bytes, handler: Handler) -> None:
        self._handlers.setdefault(channel, []).append(handler)
        self._changed.set()
        self._task = self._task or asyncio.create_task(self._run())

    def unsubscribe(self, channel: bytes, handler: Handler) -> None:
        self._handlers[channel].remove(handler)
        if not self._handlers[channel]:
            del self._handlers[channel]
        self._changed.set()

    async def close(self) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()
            await asyncio.wait([task])

    def _note_refusal(self) -> None:
        if not self.polls:
            self.polls = True
            message = f"Redis at {self._server.address} allows this user no sharded pub/sub, so Fleet polls it"
            event(logging.INFO, "redis_polled", message)

    async def _run(self) -> None:
        on_node: dict[Node, _Subscriptions] = {}
        try:
            while self._handlers:
                self._changed.clear()
                wanted: dict[Node | None, set[bytes]] = {}
                for channel in self._handlers:
                    wanted.setdefault(self._topology.last(channel), set()).add(channel)
                for node in on_node.keys() - wanted.keys():
                    on_node.pop(node).task.cancel()
                for node in filter(None, wanted):
                    on_node[node] = on_node.get(node) or _Subscriptions(
                        self._server, node, self._handlers, self._note_refusal
                    )
                    on_node[node].want(wanted[node])
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_UNPLACED_SECONDS if None in wanted else _REVIEW_SECONDS):
                        await self._changed.wait()
            self._task = None
        finally:
            for subscriptions in on_node.values():
                subscriptions.task.cancel()
            await asyncio.gather(*(each.task for each in on_node.values()), return_exceptions=True)
