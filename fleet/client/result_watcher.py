"""Reads outcomes for every caller in the process, with one subscription for each profile and batched reads.

The reading is done on the background loop. A caller hands its waiter over through a queue, and keeps its own time.
"""

import asyncio
import contextlib
import contextvars
import math
import time
from collections import deque
from collections.abc import Collection, Iterable
from functools import partial
from itertools import filterfalse, islice
from typing import TYPE_CHECKING

from fleet.client.read_ahead import ReadAhead
from fleet.client.wait_modes import WaitMode, background_loop
from fleet.client.waiters import Answer, JobWaiter, ProfileWaiters, Waiter
from fleet.errors import FleetError, Unavailable
from fleet.store import flows, jobs
from fleet.store.keys import Keys

if TYPE_CHECKING:
    from fleet.transport.connection_pools import AsyncPool
    from fleet.transport.subscriber import Subscriber

POLL_SECONDS = 1.0
# A poll reads this many jobs at most, those that were read longest ago.
_MOST_POLLED = 5000
_CLOSED = "the app was closed during the wait"
# Even with a timeout of 0, the outcome is read once, if that takes no longer than this.
FIRST_READ_SECONDS = 0.5
# At a deadline, Redis has this long to say how the job really ended.
LAST_READ_SECONDS = 0.08
# A job that was just submitted is not read for this long, unless a message says that it has ended.
_NEW_JOB_SECONDS = 0.02
# A larger outcome is read by itself, on another connection, so that the other waiters are not held up.
_LARGE_BYTES = 128 * 1024
# A flow whose steps were moved ahead is looked at again this soon, since it may have gone on to others.
_NEXT_STEPS_SECONDS = 0.05
# Following flows that are nested deeply takes many requests, so a pause this many times as long comes after them.
_STEPS_PAUSE = 10
_LONGEST_PAUSE_SECONDS = 10.0


