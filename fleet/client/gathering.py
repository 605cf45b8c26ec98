"""Waits for many jobs at once: `gather` and `as_completed`, in a form that blocking and awaited callers share."""

import contextvars
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from fleet.client import result_watcher
from fleet.client.backend import Backend
from fleet.client.inbox import Inbox, ManyWaiter
from fleet.client.job import Job
from fleet.client.wait_modes import WaitMode, background_loop
from fleet.client.waiters import Answer
from fleet.errors import BadArguments, FleetError, JobExpired, ResultTimeout, TaskFailed
from fleet.executor import reraising
from fleet.executor.reraising import Reraise
from fleet.store import jobs
from fleet.util import checks
from fleet.util.checks import Duration

# `as_completed` holds values of up to this size in all, for the `result()` that is likely to follow.
_MOST_HELD_BYTES = 32 * 1024 * 1024
_LATE_SECONDS = 0.5

_Ending = tuple[int, Answer | FleetError | None]


class Completions:
    """Says which of some jobs have ended, each once. It waits for them inside a `with` block."""

    def __init__(self, given: Iterable[Job[Any]], timeout: Duration | None, *, holds_values: bool) -> None:
        self._seconds = math.inf if timeout is None else max(0, checks.signed_seconds("timeout", timeout))
        self._began = time.monotonic()
        self._until = self._began + self._seconds
        self._has_timed_out = False
        self._inbox = Inbox[int](math.inf if holds_values else _MOST_HELD_BYTES)
        self._by_profile: dict[tuple[Backend, str], dict[str, int]] = {}
        self._at_hand: dict[tuple[Backend, str], dict[str, int]] = {}
        # The distinct jobs, and for each that was given its place among them.
        self.jobs: list[Job[Any]] = []
        self.places = [self._add(job) for job in given]
        self._inbox.answers.extend((place, None) for ids in self._at_hand.values() for place in ids.values())
        self._unfinished = dict(enumerate(self.jobs))
        ends = ((job._safeguards and job._safeguards.expires_at, place) for place, job in enumerate(self.jobs))
        self._deadlines = deque(sorted((expires_at, place) for expires_at, place in ends if expires_at))

    def _add(self, job: Job[Any]) -> int:
        if not isinstance(job, Job):
            raise BadArguments(f"give jobs, such as submit() returns, not {type(job).__name__}")
        # An outcome that is at hand may not be in Redis at all, as that of an empty flow is not.
        is_at_hand = (early := job._early) and early[1] == math.inf
        ids = (self._at_hand if is_at_hand else self._by_profile).setdefault((job._backend, job._keys.profile), {})
        if (place := ids.setdefault(job._short_id, len(self.jobs))) == len(self.jobs):
            self.jobs.append(job)
        return place

    def __enter__(self) -> Self:
        for (backend, profile), ids in self._by_profile.items():
            waiter = ManyWaiter(self._inbox, backend, profile)
            # The loop may start a task that outlives this caller, so it gets no context variables.
            background_loop().call_soon_threadsafe(waiter.join, ids, context=contextvars.Context())
        return self

    def __exit__(self, *exception: object) -> None:
        self._inbox.leave()

    async def wait(self, waits: WaitMode) -> bool:
        """Waits until there is something to take. False once every job has been taken."""
        inbox, deadlines = self._inbox, self._deadlines
        inbox.check_process()
        while self._unfinished and not inbox.answers:
            while deadlines and deadlines[0][1] not in self._unfinished:
                deadlines.popleft()
            backend = next(iter(self._unfinished.values()))._backend
            if deadlines and backend.environment.has_passed(deadlines[0][0]):
                await self._expire(waits)
            elif self._has_timed_out:
                raise self._timeout()
            elif backend.environment.has_passed(self._until):
                self._has_timed_out = True
                ids = [job._short_id for job in self._unfinished.values()]
                await inbox.read_now(waits, ids, result_watcher.FIRST_READ_SECONDS)
            else:
                await self._wait_for_any(waits, backend, min(self._until, deadlines[0][0] if deadlines else math.inf))
        return bool(self._unfinished)

    async def _expire(self, waits: WaitMode) -> None:
        """Jobs end at their deadlines, whether or not Redis can say so."""
        deadlines, now, due = self._deadlines, time.monotonic(), list[int]()
        # A caller that comes back after the deadline may well have an outcome waiting.
        is_late = deadlines[0][0] < max(self._began - result_watcher.LAST_READ_SECONDS, now - _LATE_SECONDS)
        seconds = None if is_late else result_watcher.LAST_READ_SECONDS
        while deadlines and deadlines[0][0] <= now:
            due.append(deadlines.popleft()[1])
        await self._inbox.read_now(waits, [self.jobs[place]._short_id for place in due], seconds)
        # Any answer that Redis has given is taken first, and these are then passed over.
        self._inbox.answers.extend((place, self.jobs[place]._expired()) for place in due)

    async def _wait_for_any(self, waits: WaitMode, backend: Backend, until: float) -> None:
        def job_ids() -> Iterator[str]:
            return (job.id for job in list(self._unfinished.values()) if job._backend is backend)

        seconds = None if until == math.inf else max(0.001, until - time.monotonic())
        await backend.environment.wait_for_any(waits, backend, job_ids, self._inbox.look, seconds)

    def _timeout(self) -> ResultTimeout:
        left, first = len(self._unfinished), next(iter(self._unfinished.values()))
        return ResultTimeout(
            f"{left:,} of {len(self.jobs):,} jobs did not end within {checks.show_duration(self._seconds)};"
            f" the first is {first.id}"
        )

    def take(self) -> Iterator[_Ending]:
        """The places of the jobs that have ended so far, each with its answer as the inbox has it."""
        inbox = self._inbox
        for _ in range(len(inbox.answers)):
            place, answer = inbox.answers.popleft()
            if type(answer) is tuple:
                inbox.bytes_out += len(answer[1])
            if self._unfinished.pop(place, None):
                yield place, answer

    def take_jobs(self) -> Iterator[Job[Any]]:
        """While the caller has a job that succeeded, its `result()` needs no request."""
        for place, answer in self.take():
            job = self.jobs[place]
            if isinstance(answer, FleetError) and not isinstance(answer, JobExpired):
                raise answer
            if type(answer) is not tuple or not jobs.task_of_success(answer):
                yield job
                continue
            job._early = answer, math.inf
            try:
                yield job
            finally:
                job._early = None


async def gather(
    waits: WaitMode, given: Iterable[Job[Any]], timeout: Duration | None, return_exceptions: bool, reraise: Reraise
) -> list[Any]:
    named = reraising.check_classes(reraise)
    with Completions(given, timeout, holds_values=True) as completions:
        values: list[Any] = [None] * len(completions.jobs)
        while await completions.wait(waits):
            for place, answer in completions.take():
                job = completions.jobs[place]
                try:
                    if answer is None:
                        values[place] = await job._result(waits, None, reraise)
                    else:
                        values[place] = await job._result_from(waits, answer, named)
                except TaskFailed as error:
                    if not return_exceptions:
                        raise
                    values[place] = error.with_traceback(None)
    return [values[place] for place in completions.places]
