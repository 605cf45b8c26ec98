"""A connection that belongs to one event loop, and carries one attempt at a time, or subscriptions."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

import hiredis
import redis
from redis.asyncio.connection import DefaultParser

from fleet.transport import transfers
from fleet.transport.nodes import Attempt, Node, Piece
from fleet.transport.server import Server, is_reply

# The parser keeps a buffer of up to this size. Getting fresh memory for each large reply costs more than reading it.
_KEPT_BYTES = 4 * 1024 * 1024


class LoopConnection(asyncio.BufferedProtocol):
    """redis-py connects and signs in. After that the loop hands what arrives straight to hiredis.

    That saves the copies and the waits of a stream, and shows each chunk as it gets through, so that only silence
    ends an attempt. After an error other than a reply, the connection must be closed and not used again.
    """

    def __init__(self, node: Node, buffer: memoryview) -> None:
        """The connections of one loop may share a `buffer`, since nothing stays in it."""
        self._connection = node.async_connection()
        self._buffer = buffer
        self._loop = asyncio.get_running_loop()
        self._transport: Any = None
        self._is_lost = False
        self._parser = hiredis.Reader(protocolError=redis.InvalidResponse, replyError=DefaultParser.parse_error)
        self._parser.setmaxbuf(_KEPT_BYTES)
        # Setting a timer is a good part of a quick request's cost. So one timer serves attempt after attempt.
        self._timer: asyncio.TimerHandle | None = None
        self._listener: Callable[[Any], None] | None = None
        # The rest describes the attempt that is under way.
        self._done: asyncio.Future[None] | None = None
        self._replies: list[Any] = []
        self._count = 0
        self._unsent: Iterator[Piece] = iter(())
        self._may_write = True
        self._progress_at = self._time_limit = 0.0

    async def connect(self, time_limit: float) -> None:
        async with asyncio.timeout(time_limit):
            await self._connection.connect()
        self._transport = self._connection._writer.transport
        self._transport.set_protocol(self)

    async def request(self, attempt: Attempt, time_limit: float) -> list[Any]:
        """The replies, with the errors that leave the connection good in their places."""
        if self._transport is None:
            await self.connect(time_limit)
        done, replies, self._count = self._begin(time_limit), self._replies, attempt.count
        began = self._progress_at
        if transfers.is_large(attempt):
            self._unsent = transfers.chunks(attempt, self._transport.get_extra_info("socket"))
            self._write_chunks()
        else:
            self._transport.write(attempt.packed)
        try:
            await done
        finally:
            self._done, self._replies, self._unsent = None, [], iter(())
            if self._progress_at - began > time_limit / 10:
                attempt.progressed_for = self._progress_at - began
        return replies

    async def listen(self, listener: Callable[[Any], None], time_limit: float) -> None:
        """Follows a request. It passes on each reply, until there is an error, or silence for `time_limit`."""
        self._listener = listener
        await self._begin(time_limit)

    async def send(self, packed: bytes) -> None:
        """For commands whose replies go to the listener."""
        if not self._is_lost:
            self._transport.write(packed)

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._transport and not self._is_lost:
            self._transport.abort()
        await self._connection.disconnect(nowait=True)

    def _begin(self, time_limit: float) -> asyncio.Future[None]:
        if self._is_lost:
            raise redis.ConnectionError("the connection was closed")
        self._time_limit, self._progress_at = time_limit, self._loop.time()
        if self._timer is None or self._timer.when() > self._progress_at + time_limit:
            self._set_timer(self._progress_at + time_limit)
        self._done = self._loop.create_future()
        return self._done

    def _write_chunks(self) -> None:
        while self._may_write and not self._transport.is_closing() and (chunk := next(self._unsent, None)):
            self._transport.write(chunk)

    def _end(self, error: Exception | None = None) -> None:
        if self._done and not self._done.done():
            self._done.set_exception(error) if error else self._done.set_result(None)

    def _set_timer(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(when, self._check_silence)

    def _check_silence(self) -> None:
        self._timer = None
        if self._done and (ends := self._progress_at + self._time_limit) > self._loop.time():
            self._set_timer(ends)
        else:
            self._end(TimeoutError())

    # The loop calls the rest.

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._parser.feed(self._buffer, 0, nbytes)  # type: ignore[arg-type]
        try:
            while self._listener or len(self._replies) < self._count:
                if (reply := self._parser.gets()) is False:
                    self._progress_at = self._loop.time()
                    return
                if isinstance(reply, Exception) and not is_reply(reply):
                    raise reply
                (self._listener or self._replies.append)(reply)
        except Exception as error:
            self._end(error)
        else:
            self._end()

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write, self._progress_at = True, self._loop.time()
        self._write_chunks()

    def connection_lost(self, error: Exception | None) -> None:
        self._is_lost = True
        self._end(redis.ConnectionError(f"the connection was closed{f' ({error})' if error else ''}"))


class MemoryConnection:
    """The same for a Redis in this process's memory, which has no socket."""

    def __init__(self, node: Node) -> None:
        self._connection = node.async_connection()

    async def connect(self, time_limit: float) -> None:
        await self._connection.connect()

    async def request(self, attempt: Attempt, time_limit: float) -> list[Any]:
        async with asyncio.timeout(time_limit):
            await self.send(attempt.whole())
            return [await self._read() for _ in range(attempt.count)]

    async def listen(self, listener: Callable[[Any], None], time_limit: float) -> None:
        while True:
            listener(await self._read())

    async def send(self, packed: bytes) -> None:
        await self._connection.send_packed_command(packed, check_health=False)

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _read(self) -> Any:
        try:
            return await self._connection.read_response()
        except redis.ResponseError as error:
            return error


Connection = LoopConnection | MemoryConnection


def new_connection(server: Server, node: Node, buffer: memoryview) -> Connection:
    return LoopConnection(node, buffer) if server.address.node_url else MemoryConnection(node)
