"""Runs plans over a few shared connections to each node, either blocking or on an event loop."""

import asyncio
import contextlib
import threading
import time
from collections import defaultdict, deque
from collections.abc import Coroutine
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

from redis import ResponseError

from fleet.transport import transfers
from fleet.transport.loop_connections import Connection, new_connection
from fleet.transport.nodes import ERRORS, Attempt, Node, Steps, raise_errors
from fleet.transport.plans import Plan, T
from fleet.transport.resending import attempts
from fleet.transport.server import Server, is_reply
from fleet.util.host import start_thread

CONNECTIONS = 8
_READ_BYTES = 256 * 1024


def _time_left(attempt: Attempt, waiting_since: float) -> float:
    """What is left of the time limit of an attempt that had to wait for its connection."""
    attempt.sent_at = time.monotonic()
    left = max(waiting_since, attempt.node.answered_at) + attempt.time_limit - attempt.sent_at
    if left <= 0:
        raise TimeoutError
    return left


def read_or_error(connection: Any, **options: Any) -> Any:
    """The next reply on a blocking connection. An error that leaves the connection good counts as one."""
    try:
        return connection.read_response(**options)
    except ResponseError as error:
        if not is_reply(error):
            raise
        return error


class _Connections:
    """The blocking connections to one node. None stands for one that has not been made.

    redis-py's blocking pool lets a busy thread take back the connection that it has just returned,
    which starves the others into timeouts. Here it goes to the thread that has waited longest.
    """

    def __init__(self) -> None:
        # The garbage collector can end a borrower, and so give a connection back, while its thread has the lock.
        self.lock = threading.RLock()
        self.is_opening = False
        self.idle: list[Any] = [None] * CONNECTIONS
        self._waiting: deque[SimpleQueue[Any]] = deque()

    def borrow(self, node: Node, time_limit: float) -> tuple[Any, float]:
        """A connection, and when the wait for it began if there was one."""
        with self.lock:
            if self.idle:
                return self.idle.pop(), 0
            turn: SimpleQueue[Any] = SimpleQueue()
            self._waiting.append(turn)
        waiting_since = time.monotonic()
        try:
            while True:
                with contextlib.suppress(Empty):
                    return turn.get(timeout=4 * time_limit), waiting_since
                # Whoever has a connection gives up sooner than this, so an interrupt has lost it. Make a new one.
                if time.monotonic() > node.answered_at + 4 * time_limit and self._leave(turn):
                    return None, 0
        except BaseException:
            if not self._leave(turn):
                self.give_back(None if turn.empty() else turn.get())
            raise

    def _leave(self, turn: SimpleQueue[Any]) -> bool:
        with self.lock:
            if waiting := turn in self._waiting:
                self._waiting.remove(turn)
            return waiting

    def give_back(self, connection: Any) -> None:
        with self.lock:
            if self._waiting:
                self._waiting.popleft().put(connection)
            elif len(self.idle) < CONNECTIONS:
                self.idle.append(connection)


