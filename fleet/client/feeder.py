"""The part of a map that runs on the background loop: it submits the jobs, frees their results, and cancels the rest.

So an input's job starts even while the caller is blocked on the next input, and no interrupt lands inside a request.
"""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from fleet.client import outages
from fleet.client.inbox import Inbox, ManyWaiter
from fleet.client.submitter import Submitter
from fleet.client.wait_modes import AWAITING, WaitMode, background_loop, start_in_background
from fleet.errors import FleetError, OverLimit, Unavailable
from fleet.model.records import NewJob
from fleet.store import jobs
from fleet.store.calls import Sender
from fleet.transport.plans import Plan
from fleet.util.host import loop_is_running

T = TypeVar("T")

# Nothing says when other callers' jobs have left a full queue, so it is tried again after these pauses.
_FIRST_PAUSE_SECONDS = 0.005
_LONGEST_PAUSE_SECONDS = 0.2


class Feeder:
    def __init__(self, submitter: Submitter, inbox: Inbox[str], accepted: deque[str] | None) -> None:
        """If given `accepted`, it adds the ids of the jobs that Redis accepts, and notifies the inbox."""
        backend, profile = submitter.backend, submitter.task.profile
        settings = backend.registry.profiles[profile].settings
        # As they are declared, until Redis has said what is in force.
        self.limits = jobs.Limits(settings.budget, settings.max_queue)
        # The jobs that a full queue has turned away, in order. The list is replaced, and never changed.
        self.held: list[NewJob] = []
        # What has kept a job from being submitted. No job is submitted after that.
        self.error: Exception | None = None
        # The id of a job that could never start, and why. It is dropped, with all that follow it.
        self.over_limit: tuple[str, OverLimit] | None = None
        self.dropped: deque[str] = deque()
        self._accepted = accepted
        self._any_accepted = False
        self._submitter = submitter
        self._options = submitter.script_options()
        self._inbox = inbox
        # A map cannot be taken up again, so it outlasts any outage that its running jobs do.
        self.outage_seconds = outages.survived_seconds(settings)
        self._waiter = ManyWaiter(inbox, backend, profile, self.outage_seconds)
        self._pool = backend.connections.on_loop
        self._new: deque[NewJob] = deque()
        self._read: list[str] = []
        self._unread: list[str] | None = None
        # How many jobs to offer at once. Few are sent to a queue that has just been full.
        self._most = jobs.MAX_PUSH
        self._abandoned = 0
        # All its requests go in turn under one sender, so a late copy of a submit cannot follow the cancelling.
        self._sender: Sender = backend.sender()
        self._turn = asyncio.Lock()
        self._called = asyncio.Event()
        self._is_called = False
        self._loop = background_loop()
        inbox.before_look = self._work
        self.running = start_in_background(self._run())

    # In the caller

    def add(self, new_job: NewJob) -> None:
        self._new.append(new_job)
        if not self._is_called:
            self._call()

    def free(self, short_ids: list[str]) -> None:
        """Takes jobs that have succeeded, and whose values the caller has."""
        self._read.extend(short_ids)
        if not self._is_called:
            self._call()

    def close(self, unread: list[str]) -> bool:
        """Gives up the jobs whose outcomes the caller does not have, unless this is a forked process.

        Returns whether to wait for that, which is of no use if Redis has just failed to answer.
        """
        if self._waiter.pid != os.getpid():
            return False
        if self._unread is None:
            self._unread = unread
        self._call()
        return not self.running.done() and (self._waiter.app_was_closed or not isinstance(self.error, Unavailable))

    async def wait_until_closed(self, waits: WaitMode) -> None:
        await outages.wait_unless_stalled(waits, self.running, self._submitter.backend.timeout, lambda: self._abandoned)

    def runs_on_this_thread(self) -> bool:
        return loop_is_running() and asyncio.get_running_loop() is self._loop

    def _call(self) -> None:
        self._is_called = True
        self._loop.call_soon_threadsafe(self._called.set)

    # On the background loop

    async def _run(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while self._unread is None:
            timer = self._loop.call_later(pause, self._called.set) if self.held and not self.error else None
            await self._called.wait()
            if timer:
                timer.cancel()
            self._called.clear()
            self._is_called, held = False, len(self.held)
            await self._work()
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if len(self.held) == held > 0 else _FIRST_PAUSE_SECONDS
        self._inbox.leave()
        # If Redis cannot be told, the jobs run, and their results are kept for their usual time.
        with self._sender, contextlib.suppress(FleetError):
            async with self._turn:
                ids = [*self._unread, *self._read]
                for start in range(0, len(ids), jobs.MAX_FORGET):
                    batch = ids[start : start + jobs.MAX_FORGET]
                    await self._persist(partial(jobs.abandon, self._waiter.keys, self._sender.next(), batch))
                    self._abandoned += len(batch)

    async def _work(self) -> None:
        async with self._turn:
            if self.error or self._unread is not None:
                return
            try:
                await self._submit()
                await self._free()
            except Exception as error:
                self.error = error
                self._inbox.notify()

    async def _persist(self, plan: Callable[[], Plan[T]]) -> T:
        """Until a job has been accepted, a request fails as quickly as any other."""
        backend, was_open = self._submitter.backend, self._unread is None

        async def send() -> T:
            try:
                return await self._pool.run(plan(), backend.timeout)
            except Unavailable as error:
                if self._unread is None:
                    # Redis may be full of this map's own results.
                    await self._free()
                elif was_open:
                    raise FleetError("the caller has left the map") from error
                raise

        return await outages.persist(AWAITING, backend, self.outage_seconds if self._any_accepted else 0, send)

    async def _free(self) -> None:
        """What Redis does not take now is sent with the next."""
        read = self._read
        with contextlib.suppress(Unavailable):
            for _ in range(0, len(read), jobs.MAX_FORGET):
                batch = read[: jobs.MAX_FORGET]
                limits = await self._pool.run(jobs.free(self._waiter.keys, batch), self._submitter.backend.timeout)
                self.limits = limits or self.limits
                # The caller adds only at the end.
                del read[: len(batch)]

    async def _submit(self) -> None:
        new, refused = [self._new.popleft() for _ in range(len(self._new))], list[NewJob]()
        if self.over_limit:
            self._drop(new)
        line = in_order = self.held if self.over_limit else self.held + new
        while line and self._unread is None:
            batch = line[: self._most]
            batch = list(jobs.next_batch(batch, 0, jobs.most_at_once(batch, self._options)))
            try:
                letters = await self._offer(batch)
            except OverLimit as error:
                # Redis has taken none of them, so fewer are offered until the one is found.
                self._most = max(1, len(batch) // 2)
                if len(batch) == 1:
                    self.over_limit = batch[0].id, error
                    self._drop(line)
                    line = []
                continue
            line = line[len(letters) :]
            if letters.count(jobs.ACCEPTED) < len(letters):
                refused += [job for job, letter in zip(batch, letters, strict=False) if letter != jobs.ACCEPTED]
                # The jobs of a key stay in their order.
                full = {job.key for job in refused}
                refused += [job for job in line if job.key in full]
                line = [job for job in line if job.key not in full]
            if len(letters) < len(batch):
                self._most = 2 * len(letters) + 1
                break
            self._most = min(2 * self._most, jobs.MAX_PUSH)
        if refused:
            left = {job.id for job in refused + line}
            line = [job for job in in_order if job.id in left]
        self.held = line

    def _drop(self, new_jobs: list[NewJob]) -> None:
        if new_jobs:
            self.dropped.extend([job.id for job in new_jobs])
            self._inbox.notify()

    async def _offer(self, batch: list[NewJob]) -> str:
        waiter, ids = self._waiter, [job.id for job in batch]
        waiter.results.note_submits(waiter.keys, ids)
        offer = partial(self._submitter.offer, self._options, batch, None, self._sender.next())
        letters = (await self._persist(offer)).letters
        accepted = {each: each for each, letter in zip(ids, letters, strict=False) if letter == jobs.ACCEPTED}
        waiter.join(accepted)
        self._any_accepted = self._any_accepted or bool(accepted)
        if accepted and self._accepted is not None:
            self._accepted.extend(accepted)
            self._inbox.notify()
        return letters
