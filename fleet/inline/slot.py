"""One slot of a profile's budget, for code that is not a task."""

import os
import threading
import time
import weakref
from types import TracebackType
from typing import TYPE_CHECKING, Self

from fleet.client.backend import Backend
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.errors import FleetError, LeaseLost
from fleet.model import resources, throttling
from fleet.model.definitions import ProfileDef
from fleet.model.resources import Cost
from fleet.util import checks
from fleet.util.checks import Duration

if TYPE_CHECKING:
    from fleet.inline.slot_manager import SlotLease


class Slot:
    """Held from entering `with` or `async with`, or from `acquire()`, until it is released. It renews itself."""

    def __init__(
        self, backend: Backend, profile: ProfileDef, wait: Duration | None, weight: int = 1, cost: Cost | None = None
    ) -> None:
        self._backend = backend
        self._profile = profile
        self._wait = None if wait is None else checks.seconds("wait", wait)
        self._resources = ""
        if weight != 1 or cost is not None:
            quotas = profile.settings.quotas if profile.registry.find_profile(profile.name) else None
            cost = None if cost is None else resources.check_cost_for("a slot's cost", cost, quotas)
            self._resources = resources.write(resources.check_weight("a slot's weight", weight), cost)
        self._lease: SlotLease | None = None
        self._entered = False
        self._releasing = threading.Lock()
        # The process that took it.
        self._pid = 0
        self._made_ns = time.perf_counter_ns()

    @property
    def token(self) -> int:
        """The fencing token: higher for each later lease in the profile."""
        granted = self._held().granted
        assert granted
        return int(granted.token)

    @property
    def lost(self) -> bool:
        """True once the lease could not be kept. Stop using what the slot protects."""
        lease = self._held()
        if not self._releasing.locked() and time.monotonic() >= lease.safe_until:
            lease.lost.set()
        return lease.lost.is_set()

    def spent(self, **amounts: float) -> None:
        """Says what the work really cost, in place of the slot's `cost`. Calls add up, and count from the release."""
        self._held().spent(amounts)

    def wait_lost(self, timeout: Duration | None = None) -> bool:
        """Blocks until the lease is lost, and says whether it was."""
        return self._held().lost.wait(None if timeout is None else checks.seconds("timeout", timeout))

    @property
    def aio(self) -> "AsyncSlot":
        return AsyncSlot(self)

    def release(self) -> None:
        """Raises LeaseLost if the slot was lost meanwhile. A second call does nothing."""
        run_blocking(self._release(BLOCKING))

    def __enter__(self) -> Self:
        return run_blocking(self._enter(BLOCKING))

    async def __aenter__(self) -> Self:
        return await self._enter(AWAITING)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        run_blocking(self._release(BLOCKING, error))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self._release(AWAITING, error)

    def _held(self) -> "SlotLease":
        if self._lease is None:
            raise FleetError("this slot is not held yet; enter it with `with`, or use profile.acquire()")
        return self._lease

    async def _enter(self, waits: WaitMode) -> Self:
        # Two users of one object would share one slot, and exceed the budget unnoticed.
        if self._entered or self._releasing.locked():
            raise FleetError("a slot is used once; call profile.slot() for each use")
        self._entered = True
        return self if self._lease else await self._acquire(waits, scoped=True)

    async def _acquire(self, waits: WaitMode, *, scoped: bool = False) -> Self:
        # This imports redis, which `import fleet` must not do.
        from fleet.inline.slot_manager import SlotLease

        lease = SlotLease(self._backend, self._profile, self._resources)
        if scoped:
            # An interrupt can keep `with` from ever calling __exit__.
            weakref.finalize(self, lease.abandon).atexit = False
        try:
            await lease.acquire(waits, self._wait)
            if scoped:
                lease.tie_to_caller()
        except BaseException:
            # Redis may have granted it, or still list it among the waiters.
            lease.abandon()
            raise
        self._lease, self._pid = lease, os.getpid()
        return self

    def _abandon(self) -> None:
        if self._lease:
            self._lease.abandon()

    async def _release(self, waits: WaitMode, error: BaseException | None = None) -> None:
        lease, lost = self._held(), self.lost
        # A forked copy of the holder must not give its parent's slot away.
        if os.getpid() != self._pid or not self._releasing.acquire(blocking=False):
            return
        try:
            throttle = None if error is None else throttling.take_for_slot(error, self._made_ns)
            if await lease.release(waits, throttle) and not lost:
                return
        except BaseException:
            lease.abandon()
            raise
        lease.lost.set()
        message = f"the slot of profile {self._profile.name!r} was lost while it was in use"
        if error is None:
            raise LeaseLost(message)
        error.add_note(f"Also, {message}.")


class AsyncSlot:
    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    async def release(self) -> None:
        await self._slot._release(AWAITING)
