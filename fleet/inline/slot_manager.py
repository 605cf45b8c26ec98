"""Waits for slots and keeps their leases, on the background loop."""

import asyncio
import contextlib
import threading
import time
from functools import partial
from typing import Any

from fleet.client.backend import Backend
from fleet.client.wait_modes import background_loop, start_in_background
from fleet.engine.leases import NO_PROGRESS, Leases
from fleet.engine.session import Session
from fleet.errors import FleetError, NoSlot
from fleet.inline import nested_leases
from fleet.model.definitions import ProfileDef
from fleet.store import work
from fleet.store.calls import Sender
from fleet.util.checks import show_duration
from fleet.util.ids import new_ids


class SlotManager:
    """One profile's slots in this process."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        connections = backend.connections
        declare = partial(backend.declare, profile, "producer")
        self.session = Session(connections.for_leases, backend.keys(profile.name), profile.settings.lease, declare)
        self.leases = Leases(self.session, self)
        # Every slot from the wait for it until its release, and by token those that are held.
        self.in_use: set[SlotLease] = set()
        self.held: dict[bytes, SlotLease] = {}
        # Only the first of this process's waiters is a waiter in Redis, so that a free slot wakes one and not all.
        self.turn = asyncio.Lock()
        self._loops = [asyncio.create_task(loop()) for loop in (self.leases.renew, self.leases.guard)]

    def describe_lease(self, token: bytes) -> tuple[bytes, bytes]:
        return self.held[token].id.encode(), NO_PROGRESS

    def leases_lost(self, tokens: list[bytes], reason: str) -> None:
        for token in tokens:
            self.held[token].lost.set()

    def job_ended(self, token: bytes) -> None:
        """A slot has no job."""

    def close_if_idle(self) -> bool:
        if self.in_use:
            return False
        for task in self._loops:
            task.cancel()
        return True


class SlotLease:
    """One slot, from the wait for it to its release."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self.lost = threading.Event()
        self.id = new_ids(1)[0]
        # Empty until Redis has granted the slot.
        self.token = b""
        # On memory://, the asyncio task or the thread whose `with` block holds it.
        self.entered_by: object = None
        self._profile = profile
        self._backend = backend
        self._connections = self._backend.connections
        self._manager: SlotManager | None = None
        self._sender: Sender | None = None
        self._clean_up = contextlib.ExitStack()
        self._loop = background_loop()
        self._acquiring: asyncio.Task[Any] | None = None
        self._released = False

    @property
    def safe_until(self) -> float:
        return self._manager.leases.safe_until(self.token) if self._manager else 0

    async def acquire(self, wait: float | None) -> None:
        if self._released:
            return
        self._acquiring = asyncio.current_task()
        name, make = self._profile.name, partial(SlotManager, self._backend, self._profile)
        manager = self._manager = self._connections.service(SlotManager, name, make)
        manager.in_use.add(self)
        until = None if wait is None else time.monotonic() + wait
        if wait == 0:
            await self._ask(manager, waits=False)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await manager.turn.acquire()
                try:
                    await self._wait_for_slot(manager, until)
                finally:
                    manager.turn.release()
        if not self.token:
            raise NoSlot(f"no slot of profile {name!r} came free within {show_duration(wait or 0)}")

    async def _wait_for_slot(self, manager: SlotManager, until: float | None) -> None:
        woken = asyncio.Event()

        def wake(message: bytes | None) -> None:
            woken.set()

        with contextlib.ExitStack() as subscription:
            subscribed = False
            while True:
                woken.clear()
                pause = await self._ask(manager, waits=True)
                left = work.ASK_AGAIN_SECONDS if until is None else until - time.monotonic()
                if self.token or left <= 0:
                    return
                if not subscribed:
                    subscribed, channel = True, manager.session.keys.wake
                    manager.session.subscriber.subscribe(channel, wake)
                    subscription.callback(manager.session.subscriber.unsubscribe, channel, wake)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(pause, left)):
                        await woken.wait()

    async def _ask(self, manager: SlotManager, *, waits: bool) -> float:
        """Returns how long to wait before asking again."""
        if not self._sender:
            self._sender = self._clean_up.enter_context(self._backend.sender())
            # The lease is noted before Redis hears of it, because this process may be killed at any moment after that.
            self._clean_up.callback(
                nested_leases.note(self._backend, self._profile, self.id, sender=self._sender.next()[0])
            )
        sender = self._sender
        keys, sent = manager.session.keys, time.monotonic()
        plan = partial(work.acquire, keys, sender.next(), short_id=self.id, holder=self._connections.name, waits=waits)
        declaring = self._backend.declaring(self._profile.name, plan)
        reply = await self._connections.on_loop.run(declaring, self._backend.timeout)
        if reply.token and time.monotonic() < sent + reply.lease / 2:
            manager.session.lease = reply.lease
            self.token, manager.held[reply.token] = reply.token, self
            manager.leases.add([self.token], sent)
        elif reply.token:
            # Too much of the lease may have gone. Asking again renews it, if it still stands.
            return await self._ask(manager, waits=waits)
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
        if self.token and self._manager:
            self._manager.leases.remove([self.token])
            del self._manager.held[self.token]
        try:
            with self._clean_up, contextlib.suppress(FleetError):
                if self._sender:
                    plan = work.release(self._backend.keys(self._profile.name), self._sender.next(), self.id)
                    return await self._connections.on_loop.run(plan, self._backend.timeout)
            return True
        finally:
            if self._manager:
                self._manager.in_use.discard(self)