class ResultWatcher:
    """It also polls, because a published message can be lost."""

    def __init__(self, pool: "AsyncPool", subscriber: "Subscriber", timeout: float) -> None:
        self._pool = pool
        self._subscriber = subscriber
        self._timeout = timeout
        self._watches: dict[str, tuple[ProfileWaiters, asyncio.Task[None]]] = {}
        self._arrivals: deque[JobWaiter] = deque()
        self._is_called = False

    # In the caller

    def note_submit(self, keys: Keys, short_id: str) -> None:
        """Call it before a job with a random id is sent. A wait for it then needs no first read."""
        if watching := self._watches.get(keys.profile):
            watching[0].new_jobs.add(short_id)

    async def outcome(
        self,
        waits: WaitMode,
        keys: Keys,
        short_id: str,
        timeout: float | None,
        expires_at: float | None,
        ahead: ReadAhead | None,
    ) -> Answer:
        """`expires_at` is the job's deadline on this host's clock. The wait ends then, whatever Redis does."""
        waiter = JobWaiter(waits, keys, short_id, ahead)
        began = waiter.began
        ends_at, gives_up_at = math.inf if timeout is None else began + timeout, math.inf
        try:
            if not self._join_if_new(waiter) or not await waiter.wait(
                min(began + _NEW_JOB_SECONDS, ends_at, expires_at or math.inf)
            ):
                self._ask_for(waiter)
            if expires_at is not None:
                # A caller that comes back after the deadline may well have an outcome waiting.
                gives_up_at = began + self._timeout * 2
                if expires_at > began - LAST_READ_SECONDS:
                    if expires_at <= ends_at and not await waiter.wait(expires_at):
                        self._ask_for(waiter)
                    gives_up_at = max(expires_at, time.monotonic()) + LAST_READ_SECONDS
            if waiter.answer is None and not await waiter.wait(min(ends_at, gives_up_at)):
                waiter.timed_out = True
                if not waiter.was_read:
                    await waiter.wait(min(began + FIRST_READ_SECONDS, gives_up_at))
                # The timeout is for the job to end. If its outcome is on its way, the caller waits for that.
                if waiter.is_large:
                    await waiter.wait(gives_up_at)
        finally:
            waiter.has_left = True
        if isinstance(answer := waiter.answer, FleetError):
            # Each waiter gets a copy, since a caller adds its own traceback and `accepted` to the error.
            raise type(answer)(*answer.args)
        return True if answer is None else answer

    def _join_if_new(self, waiter: JobWaiter) -> bool:
        """Returns whether the waiter is sure to be there when the message of its job's end is looked at."""
        if not (watching := self._watches.get(waiter.keys.profile)) or waiter.short_id not in watching[0].new_jobs:
            return False
        waiter.wants_read = False
        self._arrivals.append(waiter)
        return waiter.short_id in watching[0].new_jobs

    def _ask_for(self, waiter: JobWaiter) -> None:
        waiter.wants_read = True
        self._arrivals.append(waiter)
        if not self._is_called:
            self._is_called = True
            try:
                background_loop().call_soon_threadsafe(self._take_arrivals, context=contextvars.Context())
            except BaseException:
                self._is_called = False
                raise

    # On the background loop

    def note_submits(self, keys: Keys, short_ids: Iterable[str]) -> None:
        """As `note_submit`, for jobs that `join` is to be called with."""
        self._watch(keys).new_jobs.update(short_ids)

    def join(self, keys: Keys, waiter: Waiter, short_ids: Collection[str]) -> None:
        watch = self._watch(keys)
        watch.had_waiters = True
        for short_id in short_ids:
            watch.waiters.setdefault(short_id, []).append(waiter)
        watch.read_later(filterfalse(watch.new_jobs.__contains__, short_ids))

    async def read_now(self, keys: Keys, short_ids: list[str]) -> None:
        """Returns once the waiters for these jobs have their answers."""
        done = 0
        while done < len(short_ids):
            ids, sent = short_ids[done : done + jobs.MAX_COLLECT], time.monotonic()
            try:
                answers, _ = await self._pool.run(jobs.collect_up_to(keys, ids, 0), self._timeout)
            except FleetError as error:
                self._watch(keys).fail_all(error)
                return
            self._watch(keys).deliver(zip(ids, answers, strict=False), sent)
            done += len(answers)

    def is_watching(self, keys: Keys) -> bool:
        """False while the waiters are told that the app was closed."""
        return keys.profile in self._watches

    def _watch(self, keys: Keys) -> ProfileWaiters:
        if keys.profile not in self._watches:
            watch = ProfileWaiters()
            self._watches[keys.profile] = watch, asyncio.create_task(self._read_outcomes(keys, watch))
        return self._watches[keys.profile][0]

    def _take_arrivals(self) -> None:
        self._is_called = False
        while self._arrivals:
            waiter = self._arrivals.popleft()
            if waiter.has_left or waiter.answer is not None:
                continue
            keys, short_id = waiter.keys, waiter.short_id
            watch = self._watch(keys)
            if not waiter.has_joined:
                waiter.has_joined = watch.had_waiters = True
                watch.waiters.setdefault(short_id, []).append(waiter)
            if short_id in watch.large_reads:
                waiter.is_large = True
            elif waiter.wants_read:
                watch.to_read[short_id] = None
                watch.alarm.wake()

    def _on_ended(self, watch: ProfileWaiters, message: bytes | None) -> None:
        """The message lists jobs that have ended, or has one with its outcome. With none, any job may have."""
        ids, ended = jobs.read_ended_message(message or b"")
        # All databases of a server share their channels. Only an id that was drawn here is sure to mean this job.
        is_ours = ended and ids[0] in watch.new_jobs
        watch.new_jobs.difference_update(ids) if ids else watch.new_jobs.clear()
        self._take_arrivals()
        if ended and is_ours and self._subscriber.messages_last:
            watch.deliver([(ids[0], ended)])
        elif ids:
            watch.read_soon(filter(watch.waiters.__contains__, ids))
        else:
            watch.read_later(watch.waiters)

    async def _read_outcomes(self, keys: Keys, watch: ProfileWaiters) -> None:
        """Runs until a whole poll interval has passed with nobody waiting."""
        on_ended = partial(self._on_ended, watch)
        self._subscriber.subscribe(keys.endings, on_ended)
        following: asyncio.Task[None] | None = None
        try:
            poll_at = time.monotonic() + POLL_SECONDS
            while True:
                if time.monotonic() >= poll_at:
                    is_following = following and not following.done()
                    if not is_following and (ids := watch.awaited()):
                        following = asyncio.create_task(self._await_steps(keys, watch, ids))
                    watch.forget_those_who_left()
                    watch.new_jobs.clear()
                    self._take_arrivals()
                    watch.read_later(islice(watch.waiters, _MOST_POLLED))
                    if not (watch.had_waiters or watch.waiters or is_following):
                        return
                    watch.had_waiters, poll_at = False, time.monotonic() + POLL_SECONDS
                if watch.to_read or watch.to_read_later:
                    await self._collect(keys, watch)
                else:
                    watch.alarm.wake_by(poll_at)
                    await watch.alarm.wait()
        finally:
            if following:
                following.cancel()
            for read in watch.large_reads.values():
                read.cancel()
            self._subscriber.unsubscribe(keys.endings, on_ended)
            self._end_watch(keys.profile)

    async def _await_steps(self, keys: Keys, watch: ProfileWaiters, ids: list[str]) -> None:
        """Reading a flow tells only its home of the wait, but its steps may be held back in any profile."""
        # The reads of outcomes tell callers of an outage.
        with contextlib.suppress(FleetError):
            while ids:
                began = time.monotonic()
                is_news = await self._pool.run(flows.await_steps(keys, ids), self._timeout)
                pause = min(_STEPS_PAUSE * (time.monotonic() - began), _LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(max(pause, _NEXT_STEPS_SECONDS) if is_news else pause)
                ids = watch.awaited() if is_news else []

    def _end_watch(self, profile: str) -> None:
        self._watches.pop(profile)[0].fail_all(Unavailable(_CLOSED))

    async def _collect(self, keys: Keys, watch: ProfileWaiters) -> None:
        if not (ids := watch.next_ids()):
            return
        # The script reads on from its last id, if that job has ended.
        ahead, sent = watch.waiters[ids[-1]][-1].ahead, time.monotonic()
        try:
            plan = jobs.collect_up_to(keys, ids, _LARGE_BYTES, ahead.ids if ahead else "")
            answers, successes = await self._pool.run(plan, self._timeout)
        except FleetError as error:
            watch.fail_all(error)
            return
        if ahead:
            ahead.keep(successes, sent)
        watch.read_soon(ids[len(answers) :])
        watch.deliver(zip(ids, answers, strict=False), sent)
        for short_id, answer in zip(ids, answers, strict=False):
            if answer is None and short_id in watch.waiters:
                watch.large_reads[short_id] = asyncio.create_task(self._collect_large(keys, watch, short_id))

    async def _collect_large(self, keys: Keys, watch: ProfileWaiters, short_id: str) -> None:
        try:
            async with watch.large_read_limit:
                if not all(waiter.has_left for waiter in watch.waiters.get(short_id, ())):
                    sent = time.monotonic()
                    [answer], _ = await self._pool.run(jobs.collect_up_to(keys, [short_id], 0), self._timeout)
                    assert answer is not None
                    watch.deliver([(short_id, answer)], sent)
        except FleetError as error:
            watch.deliver([(short_id, error)])
        finally:
            del watch.large_reads[short_id]

    async def close(self) -> None:
        self._take_arrivals()
        if tasks := [task for _, task in self._watches.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        # A task that is cancelled before its first step never reaches its `finally`.
        for profile, (_, task) in list(self._watches.items()):
            if task.done():
                self._end_watch(profile)
