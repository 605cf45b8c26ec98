"""Reads results ahead for a caller that takes them in the order of their submits.

Only successes are read ahead, and only under random ids, since nothing can take the place of one of those. Each is kept
on its job's handle, for one use.
"""

import time
import weakref
from collections.abc import Iterable, Sequence

from fleet.store import jobs

# What was read ahead is used for no longer than this, and never after Redis would have forgotten it.
_GOOD_SECONDS = 1.0
_FIRST_WINDOW = 8


class InOrder:
    """The part of a job's handle that knows the next job of its task. That link does not keep the next handle alive."""

    __slots__ = ("__weakref__", "_early", "_next", "_short_id", "_streak")

    _short_id: str
    _next: "weakref.ref[InOrder] | None"
    # An outcome that was read ahead, and the monotonic time until which it is good.
    _early: tuple[jobs.Ended, float] | None
    # How many jobs just before this one were taken in order, since the last that had to be asked for.
    _streak: int

    def _take_early(self) -> jobs.Ended | None:
        early, self._early = self._early, None
        if early is None or time.monotonic() >= early[1]:
            return None
        self._pass_on(self._streak + 1)
        return early[0]

    def _pass_on(self, streak: int) -> None:
        self._streak = 0
        if self._next and (following := self._next()):
            following._streak = streak

    def _read_ahead(self) -> "ReadAhead | None":
        """It reads about twice as many as were used of the last read, so little is read that nobody takes."""
        if not self._streak:
            return None
        link, following = self._next, list[InOrder]()
        for _ in range(min(_FIRST_WINDOW + 2 * self._streak, jobs.MAX_COLLECT)):
            if link is None or (job := link()) is None:
                break
            following.append(job)
            link = job._next
        return ReadAhead(following) if following else None


class ReadAhead:
    """The jobs whose outcomes are to come with the one that a caller waits for."""

    def __init__(self, following: list[InOrder]) -> None:
        self.ids = " ".join([job._short_id for job in following])
        self._following = [weakref.ref(job) for job in following]

    def keep(self, successes: Sequence[tuple[jobs.Ended, float]], sent: float) -> None:
        """Takes those of the first jobs, each with the seconds for which Redis kept it from `sent` on at least."""
        for link, (ended, seconds) in zip(self._following, successes, strict=False):
            if job := link():
                job._early = ended, sent + min(seconds, _GOOD_SECONDS)


class SubmitOrder:
    """Links the handles of one task's jobs as they are made."""

    def __init__(self) -> None:
        self._last: weakref.ref[InOrder] | None = None

    def add(self, new_jobs: Iterable[InOrder]) -> None:
        link = self._last
        before = link() if link else None
        for job in new_jobs:
            link = weakref.ref(job)
            if before is not None:
                before._next = link
            before = job
        self._last = link
