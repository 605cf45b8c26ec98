"""Brings one caller the outcomes of many jobs, as the jobs end."""

import math
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Generic, TypeVar

from fleet.client import outages
from fleet.client.backend import Backend
from fleet.client.wait_modes import WaitMode, Wakeup, in_background, start_in_background, wake_all
from fleet.client.waiters import Answer
from fleet.errors import FleetError, Unavailable
from fleet.store import search

# What the caller knows a job by.
T = TypeVar("T")

# How many of a profile's latest outcomes a look at Redis goes through.
_LATEST = 20


class Inbox(Generic[T]):
    """The background loop fills it, and the caller empties it."""

    def __init__(self, most_bytes: float = math.inf) -> None:
        """With `most_bytes`, it holds values only up to that size in all, and no large one."""
        # An answer is an outcome, False if there is no such job, None for an outcome that is not held, or else the
        # error that kept it from being read.
        self.answers: deque[tuple[T, Answer | FleetError | None]] = deque()
        self.waiters: list[ManyWaiter[T]] = []
        self.most_bytes = most_bytes
        # The loop adds to the first, and the caller to the second.
        self.bytes_in = self.bytes_out = 0
        # It runs on the loop before each look at Redis.
        self.before_look: Callable[[], Awaitable[None]] | None = None
        # Something other than an answer needs the caller's attention. The caller clears it.
        self.is_notified = False
        self._wakeups: deque[Wakeup] = deque()

    def check_process(self) -> None:
        if any(waiter.pid != os.getpid() for waiter in self.waiters):
            raise FleetError("this iterator was begun before the process was forked, so only the parent can use it")

    def has_news(self) -> bool:
        return self.is_notified or bool(self.answers)

    def notify(self) -> None:
        self.is_notified = True
        wake_all(self.wakeups())

    def wakeups(self) -> Iterator[Wakeup]:
        try:
            while True:
                yield self._wakeups.pop()
        except IndexError:
            return

    async def look(self, waits: WaitMode, seconds: float | None) -> bool:
        """Waits for news, and returns whether there is any. With 0 seconds it asks Redis."""
        if seconds == 0 and not self.has_news():
            await in_background(waits, self._read_latest())
            return self.has_news()
        until = math.inf if seconds is None else time.monotonic() + seconds
        while True:
            self._wakeups.clear()
            self._wakeups.append(wakeup := waits.new_wakeup())
            if self.has_news() or time.monotonic() >= until:
                return self.has_news()
            await waits.sleep_until_woken(wakeup, None if seconds is None else until - time.monotonic())

    async def read_now(self, waits: WaitMode, short_ids: Sequence[str], seconds: float | None) -> None:
        """Asks Redis about these jobs, and gives up once it has brought no answer for so long."""
        reading = start_in_background(self._read(short_ids))
        try:
            await outages.wait_unless_stalled(waits, reading, seconds, self.answers.__len__)
        finally:
            reading.cancel()

    def leave(self) -> None:
        for waiter in self.waiters:
            waiter.has_left = True

    async def _read_latest(self) -> None:
        if self.before_look:
            await self.before_look()
        for waiter in self.waiters:
            await waiter.read_latest()

    async def _read(self, short_ids: Sequence[str]) -> None:
        for waiter in self.waiters:
            await waiter.results.read_now(waiter.keys, [each for each in short_ids if each in waiter.pending])


class ManyWaiter(Generic[T]):
    """Waits for an inbox's jobs of one profile. Only the background loop may call its methods."""

    ahead = None
    is_large = False

    def __init__(self, inbox: Inbox[T], backend: Backend, profile: str, outage_seconds: float = 0) -> None:
        """It goes on waiting through an outage of up to `outage_seconds`."""
        self.backend = backend
        self.keys = backend.keys(profile)
        self.results = backend.connections.results
        self.began = time.monotonic()
        self.pid = os.getpid()
        self.has_left = self.app_was_closed = False
        self.pending: dict[str, T] = {}
        self.wakeups = inbox.wakeups
        self._inbox = inbox
        self._latest: Sequence[str] | None = None
        self._outage_seconds = outage_seconds
        self._gives_up_at: float | None = None
        inbox.waiters.append(self)

    def join(self, new: dict[str, T]) -> None:
        self.pending.update(new)
        self.results.join(self.keys, self, new)

    def take(self, short_id: str, answer: Answer | FleetError | None) -> bool:
        inbox = self._inbox
        if isinstance(answer, FleetError):
            if isinstance(answer, Unavailable) and self._waits_on():
                return False
            # Each job gets a copy, since a caller adds its own traceback and `accepted` to the error.
            inbox.answers.append((self.pending.pop(short_id), type(answer)(*answer.args)))
            return True
        self._gives_up_at = None
        if answer is True or (answer is None and inbox.most_bytes == math.inf):
            return False
        if type(answer) is tuple and inbox.most_bytes < math.inf:
            if inbox.bytes_in - inbox.bytes_out < inbox.most_bytes:
                inbox.bytes_in += len(answer[1])
            else:
                answer = None
        inbox.answers.append((self.pending.pop(short_id), answer))
        return True

    def _waits_on(self) -> bool:
        self._gives_up_at = self._gives_up_at or time.monotonic() + self._outage_seconds
        self.app_was_closed = not self.results.is_watching(self.keys)
        return time.monotonic() < self._gives_up_at and not self.app_was_closed

    async def read_latest(self) -> None:
        """A caller that runs jobs itself looks after each, so this must not read them all every time."""
        if not self.pending:
            return
        latest, has_more = await self.backend.connections.on_loop.run(
            search.latest_ended(self.keys, _LATEST), self.backend.timeout
        )
        before, self._latest = self._latest, latest
        ids = dict.fromkeys(each for each in reversed(latest) if each in self.pending)
        if before is None or (has_more and set(before).isdisjoint(latest)):
            ids = dict.fromkeys(each for each in self.pending if each not in ids) | ids
        await self.results.read_now(self.keys, list(ids))
