"""Waits for slots and keeps their leases, on the background loop."""

import asyncio
import contextlib
import threading
import time
from functools import partial
from typing import Any

from fleet.client.backend import Backend
from fleet.client.wait_modes import background_loop, start_in_background
from fleet.engine.active_job import ActiveJob
from fleet.engine.leases import Leases
from fleet.engine.session import Session
from fleet.errors import FleetError, NoSlot
from fleet.inline import nested_leases
from fleet.model.definitions import ProfileDef
from fleet.store import formats, work
from fleet.store.calls import Sender
from fleet.util.checks import show_duration
from fleet.util.ids import new_ids


class SlotManager:
    """One profile's slots in this process."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        connections = backend.connections
        declare = partial(backend.declare, profile, "producer")
        self.session = Session(connections.for_leases, backend.keys(profile.name), profile.settings.lease, declare)
        self.leases = Leases(self.session, self._lost, lambda job: None)
        self.holds: set[Hold] = set()
        # Only the first of this process's waiters stands in Redis's line, so a free slot wakes one, not all.
        self.turn = asyncio.Lock()
        self._tasks = [asyncio.create_task(loop()) for loop in (self.leases.renew, self.leases.guard)]

    def _lost(self, jobs: list[ActiveJob], reason: str) -> None:
        for hold in self.holds:
            if hold.held in jobs:
                hold.lost.set()

    def close_if_idle(self) -> bool:
        if self.holds:
            return False
        for task in self._tasks:
            task.cancel()
        return True


class Hold:
    """One slot, from the wait for it to its release."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self.lost = threading.Event()
        self.held: ActiveJob | None = None
        self._profile = profile
        self._backend = backend
        self._connections = self._backend.connections
        self._id = new_ids(1)[0]
        self._holding: SlotManager | None = None
        self._sender: Sender | None = None
        self._borrowed = contextlib.ExitStack()
        self._loop = background_loop()
        self._acquiring: asyncio.Task[Any] | None = None
        self._released = False

    @property
    def token(self) -> bytes:
        assert self.held
        return self.held.claim.token

    @property
    def safe_until(self) -> float:
        return self.held.stop_at if self.held else 0

    async def acquire(self, wait: float | None) -> None:
        if self._released:
            return
        self._acquiring = asyncio.current_task()
        name, make = self._profile.name, partial(SlotManager, self._backend, self._profile)
        holding = self._holding = self._connections.service(SlotManager, name, make)
        holding.holds.add(self)
        until = None if wait is None else time.monotonic() + wait
        if wait == 0:
            await self._ask(holding, waits=False)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await holding.turn.acquire()
                try:
                    await self._stand_in_line(holding, until)
                finally:
                    holding.turn.release()
        if not self.held:
            raise NoSlot(f"no slot of profile {name!r} came free within {show_duration(wait or 0)}")

    async def _stand_in_line(self, holding: SlotManager, until: float | None) -> None:
        woken = asyncio.Event()

        def wake(message: bytes | None) -> None:
            woken.set()

        with contextlib.ExitStack() as subscription:
            listening = False
            while True:
                woken.clear()
                pause = await self._ask(holding, waits=True)
                left = work.ASK_AGAIN_SECONDS if until is None else until - time.monotonic()
                if self.held or left <= 0:
                    return
                if not listening:
                    listening, channel = True, holding.session.keys.wake
                    holding.session.listener.subscribe(channel, wake)
                    subscription.callback(holding.session.listener.unsubscribe, channel, wake)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(pause, left)):
                        await woken.wait()

    async def _ask(self, holding: SlotManager, *, waits: bool) -> float:
        """Returns how long to wait before asking again."""
        if not self._sender:
            self._sender = self._borrowed.enter_context(self._backend.sender())
            # Before Redis hears of it, as this process may be killed at any moment after that.
            self._borrowed.callback(
                nested_leases.note(self._backend, self._profile, self._id, sender=self._sender.next()[0])
            )
        sender = self._sender
        keys, sent = holding.session.keys, time.monotonic()
        plan = partial(work.acquire, keys, sender.next(), short_id=self._id, holder=self._connections.name, waits=waits)
        declaring = self._backend.declaring(self._profile.name, plan)
        reply = await self._connections.on_loop.run(declaring, self._backend.timeout)
        if reply.token and time.monotonic() < sent + reply.lease / 2:
            holding.session.lease = reply.lease
            [self.held] = holding.leases.take([formats.slot_claim(self._id, reply.token)], sent)
            self.held.running = True
        elif reply.token:
            # Too much of the lease may have gone. Asking again renews it, if it still stands.
            return await self._ask(holding, waits=waits)
        return min(work.ASK_AGAIN_SECONDS, work.ASK_AGAIN_SECONDS if reply.ask_again_in is None else reply.ask_again_in)

    def abandon(self) -> None:
        """Releases from any thread, or from a finaliser, without waiting. In a forked copy it does nothing."""
        if not self._released:
            self._loop.call_soon_threadsafe(lambda: start_in_background(self.release()))

    async def release(self) -> bool:
        """False if Redis says that the slot was no longer held. If it cannot be told, the lease runs out."""
        if self._released:
            return True
        self._released = True
        if self._acquiring and self._acquiring.cancel():
            await asyncio.wait([self._acquiring])
        if self.held and self._holding:
            self.held.running = False
            del self._holding.leases.held[self.token]
        try:
            with self._borrowed, contextlib.suppress(FleetError):
                if self._sender:
                    plan = work.release(self._backend.keys(self._profile.name), self._sender.next(), self._id)
                    return await self._connections.on_loop.run(plan, self._backend.timeout)
            return True
        finally:
            if self._holding:
                self._holding.holds.discard(self)
