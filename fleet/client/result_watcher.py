"""Waits for outcomes on behalf of every caller in the process, with one subscription and batched reads."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from fleet.client.wait_modes import before_exit
from fleet.errors import FleetError, Unavailable
from fleet.store import jobs
from fleet.store.keys import Keys

if TYPE_CHECKING:
    from fleet.transport.connection_pools import AsyncPool, BlockingPool
    from fleet.transport.subscriber import Subscriber

POLL_SECONDS = 1.0
_CLOSED = "the app was closed during the wait"
# Even a timeout of 0 gets one look at Redis, if that takes no longer than this.
_FIRST_LOOK_SECONDS = 0.5
# At a deadline, Redis has this long to say how the job really ended.
_LAST_LOOK_SECONDS = 0.08
# A larger outcome is read by itself, on another connection, so that the other waiters are not held up.
_LARGE_BYTES = 128 * 1024
_LARGE_READS = 3
# How long read marks are gathered before they are sent.
_GATHER_SECONDS = 0.02

# The stored outcome; or else whether the job exists.
Answer = bytes | bool


class _Waiter:
    def __init__(self) -> None:
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.looked = False
        self.out_of_time = False

    def tell(self, answer: Answer | FleetError) -> None:
        self.looked = True
        if self.answer.done():
            return
        if isinstance(answer, FleetError):
            self.answer.set_exception(type(answer)(*answer.args))
        elif answer is not True or self.out_of_time:
            self.answer.set_result(answer)

    def time_out(self) -> None:
        self.out_of_time = True
        if self.looked:
            self.tell(True)

    def give_up(self) -> None:
        self.looked = True
        self.time_out()


class _Watch:
    """The waiters of one profile."""

    def __init__(self) -> None:
        self.waiters: dict[str, set[_Waiter]] = {}
        # Ids to read, in the order in which they came up.
        self.stale: dict[str, None] = {}
        self.stirred = asyncio.Event()
        # The reads of large outcomes, by id. They take turns, to leave connections for other requests.
        self.large: dict[str, asyncio.Task[None]] = {}
        self.large_turns = asyncio.Semaphore(_LARGE_READS)

    def on_ended(self, message: bytes | None) -> None:
        ids = self.waiters.keys() if not message else self.waiters.keys() & message.decode().split()
        self.stale.update(dict.fromkeys(ids))
        if self.stale:
            self.stirred.set()

    def time_out(self, short_id: str, waiter: _Waiter, end_wait: Callable[[], None]) -> None:
        """The timeout is for the job to end. If its outcome is on its way, the caller waits for that."""
        waiter.out_of_time = True
        if short_id not in self.large:
            end_wait()

    def tell(self, short_id: str, answer: Answer | FleetError) -> None:
        for waiter in self.waiters.get(short_id, ()):
            waiter.tell(answer)

    def tell_all(self, error: FleetError) -> None:
        self.stale.clear()
        for short_id in self.waiters:
            self.tell(short_id, error)


class ResultWatcher:
    def __init__(self, link: "AsyncPool", listener: "Subscriber", timeout: float) -> None:
        self._link = link
        self._listener = listener
        self._timeout = timeout
        self._watches: dict[str, tuple[_Watch, asyncio.Task[None]]] = {}

    async def outcome(self, keys: Keys, short_id: str, timeout: float | None, expires_at: float | None) -> Answer:
        """`expires_at` is the job's deadline on this host's clock. The wait ends then, whatever Redis does."""
        if keys.profile not in self._watches:
            watch = _Watch()
            self._watches[keys.profile] = watch, asyncio.create_task(self._serve(keys, watch))
        watch, waiter = self._watches[keys.profile][0], _Waiter()
        watch.waiters.setdefault(short_id, set()).add(waiter)
        watch.on_ended(short_id.encode())
        later, timers = asyncio.get_running_loop().call_later, []
        if timeout is not None:
            timers.append(later(timeout, watch.time_out, short_id, waiter, waiter.time_out))
            timers.append(later(max(timeout, _FIRST_LOOK_SECONDS), watch.time_out, short_id, waiter, waiter.give_up))
        if expires_at is not None:
            left = expires_at - time.monotonic()
            # A caller that comes back after the deadline may well have an outcome waiting.
            last_look = left + _LAST_LOOK_SECONDS if left > -_LAST_LOOK_SECONDS else self._timeout * 2
            timers += [later(left, watch.on_ended, short_id.encode()), later(last_look, waiter.give_up)]
        try:
            return await waiter.answer
        finally:
            for timer in timers:
                timer.cancel()
            watch.waiters[short_id].remove(waiter)
            if not watch.waiters[short_id]:
                del watch.waiters[short_id]

    async def _serve(self, keys: Keys, watch: _Watch) -> None:
        """Runs until a whole poll interval has passed with nobody waiting."""
        loop = asyncio.get_running_loop()
        self._listener.subscribe(keys.ended, watch.on_ended)
        try:
            used, poll_at = False, loop.time() + POLL_SECONDS
            while True:
                if loop.time() >= poll_at:
                    if not used and not watch.waiters:
                        return
                    used, poll_at = False, loop.time() + POLL_SECONDS
                    watch.on_ended(None)
                if watch.stale:
                    used = True
                    await self._collect(keys, watch)
                    continue
                watch.stirred.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(poll_at):
                        await watch.stirred.wait()
        finally:
            del self._watches[keys.profile]
            for read in watch.large.values():
                read.cancel()
            self._listener.unsubscribe(keys.ended, watch.on_ended)
            watch.tell_all(Unavailable(_CLOSED))

    async def _collect(self, keys: Keys, watch: _Watch) -> None:
        ids = list(islice(watch.stale, jobs.MAX_COLLECT))
        for short_id in ids:
            del watch.stale[short_id]
        if not (ids := [short_id for short_id in ids if short_id not in watch.large]):
            return
        try:
            answers = await self._link.run(jobs.collect_up_to(keys, ids, _LARGE_BYTES), self._timeout)
        except FleetError as error:
            watch.tell_all(error)
            return
        watch.stale.update(dict.fromkeys(ids[len(answers) :]))
        for short_id, answer in zip(ids, answers, strict=False):
            if answer is None:
                watch.large[short_id] = asyncio.create_task(self._collect_large(keys, watch, short_id))
            else:
                watch.tell(short_id, answer)

    async def _collect_large(self, keys: Keys, watch: _Watch, short_id: str) -> None:
        try:
            async with watch.large_turns:
                if short_id in watch.waiters:
                    [answer] = await self._link.run(jobs.collect(keys, [short_id]), self._timeout)
                    watch.tell(short_id, answer)
        except FleetError as error:
            watch.tell(short_id, error)
        finally:
            del watch.large[short_id]

    async def close(self) -> None:
        if tasks := [task for _, task in self._watches.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        # A task that is cancelled before its first step never reaches its `finally`.
        for name, (watch, task) in list(self._watches.items()):
            if task.done():
                del self._watches[name]
                watch.tell_all(Unavailable(_CLOSED))


class ReadMarks:
    """Tells Redis, in batches, which large values have been read, so that it may drop them when memory is short."""

    def __init__(self, pool: "BlockingPool", timeout: float) -> None:
        self._pool = pool
        self._timeout = timeout
        self._lock = threading.Lock()
        self._unsent: dict[str, list[str]] = {}

    def add(self, keys: Keys, short_id: str, value: bytes) -> None:
        if len(value) < jobs.LEAST_DROPPED:
            return
        # A daemon thread that reads on and on must not keep the process from exiting.
        if threading.current_thread().daemon and not threading.main_thread().is_alive():
            return
        with self._lock:
            batch = self._unsent.setdefault(keys.profile, [])
            batch.append(short_id)
            is_first = len(batch) == 1
        if is_first and not before_exit(partial(self._send, keys)):
            self._take(keys)

    def _take(self, keys: Keys) -> list[str]:
        with self._lock:
            return self._unsent.pop(keys.profile)

    def _send(self, keys: Keys) -> None:
        time.sleep(_GATHER_SECONDS)
        # If a mark is lost, the value is only kept for its full time.
        with contextlib.suppress(FleetError):
            self._pool.run(jobs.mark_read(keys, self._take(keys)), self._timeout)
