"""Wakes a background loop that is waiting, now or at a given time."""

import asyncio


class Alarm:
    """If several coroutines wait, the one that came last is woken. If none does, the next `wait` returns at once."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._woken = False
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            if self._waiters and not self._waiters[-1].done():
                self._waiters[-1].set_result(None)

    def wake_by(self, when: float) -> None:
        """Wakes at `when`, on the loop's clock, unless an earlier time is set already."""
        if self._timer is None or when < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._due)

    def _due(self) -> None:
        self._timer = None
        self.wake()

    async def wait(self) -> None:
        if not self._woken:
            self._waiters.append(waiter := self._loop.create_future())
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
        self._woken = False
