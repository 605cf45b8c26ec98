"""Lets the background loop wake the one caller that waits for it, on a thread or on an event loop."""

import contextlib
from collections import deque
from collections.abc import Callable

from fleet.client.wait_modes import WaitMode, Wakeup, wake_all


class Changes:
    """It has no lock, which an interrupt could leave taken."""

    def __init__(self) -> None:
        self._wakeups: deque[Wakeup] = deque(maxlen=1)

    async def wait(self, waits: WaitMode, has_happened: Callable[[], object], seconds: float) -> None:
        """Returns at the next `notify` or after `seconds`, and at once if what it waits for has happened."""
        self._wakeups.append(wakeup := waits.new_wakeup())
        if not has_happened():
            await waits.sleep_until_woken(wakeup, seconds)

    def notify(self) -> None:
        with contextlib.suppress(IndexError):
            wake_all([self._wakeups.pop()])
