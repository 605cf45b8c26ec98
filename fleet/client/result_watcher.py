"""Reads outcomes for every caller in the process, with one subscription for each profile and batched reads."""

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
# Even with a timeout of 0, the outcome is read once, if that takes no longer than this.
_FIRST_READ_SECONDS = 0.5
# At a deadline, Redis has this long to say how the job really ended.
_LAST_READ_SECONDS = 0.08
# A larger outcome is read by itself, on another connection, so that the other waiters are not held up.
_LARGE_BYTES = 128 * 1024
_LARGE_READS = 3
# How long read marks are gathered before they are sent.
_GATHER_SECONDS = 0.02

# The stored outcome or, if there is none, whether the job exists.
Answer = bytes | bool


class _Waiter:
    """One caller that waits for one job."""

    def __init__(self) -> None:
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.was_read = False
        self.timed_out = False

    def deliver(self, answer: Answer | FleetError) -> None:
        self.was_read = True
        if self.answer.done():
            return
        if isinstance(answer, FleetError):
            # Each waiter gets a copy, since a caller adds its own traceback and `accepted` to the error.
            self.answer.set_exception(type(answer)(*answer.args))
        elif answer is not True or self.timed_out:
            self.answer.set_result(answer)

    def time_out(self) -> None:
        """Ends the wait once the job has been read at least once."""
        self.timed_out = True
        if self.was_read:
            self.deliver(True)

    def give_up(self) -> None:
        """Ends the wait now."""
        self.was_read = True
        self.time_out()


class _Watch:
    """The waiters of one profile."""

    def __init__(self) -> None:
        self.waiters: dict[str, set[_Waiter]] = {}
        # The ids to read next, as an ordered set.
        self.to_read: dict[str, None] = {}
        self.wake = asyncio.Event()
        # The reads of large outcomes, by id. Only a few run at once, to leave connections for other requests.
        self.large_reads: dict[str, asyncio.Task[None]] = {}
        self.large_read_limit = asyncio.Semaphore(_LARGE_READS)

    def on_ended(self, message: bytes | None) -> None:
        """The message lists jobs that have ended. With none, any job may have."""
        ids = self.waiters.keys() if not message else self.waiters.keys() & message.decode().split()
        self.to_read.update(dict.fromkeys(ids))
        if self.to_read:
            self.wake.set()

    def time_out(self, short_id: str, waiter: _Waiter, end_wait: Callable[[], None]) -> None:
        """The timeout is for the job to end. If its outcome is on its way, the caller waits for that."""
        waiter.timed_out = True
        if short_id not in self.large_reads:
            end_wait()

    def deliver(self, short_id: str, answer: Answer | FleetError) -> None:
        for waiter in self.waiters.get(short_id, ()):
            waiter.deliver(answer)

    def fail_all(self, error: FleetError) -> None:
        self.to_read.clear()
        for short_id in self.waiters:
            self.deliver(short_id, error)


class ResultWatcher:
    """Runs on the background loop. It also polls, because a published message can be lost."""

    def __init__(self, pool: "AsyncPool", subscriber: "Subscriber", timeout: float) -> None:
        self._pool = pool
        self._subscriber = subscriber
        self._timeout = timeout
        self._watches: dict[str, tuple[_Watch, asyncio.Task[None]]] = {}

    async def outcome(self, keys: Keys, short_id: str, timeout: float | None, expires_at: float | None) -> Answer:
        """`expires_at` is the job's deadline on this host's clock. The wait ends then, whatever Redis does."""
        if keys.profile not in self._watches:
            watch = _Watch()
            self._watches[keys.profile] = watch, asyncio.create_task(self._read_outcomes(keys, watch))
        watch, waiter = self._watches[keys.profile][0], _Waiter()
        watch.waiters.setdefault(short_id, set()).add(waiter)
        watch.on_ended(short_id.encode())
        later, timers = asyncio.get_running_loop().call_later, []
        if timeout is not None:
            timers.append(later(timeout, watch.time_out, short_id, waiter, waiter.time_out))
            timers.append(later(max(timeout, _FIRST_READ_SECONDS), watch.time_out, short_id, waiter, waiter.give_up))
        if expires_at is not None:
            left = expires_at - time.monotonic()
            # A caller that comes back after the deadline may well have an outcome waiting.
            last_read = left + _LAST_READ_SECONDS if left > -_LAST_READ_SECONDS else self._timeout * 2
            timers += [later(left, watch.on_ended, short_id.encode()), later(last_read, waiter.give_up)]
        try:
            return await waiter.answer
        finally:
            for timer in timers:
                timer.cancel()
            watch.waiters[short_id].remove(waiter)
            if not watch.waiters[short_id]:
                del watch.waiters[short_id]

    async def _read_outcomes(self, keys: Keys, watch: _Watch) -> None:
        """Runs until a whole poll interval has passed with nobody waiting."""
        loop = asyncio.get_running_loop()
        self._subscriber.subscribe(keys.ended, watch.on_ended)
        try:
            had_waiters, poll_at = False, loop.time() + POLL_SECONDS
            while True:
                if loop.time() >= poll_at:
                    if not had_waiters and not watch.waiters:
                        return
                    had_waiters, poll_at = False, loop.time() + POLL_SECONDS
                    watch.on_ended(None)
                if watch.to_read:
                    had_waiters = True
                    await self._collect(keys, watch)
                    continue
                watch.wake.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(poll_at):
                        await watch.wake.wait()
        finally:
            del self._watches[keys.profile]
            for read in watch.large_reads.values():
                read.cancel()
            self._subscriber.unsubscribe(keys.ended, watch.on_ended)
            watch.fail_all(Unavailable(_CLOSED))

    async def _collect(self, keys: Keys, watch: _Watch) -> None:
        ids = list(islice(watch.to_read, jobs.MAX_COLLECT))
        for short_id in ids:
            del watch.to_read[short_id]
        if not (ids := [short_id for short_id in ids if short_id not in watch.large_reads]):
            return
        try:
            answers = await self._pool.run(jobs.collect_up_to(keys, ids, _LARGE_BYTES), self._timeout)
        except FleetError as error:
            watch.fail_all(error)
            return
        watch.to_read.update(dict.fromkeys(ids[len(answers) :]))
        for short_id, answer in zip(ids, answers, strict=False):
            if answer is None:
                watch.large_reads[short_id] = asyncio.create_task(self._collect_large(keys, watch, short_id))
            else:
                watch.deliver(short_id, answer)

    async def _collect_large(self, keys: Keys, watch: _Watch, short_id: str) -> None:
        try:
            async with watch.large_read_limit:
                if short_id in watch.waiters:
                    [answer] = await self._pool.run(jobs.collect(keys, [short_id]), self._timeout)
                    watch.deliver(short_id, answer)
        except FleetError as error:
            watch.deliver(short_id, error)
        finally:
            del watch.large_reads[short_id]

    async def close(self) -> None:
        if tasks := [task for _, task in self._watches.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        # A task that is cancelled before its first step never reaches its `finally`.
        for name, (watch, task) in list(self._watches.items()):
            if task.done():
                del self._watches[name]
                watch.fail_all(Unavailable(_CLOSED))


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
