"""Has leases renewed for callers on any thread, and wakes the background loop only for those that last."""

import asyncio
import contextvars
import math
from collections.abc import Callable
from typing import NamedTuple

from fleet.client.wait_modes import background_loop
from fleet.engine.leases import NO_PROGRESS, Leases, safe_end
from fleet.engine.session import Session

# The share of its length after which the background loop takes a lease over. The first renewal is due after a quarter.
_UNWATCHED_SHARE = 1 / 8


class CallerLease(NamedTuple):
    id: bytes
    token: bytes
    # A time at which Redis had not yet granted it.
    sent: float
    length: float
    # The background loop calls these. The second comes before it begins to renew the lease, and returns True if
    # something else does that from now on. The lease must still be removed.
    on_lost: Callable[[], object] = lambda: None
    hand_over: Callable[[], bool] = lambda: False


class CallerLeases:
    """The leases of one profile. Any thread may add and remove them, and may be interrupted while it does."""

    def __init__(self, session: Session) -> None:
        # Both are keyed by token. Only the background loop changes the second.
        self.held: dict[bytes, CallerLease] = {}
        self._renewing: dict[bytes, CallerLease] = {}
        self._session = session
        self._loop = background_loop()
        # One timer serves all the leases that are added before it fires, so most cost the loop nothing.
        self._take_over_at = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._leases: Leases | None = None
        self._tasks: list[asyncio.Task[None]] = []

    def add(self, lease: CallerLease) -> None:
        self.held[lease.token] = lease
        if (due := lease.sent + lease.length * _UNWATCHED_SHARE) < self._take_over_at:
            self._loop.call_soon_threadsafe(self._set_timer, due, context=contextvars.Context())

    def remove(self, token: bytes) -> None:
        """It does no harm to remove one twice."""
        self.held.pop(token, None)
        if token in self._renewing:
            self._loop.call_soon_threadsafe(self._stop_renewing, token, context=contextvars.Context())

    def safe_until(self, lease: CallerLease) -> float:
        """A lease that has been removed can no longer run out."""
        until = self._leases.safe_until(lease.token) if self._leases else math.inf
        return safe_end(lease.sent, lease.length) if until == math.inf and lease.token in self.held else until

    # On the background loop

    def _set_timer(self, due: float) -> None:
        if due < self._take_over_at:
            if self._timer:
                self._timer.cancel()
            self._take_over_at, self._timer = due, self._loop.call_at(due, self._take_over)

    def _take_over(self) -> None:
        # This comes first, so that a lease which the copy misses sets a new timer.
        self._take_over_at = math.inf
        for token, lease in self.held.copy().items():
            if token not in self._renewing and not lease.hand_over():
                self._start_renewing(lease)

    def _start_renewing(self, lease: CallerLease) -> None:
        leases = self._leases = self._leases or Leases(self._session, self)
        self._tasks = self._tasks or [asyncio.create_task(loop()) for loop in (leases.renew, leases.guard)]
        self._session.lease, self._renewing[lease.token] = lease.length, lease
        leases.add([lease.token], lease.sent)
        # Its holder may have removed it just now, and found that it was not being renewed.
        if lease.token not in self.held:
            self._stop_renewing(lease.token)

    def _stop_renewing(self, token: bytes) -> None:
        if self._renewing.pop(token, None) and self._leases:
            self._leases.remove([token])
        while self._tasks and not self._renewing:
            self._tasks.pop().cancel()

    # What the leases ask and say; see LeaseHolder

    def describe_lease(self, token: bytes) -> tuple[bytes, bytes]:
        return self._renewing[token].id, NO_PROGRESS

    def leases_lost(self, tokens: list[bytes], reason: str) -> None:
        for token in tokens:
            if lease := self.held.get(token):
                lease.on_lost()

    def job_ended(self, token: bytes) -> None:
        """No job runs under a lease that is renewed here."""
