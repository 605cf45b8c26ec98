"""Wakes one loop, now or at a time."""

import asyncio


class Alarm:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._rung = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        self._rung.set()

    def ring_by(self, when: float) -> None:
        """Rings at `when` on the loop's clock, unless it is already set to ring earlier."""
        if self._timer is None or when < self._timer.when():
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._due)

    def _due(self) -> None:
        self._timer = None
        self._rung.set()

    async def wait(self) -> None:
        await self._rung.wait()
        self._rung.clear()
