"""A process's subscriptions, on one connection to each node that has any.

Messages are only hints: whoever listens also polls, so a lost one costs time and nothing else. Those
polls also find out where a channel has moved to.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Any

from redis.exceptions import ResponseError

from fleet.store.nodes import FAULTS, Node, pack
from fleet.store.server import Server

_PING_SECONDS = 10
_RECONNECT_SECONDS = 0.5
_REVIEW_SECONDS = 0.5
_UNPLACED_SECONDS = 0.02

# Called with each message, and with None when the subscription starts or messages may have been missed.
Handler = Callable[[bytes | None], None]


class _Subscriptions:
    """Those on one node."""

    def __init__(self, node: Node, handlers: dict[bytes, list[Handler]]) -> None:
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
        while True:
            connection, self._asked, self._granted = self._node.async_connection(), set(), set()
            # No TaskGroup: on Python 3.11, one that fails just as it is cancelled swallows the cancellation.
            tasks: list[asyncio.Task[None]] = []
            try:
                async with asyncio.timeout(_PING_SECONDS):
                    await connection.connect()
                tasks += [asyncio.create_task(side(connection)) for side in (self._write, self._read)]
                await asyncio.gather(*tasks)
            except FAULTS:
                pass
            finally:
                for task in tasks:
                    task.cancel()
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _write(self, connection: Any) -> None:
        ping_at = 0.0
        while True:
            self._review.clear()
            # One channel a command, as they are in different hash slots.
            commands = [pack((b"SSUBSCRIBE", channel)) for channel in self._wanted - self._asked]
            commands += [pack((b"SUNSUBSCRIBE", channel)) for channel in self._asked - self._wanted]
            self._asked = set(self._wanted)
            if commands or time.monotonic() > ping_at:
                ping_at = time.monotonic() + _PING_SECONDS
                await connection.send_packed_command(commands or pack((b"PING",)), check_health=False)
            await self._review.wait()

    async def _read(self, connection: Any) -> None:
        while True:
            try:
                async with asyncio.timeout(2 * _PING_SECONDS):
                    reply = await connection.read_response()
            except ResponseError:
                # A channel's slot is elsewhere. It is asked for again at the next review.
                self._asked &= self._granted
                continue
            kind, channel = reply[:2]
            if kind == b"ssubscribe":
                self._granted.add(channel)
            elif kind == b"sunsubscribe":
                # Redis also sends this by itself, when it gives the slot away.
                self._granted.discard(channel)
                self._asked.discard(channel)
            for handler in self._handlers.get(channel, ()) if kind in (b"smessage", b"ssubscribe") else ():
                handler(reply[2] if kind == b"smessage" else None)


class Listener:
    def __init__(self, server: Server) -> None:
        self._topology = server.topology
        self._handlers: dict[bytes, list[Handler]] = {}
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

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
                    on_node[node] = on_node.get(node) or _Subscriptions(node, self._handlers)
                    on_node[node].want(wanted[node])
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_UNPLACED_SECONDS if None in wanted else _REVIEW_SECONDS):
                        await self._changed.wait()
            self._task = None
        finally:
            for subscriptions in on_node.values():
                subscriptions.task.cancel()
            await asyncio.gather(*(each.task for each in on_node.values()), return_exceptions=True)
