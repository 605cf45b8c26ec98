"""Decides when a pool has more children than it needs."""

import asyncio
import weakref
from typing import Protocol


class _Pool(Protocol):
    busy: int

    @property
    def size(self) -> int: ...
    def keep_only(self, count: int) -> None: ...


class IdleChildren:
    """Watches one pool. Its last child stays, with whatever that has loaded, unless the host runs short."""

    def __init__(self, pool: _Pool, seconds: float) -> None:
        # The most jobs at once in the present period. The pool raises it.
        self.peak = 0
        self._pool = pool
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        _watchers.setdefault(self._loop, weakref.WeakSet()).add(self)

    def watch(self) -> None:
        """Call when the pool has grown."""
        if not self._timer and self._pool.size > 1:
            self.peak = self._pool.busy
            self._timer = self._loop.call_later(self._seconds, self._end_period)

    def _end_period(self) -> None:
        self._timer = None
        self._pool.keep_only(max(self.peak, 1))
        self.watch()

    def make_room(self) -> None:
        """This pool could not start a child. The larger pools of this process give up their idle ones."""
        for other in _watchers[self._loop]:
            if other._pool.size > self._pool.size:
                other._pool.keep_only(other._pool.busy)


_watchers: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.WeakSet[IdleChildren]]" = (
    weakref.WeakKeyDictionary()
)
