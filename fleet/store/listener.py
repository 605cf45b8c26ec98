"""One pub/sub connection for all of a process's channels.

Messages are only hints: whoever listens also polls, so a lost one costs time and nothing else.
"""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from redis.exceptions import RedisError

from fleet.store.server import Server, pack

_PING_SECONDS = 10
_RECONNECT_SECONDS = 0.5

# Called with each message, and with None when the subscription starts or messages may have been missed.
Handler = Callable[[bytes | None], None]


class Listener:
    def __init__(self, server: Server) -> None:
        self._server = server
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
        while self._handlers:
            connection = self._server.async_connection()
            try:
                async with asyncio.timeout(_PING_SECONDS):
                    await connection.connect()
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._write(connection))
                    group.create_task(self._read(connection))
            except* (RedisError, OSError):
                pass
            finally:
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_RECONNECT_SECONDS)
        self._task = None

    async def _write(self, connection: Any) -> None:
        subscribed: set[bytes] = set()
        while True:
            self._changed.clear()
            # One channel a command, as they are in different hash slots.
            commands: list[tuple[bytes, ...]]
            commands = [(b"SUBSCRIBE", channel) for channel in self._handlers.keys() - subscribed]
            commands += [(b"UNSUBSCRIBE", channel) for channel in subscribed - self._handlers.keys()]
            subscribed = set(self._handlers)
            for words in commands or [(b"PING",)]:
                await connection.send_packed_command(pack(words), check_health=False)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await self._changed.wait()

    async def _read(self, connection: Any) -> None:
        while True:
            async with asyncio.timeout(2 * _PING_SECONDS):
                reply = await connection.read_response()
            for handler in self._handlers.get(reply[1], ()) if reply[0] in (b"message", b"subscribe") else ():
                handler(reply[2] if reply[0] == b"message" else None)
