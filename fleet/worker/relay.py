"""Delivers the outboxes that this worker hears of, whichever profiles they belong to."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from fleet.client.backend import Backend
from fleet.errors import FleetError, UnknownProfile
from fleet.store import outbox
from fleet.transport.connection_pools import AsyncPool
from fleet.util.alarm import Alarm
from fleet.util.log_events import event

_TIMEOUT_SECONDS = 4.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_REMINDER_SECONDS = 60.0

# The profile that has messages, and the one that they are for.
Route = tuple[str, str]


class Relay:
    """Each route has a loop of its own, so a shard that is down holds up no messages between other profiles."""

    def __init__(self, backend: Backend, pool: AsyncPool, on_idle: Callable[[], None]) -> None:
        self._backend = backend
        self._pool = pool
        self._on_idle = on_idle
        self._loops: dict[Route, tuple[asyncio.Task[None], Alarm]] = {}
        # The routes that have messages which it may be able to deliver, each with whether that is news.
        self._busy: dict[Route, bool] = {}
        self._remind_at: dict[Route, float] = {}
        # How often it has been told of messages.
        self.wakes = 0

    @property
    def idle(self) -> bool:
        return not self._busy

    def wake(self, source: str, receivers: list[str]) -> None:
        self.wakes += bool(receivers)
        for receiver in receivers:
            self._start((source, receiver))

    def poll(self, profiles: list[str]) -> None:
        """Finds out whether these profiles have messages."""
        for profile in profiles:
            self._start((profile, profile))

    async def close(self) -> None:
        tasks = [task for task, _ in self._loops.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, route: Route) -> None:
        self._busy[route] = True
        if route in self._loops:
            self._loops[route][1].wake()
        else:
            self._loops[route] = asyncio.create_task(self._serve(route, alarm := Alarm())), alarm

    async def _serve(self, route: Route, alarm: Alarm) -> None:
        (source, receiver), backend, pause = route, self._backend, _FIRST_PAUSE_SECONDS
        plan = partial(outbox.forward, backend.keys(source), receiver, self.wake, backend.declaring, lambda: True)
        while True:
            self._busy[route] = False
            try:
                taken_for = await self._pool.run(plan(), _TIMEOUT_SECONDS)
            except FleetError as error:
                self._note_idle(route)
                # A profile that Redis has lost has no messages either.
                if not (isinstance(error, UnknownProfile) and source == receiver):
                    self._log(route, error, is_brief=pause < _LONGEST_PAUSE_SECONDS)
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
                    continue
                taken_for = None
            # The relay that has taken the messages may be this one, in an attempt that failed.
            if taken_for:
                alarm.wake_by(time.monotonic() + taken_for)
            else:
                pause = _FIRST_PAUSE_SECONDS
            if not self._busy.get(route):
                self._note_idle(route)
            await alarm.wait()

    def _note_idle(self, route: Route) -> None:
        self._busy.pop(route, None)
        self._on_idle()

    def _log(self, route: Route, error: FleetError, *, is_brief: bool) -> None:
        if not is_brief and time.monotonic() >= self._remind_at.get(route, 0):
            self._remind_at[route] = time.monotonic() + _REMINDER_SECONDS
            message = f"flows wait to go from profile {route[0]} to {route[1]}: {str(error).rstrip('.')}; trying again"
            event(logging.WARNING, "relay_failed", message, profile=route[0])
