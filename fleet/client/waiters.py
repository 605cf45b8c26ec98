"""The callers that wait for outcomes, and which of their jobs to read next. result_watcher.py does the reading."""

import asyncio
import math
import time
from collections.abc import Iterable
from itertools import chain, islice
from typing import Protocol

from fleet.client.read_ahead import ReadAhead
from fleet.client.wait_modes import WaitMode, Wakeup, wake_all
from fleet.errors import FleetError
from fleet.store import flows, jobs
from fleet.store.keys import Keys
from fleet.util.alarm import Alarm

_LARGE_READS = 3

# The stored outcome or, if there is none, whether the job exists.
Answer = jobs.Ended | bool


class Waiter(Protocol):
    """What the background loop knows of a caller, which may wait for one job or for many."""

    began: float
    has_left: bool
    # Whether a large outcome is being read for it.
    is_large: bool

    @property
    def ahead(self) -> ReadAhead | None: ...

    def take(self, short_id: str, answer: Answer | FleetError | None) -> bool:
        """Returns whether that ends its wait for this job. None says that there is a large outcome, still unread."""

    def wakeups(self) -> Iterable[Wakeup]: ...


class JobWaiter:
    """One caller that waits for one job. Each side writes its own fields before it reads the other's."""

    # The caller writes these.
    wants_read = True
    timed_out = False
    has_left = False
    wakeup: Wakeup | None = None
    # The background loop writes these.
    answer: Answer | FleetError | None = None
    has_joined = False
    was_read = False
    is_large = False

    def __init__(self, waits: WaitMode, keys: Keys, short_id: str, ahead: ReadAhead | None) -> None:
        self.waits = waits
        self.keys = keys
        self.short_id = short_id
        self.ahead = ahead
        self.began = time.monotonic()

    async def wait(self, until: float) -> bool:
        """Returns whether there is an answer by this monotonic time."""
        wakeup = self.wakeup = self.waits.new_wakeup()
        if self.answer is None:
            await self.waits.sleep_until_woken(wakeup, None if until == math.inf else until - time.monotonic())
        return self.answer is not None

    def take(self, short_id: str, answer: Answer | FleetError | None) -> bool:
        self.is_large = answer is None
        if answer is None:
            return False
        self.was_read = True
        if answer is True and not self.timed_out:
            return False
        self.answer = answer
        return True

    def wakeups(self) -> Iterable[Wakeup]:
        return (self.wakeup,) if self.wakeup else ()


class ProfileWaiters:
    """The waiters of one profile."""

    def __init__(self) -> None:
        self.waiters: dict[str, list[Waiter]] = {}
        # Whether one has come since the last poll.
        self.had_waiters = False
        # The ids to read next, as an ordered set.
        self.to_read: dict[str, None] = {}
        # Ids that come in bulk, as from `gather` or a poll. They give way to the others.
        self.to_read_later: dict[str, None] = {}
        # Jobs that this process has submitted, and whose end no message can have told of yet. Callers add to it.
        self.new_jobs: set[str] = set()
        # Unfinished jobs whose callers have stopped waiting since the last poll, and may well ask again.
        self.timed_out: list[str] = []
        self.alarm = Alarm()
        # The reads of large outcomes, by id. Only a few run at once, to leave connections for other requests.
        self.large_reads: dict[str, asyncio.Task[None]] = {}
        self.large_read_limit = asyncio.Semaphore(_LARGE_READS)

    def read_soon(self, ids: Iterable[str]) -> None:
        self.to_read.update(dict.fromkeys(ids))
        if self.to_read:
            self.alarm.wake()

    def read_later(self, ids: Iterable[str]) -> None:
        self.to_read_later.update(dict.fromkeys(ids))
        if self.to_read_later:
            self.alarm.wake()

    def next_ids(self) -> list[str]:
        """Takes the ids for one read. A tenth of it is kept for those in bulk, which must not wait for ever."""
        soon = islice(self.to_read, jobs.MAX_COLLECT - min(len(self.to_read_later), jobs.MAX_COLLECT // 10))
        ids = list(dict.fromkeys(islice(chain(soon, self.to_read_later), jobs.MAX_COLLECT)))
        for short_id in ids:
            self.to_read.pop(short_id, None)
            self.to_read_later.pop(short_id, None)
        return [each for each in ids if each in self.waiters and each not in self.large_reads]

    def deliver(self, answers: Iterable[tuple[str, Answer | FleetError | None]], sent: float = math.inf) -> None:
        """A caller that began after the read was `sent` may mean a later job with the same id, so it is read again."""
        waiters, answered = self.waiters, dict[Waiter, None]()
        for short_id, answer in answers:
            for waiter in waiters.pop(short_id, ()):
                if waiter.began > sent:
                    waiter.is_large = waiter.is_large or answer is None
                    self.read_soon([short_id])
                elif waiter.take(short_id, answer):
                    answered[waiter] = None
                    if answer is True and len(self.timed_out) < flows.MOST_AWAITED:
                        self.timed_out.append(short_id)
                    continue
                waiters.setdefault(short_id, []).append(waiter)
        wake_all(wakeup for waiter in answered for wakeup in waiter.wakeups())

    def fail_all(self, error: FleetError) -> None:
        self.to_read.clear()
        self.to_read_later.clear()
        self.deliver([(short_id, error) for short_id in self.waiters])

    def awaited(self) -> list[str]:
        """The first of the jobs that callers wait for, or have waited for in vain since the last poll."""
        return list(dict.fromkeys(islice(chain(self.waiters, self.timed_out), flows.MOST_AWAITED)))

    def forget_those_who_left(self) -> None:
        staying = ((short_id, [each for each in its if not each.has_left]) for short_id, its in self.waiters.items())
        self.waiters = {short_id: its for short_id, its in staying if its}
        self.timed_out.clear()
