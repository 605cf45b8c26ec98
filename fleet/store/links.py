"""Carries plans out over a few shared connections: blocking, or on an event loop."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from queue import Empty, SimpleQueue
from typing import Any

from fleet.store.plans import Plan, T
from fleet.store.resending import FAULTS, Attempt, attempts
from fleet.store.server import Server

CONNECTIONS = 8


class BlockingLink:
    """For any number of threads."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._lock = threading.Lock()
        self._idle: list[Any] = [None] * CONNECTIONS
        self._line: deque[SimpleQueue[Any]] = deque()

    def run(self, plan: Plan[T], timeout: float) -> T:
        steps = attempts(self._server, plan, timeout, time.monotonic())
        connection = self._borrow(timeout)
        try:
            connection = connection or self._server.blocking_connection()
            attempt = next(steps)
            while True:
                try:
                    reply = self._try(connection, attempt)
                except FAULTS as error:
                    attempt = steps.throw(error)
                else:
                    attempt = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            self._give_back(connection)

    def _try(self, connection: Any, attempt: Attempt) -> Any:
        if attempt.pause:
            time.sleep(attempt.pause)
        if abs((connection.socket_timeout or 0) - attempt.patience) > attempt.patience / 10:
            self._server.set_timeout(connection, attempt.patience)
        try:
            connection.send_packed_command(attempt.packed, check_health=False)
            return connection.read_response()
        except BaseException as error:
            # A reply that came late would be taken for the next command's.
            if not self._server.is_reply(error):
                connection.disconnect()
            raise

    # redis-py's blocking pool lets a busy thread take back the connection that it has just returned,
    # which starves the others into timeouts. Here it goes to the thread that has waited longest.

    def _borrow(self, timeout: float) -> Any:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            turn: SimpleQueue[Any] = SimpleQueue()
            self._line.append(turn)
        try:
            while True:
                with contextlib.suppress(Empty):
                    return turn.get(timeout=2 * timeout)
                # Holders give up sooner than this, so interrupts have made the connections go missing.
                if time.monotonic() > self._server.answered_at + 2 * timeout and self._leave_line(turn):
                    return None
        except BaseException:
            if not self._leave_line(turn):
                self._give_back(None if turn.empty() else turn.get())
            raise

    def _leave_line(self, turn: SimpleQueue[Any]) -> bool:
        with self._lock:
            if waiting := turn in self._line:
                self._line.remove(turn)
            return waiting

    def _give_back(self, connection: Any) -> None:
        with self._lock:
            if self._line:
                self._line.popleft().put(connection)
            else:
                self._idle.append(connection)

    def close(self) -> None:
        with self._lock:
            for connection in filter(None, self._idle):
                connection.disconnect()


class AsyncLink:
    """For the tasks of one event loop."""

    def __init__(self, server: Server, connections: int = CONNECTIONS) -> None:
        self._server = server
        self._turns = asyncio.Semaphore(connections)
        self._idle: list[Any] = []

    async def run(self, plan: Plan[T], timeout: float) -> T:
        steps = attempts(self._server, plan, timeout, time.monotonic())
        async with self._turns:
            connection = self._idle.pop() if self._idle else self._server.async_connection()
            try:
                attempt = next(steps)
                while True:
                    try:
                        reply = await self._try(connection, attempt)
                    except FAULTS as error:
                        attempt = steps.throw(error)
                    else:
                        attempt = steps.send(reply)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            finally:
                self._idle.append(connection)

    async def _try(self, connection: Any, attempt: Attempt) -> Any:
        if attempt.pause:
            await asyncio.sleep(attempt.pause)
        try:
            async with asyncio.timeout(attempt.patience):
                await connection.send_packed_command(attempt.packed, check_health=False)
                return await connection.read_response()
        except BaseException as error:
            if not self._server.is_reply(error):
                await connection.disconnect(nowait=True)
            raise

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)
