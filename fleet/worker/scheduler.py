"""Fires one profile's schedules. Every worker tries, and Redis lets one of them fire each tick."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from fleet.client.backend import Backend
from fleet.client.schedules import Ticker
from fleet.engine.session import MAX_BACK_OFF, Session
from fleet.model.definitions import ProfileDef
from fleet.util.alarm import Alarm
from fleet.util.host import start_thread
from fleet.util.log_events import event

T = TypeVar("T")

# The longest wait between two looks, in case a message was lost or Redis has lost a declared schedule.
_REVIEW_SECONDS = 30.0
# How often it looks for new schedules on a server that has no pub/sub.
_POLL_SECONDS = 0.5
# The first wait for room in a full queue. It doubles for as long as there is none.
_ROOM_SECONDS = 0.02
_SLOW_HOOK_SECONDS = 30.0
_MOVE_SECONDS = 1.0


class Scheduler:
    def __init__(
        self,
        backend: Backend,
        profile: ProfileDef,
        session: Session,
        stopping: Callable[[], bool],
        on_idle: Callable[[], None],
    ) -> None:
        self._ticker = Ticker(backend, profile)
        self._session = session
        self._stopping = stopping
        self._on_idle = on_idle
        self._loop = asyncio.get_running_loop()
        self._alarm = Alarm()
        self._room_wait = _ROOM_SECONDS
        self._woken = True
        self._firing = False
        # How many ticks it has taken.
        self.taken = 0

    @property
    def idle(self) -> bool:
        """Whether it has found nothing more that it can fire, since it was last woken."""
        return not self._woken and not self._firing

    def wake(self) -> None:
        self._woken = True
        self._alarm.wake()

    async def catch_up(self) -> None:
        """Fires a first batch of what is due. The rest is left to `run`, so that jobs start meanwhile."""
        await self._fire_batch()

    async def run(self) -> None:
        """Fires ticks until the worker is stopping. Start it after the first heartbeat."""
        self._session.subscriber.subscribe(self._session.keys.named("ticks"), self._on_message)
        review_at = 0.0
        while not self._stopping():
            self._woken, self._firing = False, True
            if self._loop.time() >= review_at:
                review_at = self._loop.time() + _REVIEW_SECONDS
                await self._session.persist(self._ticker.review)
            if not await self._fire_batch():
                self._firing = False
                self._on_idle()
                self._alarm.wake_by(review_at)
                await self._alarm.wait()

    def _on_message(self, message: bytes | None) -> None:
        """A message has the ms until a tick that is now the first. None says that some may have been missed."""
        if message and message.isdigit():
            self._alarm.wake_by(self._loop.time() + int(message) / 1000)
        else:
            self._alarm.wake_by(self._loop.time() + (_POLL_SECONDS if self._session.subscriber.polls else 0))

    async def _fire_batch(self) -> bool:
        """Returns whether more may be due. If not, it has set the alarm."""
        ticker = self._ticker
        taken, _ = await self._session.persist(ticker.take)
        if not taken:
            self._alarm.wake_by(self._loop.time() + min(ticker.next_in, _REVIEW_SECONDS))
            return False
        if taken.is_full:
            self._alarm.wake_by(self._loop.time() + self._room_wait)
            self._room_wait = min(self._room_wait * 2, MAX_BACK_OFF)
            return False
        self._room_wait = _ROOM_SECONDS
        self.taken += len(taken.schedules)
        if taken.schedules and (batch := await self._on_thread(partial(ticker.prepare, taken))).ticks:
            letters, _ = await self._session.persist(ticker.fire(batch))
            await self._on_thread(partial(ticker.finish, batch, letters))
        # After the ticks, since the other profile's shard may be down.
        while ticker.unfinished_moves and await self._session.attempt(ticker.finish_move(), _MOVE_SECONDS):
            pass
        ticker.unfinished_moves.clear()
        return True

    async def _on_thread(self, work: Callable[[], T]) -> T:
        """Users' code must not hold up the loop that renews leases, nor keep the worker from exiting."""
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def run() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

        while not start_thread(run, "fleet-schedules"):
            await asyncio.sleep(MAX_BACK_OFF)
        waited, profile = asyncio.wrap_future(result), self._session.keys.profile
        try:
            while not (await asyncio.wait([waited], timeout=_SLOW_HOOK_SECONDS))[0]:
                message = f"profile {profile}: this worker's schedules wait for an on_submit hook or a key function"
                event(logging.WARNING, "ticks_slow", message, profile=profile)
            return waited.result()
        finally:
            # The thread may outlive the loop.
            waited.cancel()