class BlockingPool:
    """For any number of threads."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connections: dict[Node, _Connections] = {}

    def run(self, plan: Plan[T], timeout: float) -> T:
        steps = attempts(self._server, plan, timeout)
        try:
            step = next(steps)
            while True:
                try:
                    reply = self._try(step) if isinstance(step, Attempt) else time.sleep(step)  # type: ignore[func-returns-value]
                except ERRORS as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _try(self, attempt: Attempt) -> Any:
        node = attempt.node
        pool = self._connections.get(node) or self._connections.setdefault(node, _Connections())
        connection, waiting_since = pool.borrow(node, attempt.time_limit)
        try:
            connection = connection or node.blocking_connection()
            time_limit = _time_left(attempt, waiting_since) if waiting_since else attempt.time_limit
            self._set_time_limit(connection, time_limit)
            try:
                if transfers.is_large(attempt):
                    self._send_large(connection, attempt)
                else:
                    connection.send_packed_command((attempt.packed,), check_health=False)
                if attempt.count == 1:
                    reply = connection.read_response()
                else:
                    reply = [read_or_error(connection) for _ in range(attempt.count)]
            except BaseException as error:
                # A reply that came late would be taken for the next command's.
                if not is_reply(error):
                    connection.disconnect()
                raise
            node.answered_at = time.monotonic()
            return reply
        finally:
            pool.give_back(connection)

    def _send_large(self, connection: Any, attempt: Attempt) -> None:
        if self._server.address.in_memory:
            connection.send_packed_command((attempt.whole(),), check_health=False)
        else:
            connection.connect_check_health(check_health=False)
            transfers.send(attempt, connection._sock)

    def _set_time_limit(self, connection: Any, time_limit: float) -> None:
        if abs((connection.socket_timeout or 0) - time_limit) > time_limit / 10:
            connection.socket_timeout = connection.socket_connect_timeout = time_limit
            if not self._server.address.in_memory:
                connection.update_current_socket_timeout(time_limit)

    def lend(self, attempt: Attempt) -> Any:
        """A connection that is open and can be spared, or None. It never waits, and may open one for a later call."""
        node = attempt.node
        pool = self._connections.get(node) or self._connections.setdefault(node, _Connections())
        with pool.lock:
            # Half of them stay, since a borrower can keep its connection for any length of time.
            if len(pool.idle) <= CONNECTIONS // 2 or self._server.address.in_memory:
                return None
            if (connection := pool.idle[-1]) and connection._sock:
                return pool.idle.pop()
            if pool.is_opening:
                return None
            pool.is_opening, connection = True, pool.idle.pop()

        def end_opening(opened: Any) -> None:
            pool.give_back(opened)
            pool.is_opening = False

        def open_one() -> None:
            opened = connection
            try:
                opened = opened or node.blocking_connection()
                self._set_time_limit(opened, attempt.time_limit)
                # The request goes another way meanwhile, and meets any error there.
                with contextlib.suppress(*ERRORS):
                    opened.connect()
            finally:
                end_opening(opened)

        if not start_thread(open_one, "fleet-connect"):
            end_opening(connection)
        return None

    def take_back(self, node: Node, connection: Any) -> None:
        self._connections[node].give_back(connection)

    def close(self) -> None:
        for pool in list(self._connections.values()):
            with pool.lock:
                for connection in filter(None, pool.idle):
                    connection.disconnect()


class AsyncPool:
    """For the tasks of one event loop."""

    def __init__(self, server: Server, connections: int = CONNECTIONS) -> None:
        self._server = server
        self._turns: dict[Node, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(connections))
        self._idle: dict[Node, list[Connection]] = defaultdict(list)

    @cached_property
    def _buffer(self) -> memoryview:
        return memoryview(bytearray(_READ_BYTES))

    def run(self, plan: Plan[T], timeout: float) -> Coroutine[Any, Any, T]:
        return self.resume(attempts(self._server, plan, timeout), None)

    async def resume(self, steps: Steps[T], step: Attempt | float | None) -> T:
        """`step` is what `steps` has yielded last, or None if it has not started."""
        try:
            step = next(steps) if step is None else step
            while True:
                try:
                    reply = await (self._try(step) if isinstance(step, Attempt) else asyncio.sleep(step))
                except ERRORS as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(reply)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def _try(self, attempt: Attempt) -> Any:
        node = attempt.node
        turns, idle = self._turns[node], self._idle[node]
        waiting_since = time.monotonic() if turns.locked() else 0
        async with turns:
            time_limit = _time_left(attempt, waiting_since) if waiting_since else attempt.time_limit
            connection = idle.pop() if idle else new_connection(self._server, node, self._buffer)
            try:
                replies = await connection.request(attempt, time_limit)
            except BaseException as error:
                await connection.close()
                # What has ended one idle connection has often ended them all, and a resend has time for only a few.
                if isinstance(error, ERRORS):
                    await _close_all(idle)
                raise
            idle.append(connection)
        node.answered_at = time.monotonic()
        return replies if attempt.count > 1 else raise_errors(replies)[0]

    async def close(self) -> None:
        for idle in list(self._idle.values()):
            await _close_all(idle)


async def _close_all(idle: list[Connection]) -> None:
    while idle:
        await idle.pop().close()
