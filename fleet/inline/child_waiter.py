"""Gets a child ready before a caller leases a job for it, so that no slot is held while the child loads."""

import asyncio
import math
import os
import time
import weakref
from typing import Self

from fleet.client.backend import Backend
from fleet.client.wait_modes import WaitMode, in_background
from fleet.executor.pool import SEAT_SECONDS, Pool
from fleet.inline.inline_runner import InlineRunner
from fleet.model.definitions import ProfileDef

# Each profile's callers that need a child, in the order in which they came.
_callers: "weakref.WeakKeyDictionary[ProfileDef, list[ChildReservation]]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_callers.clear)
_LOOK_SECONDS = 0.005


class ChildReservation:
    """For a `with` block that lasts until the caller's job has ended."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile
        self._callers = _callers.setdefault(profile, [])

    def __enter__(self) -> Self:
        self._callers.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._callers.remove(self)

    @property
    def failure(self) -> str:
        """Why no child could start, if that is so."""
        inline_runner = self._backend.connections.find_service(InlineRunner, self._profile.name)
        return inline_runner.pool.trouble if inline_runner and inline_runner.pool.failed_starts else ""

    async def wait(self, waits: WaitMode, deadline: float | None = None) -> float | None:
        """Waits until a child is ready, or one has failed to start. Returns what is left of the deadline."""
        inline_runner = self._backend.connections.find_service(InlineRunner, self._profile.name)
        if inline_runner and not self._lacking(inline_runner.pool):
            return deadline
        started = time.monotonic()
        # The job must still reach Redis, and then expire while it is leased.
        await in_background(waits, self._prepare(started + deadline - SEAT_SECONDS / 2 if deadline else math.inf))
        return deadline and max(deadline - (time.monotonic() - started), min(deadline, SEAT_SECONDS / 2))

    def _lacking(self, pool: Pool) -> int:
        needed = min(self._callers.index(self) + 1, self._profile.settings.budget)
        return max(0, needed - pool.busy - pool.seats(needed))

    async def _prepare(self, until: float) -> None:
        while (
            lacking := self._lacking(pool := InlineRunner.of(self._backend, self._profile).pool)
        ) and time.monotonic() < until:
            pool.prepare_for(pool.seats(len(self._callers)) + lacking)
            if pool.failed_starts:
                return
            await asyncio.sleep(_LOOK_SECONDS)
