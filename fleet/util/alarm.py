"""Wakes one loop, now or at a time."""

import asyncio


class Alarm:
    """Of several that wait, a ring wakes the one that came last."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung = False
        self._waiters: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def wake(self) -> None:
        if not self._rung:
            self._rung = True
            if self._waiters and not self._waiters[-1].done():
                self._waiters[-1].set_result(None)

    def wake_by(self, when: float) -> None:
        """Rings at `when` on the loop's clock, unless it is already set to ring earlier."""
        if self._timer is None or when < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._due)

    def _due(self) -> None:
        self._timer = None
        self.wake()

    async def wait(self) -> None:
        if not self._rung:
            self._waiters.append(waiter := self._loop.create_future())
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
        self._rung = False
