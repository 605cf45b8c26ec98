"""Removes old outcomes from a caller, because where all work is dispatched there may be no worker to do that."""

import asyncio
import math
import time
from functools import partial

from fleet.engine.session import Session
from fleet.errors import FleetError
from fleet.store import work

_LONGEST_PAUSE_SECONDS = 1.0


class Sweeper:
    """Any thread may read `due_at`. Only the background loop may use the rest."""

    def __init__(self, session: Session) -> None:
        self.due_at = 0.0
        self._session = session
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Call it after a settlement, because before its first job Redis may not know the profile."""
        self.due_at, self._task = math.inf, asyncio.create_task(self._sweep())

    def close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _sweep(self) -> None:
        pause = _LONGEST_PAUSE_SECONDS
        try:
            next_in, _ = await self._session.persist(partial(work.sweep, self._session.keys))
            pause = min(next_in, pause)
        except FleetError as error:
            self._session.drop_request(error, "old outcomes were not swept")
        self.due_at = time.monotonic() + pause
