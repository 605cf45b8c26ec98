"""Runs plans for callers on their own event loops, which may block, stop or close at any time."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any

import redis

from fleet.transport.connection_pools import AsyncPool, BlockingPool, read_or_error
from fleet.transport.nodes import ERRORS, Attempt, raise_errors
from fleet.transport.plans import Plan, T
from fleet.transport.resending import attempts
from fleet.transport.server import Server

# An idle socket takes this much without a wait.
_MOST_BYTES = 16 * 1024


class BorrowingPool:
    """A caller's loop owns no connection. It borrows one from the blocking pool for each small request.

    That saves two changes of thread. Once a plan needs anything else, such as a new connection, a large request or a
    pause before it is sent again, the rest of it runs on the loop of `fallback`, where `start` puts it.
    """

    def __init__(
        self,
        server: Server,
        lender: BlockingPool,
        fallback: AsyncPool,
        start: Callable[[Coroutine[Any, Any, Any]], Future[Any]],
    ) -> None:
        self._server = server
        self._lender = lender
        self._fallback = fallback
        self._start = start

    async def run(self, plan: Plan[T], timeout: float) -> T:
        steps = attempts(self._server, plan, timeout)
        try:
            step = next(steps)
            while isinstance(step, Attempt) and _is_simple(step) and (connection := self._lender.lend(step)):
                try:
                    reply = await self._try(connection, step)
                except ERRORS as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        return await asyncio.wrap_future(self._start(self._fallback.resume(steps, step)))  # type: ignore[no-any-return]

    async def _try(self, connection: Any, attempt: Attempt) -> Any:
        began, replies = time.monotonic(), list[Any]()
        try:
            connection.send_packed_command((attempt.packed,), check_health=False)
            while len(replies) < attempt.count:
                in_time = await _readable(connection._sock.fileno(), attempt.time_limit)
                try:
                    while len(replies) < attempt.count:
                        replies.append(read_or_error(connection, timeout=0, disconnect_on_error=False))
                except redis.TimeoutError:
                    if not in_time:
                        raise
        except BaseException:
            # A reply that came late would be taken for the next command's.
            connection.disconnect()
            raise
        finally:
            self._lender.take_back(attempt.node, connection)
            # Any time past the limit went to a long reply, or to a caller that blocked its loop. Redis was not silent.
            attempt.progressed_for = max(0, time.monotonic() - began - attempt.time_limit)
        attempt.node.answered_at = time.monotonic()
        return replies if attempt.count > 1 else raise_errors(replies)[0]


def _is_simple(attempt: Attempt) -> bool:
    """Only for a plan's own command can the time for which a loop was blocked be left out of the timeout."""
    return attempt.is_command and not attempt.first and len(attempt.packed) <= _MOST_BYTES


async def _readable(descriptor: int, seconds: float) -> bool:
    loop = asyncio.get_running_loop()
    ready: asyncio.Future[bool] = loop.create_future()
    loop.add_reader(descriptor, _set_once, ready, True)
    timer = loop.call_later(seconds, _set_once, ready, False)
    try:
        return await ready
    finally:
        timer.cancel()
        loop.remove_reader(descriptor)


def _set_once(future: asyncio.Future[bool], value: bool) -> None:
    if not future.done():
        future.set_result(value)
