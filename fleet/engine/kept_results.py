"""Keeps large results in the worker, under their leases, while Redis has no room for them.

Redis starts no more jobs than it expects to have room for. This is for those that started all the same.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from fleet.engine.job_runner import JobRunner
from fleet.engine.session import Session
from fleet.store import work
from fleet.store.formats import KEEP_LEASE, Settlement

# As in lua/lib/profile.lua. Reading a smaller one would free nothing.
_LARGE_BYTES = 512
_ASK_SECONDS = 0.1


class KeptResults:
    def __init__(self, runner: JobRunner, session: Session, on_released: Callable[[], None]) -> None:
        # As Redis last said, less what has been sent since. None while memory is not short.
        self.room: int | None = None
        self._runner = runner
        self._session = session
        self._on_released = on_released
        self._kept: dict[bytes, Settlement] = {}
        self._released: set[bytes] = set()
        self._some_kept = asyncio.Event()

    def sendable(self, batch: list[Settlement]) -> list[Settlement]:
        """Keeps the rest."""
        if self.room is None and not self._released:
            return batch
        return [settlement for settlement in batch if self._may_send(settlement)]

    def release_all(self) -> None:
        """For a worker that is stopping: a result that stayed here would be lost."""
        self.room = None
        for token in list(self._kept):
            self._release(token)

    async def run(self) -> None:
        while True:
            await self._some_kept.wait()
            await asyncio.sleep(_ASK_SECONDS)
            # Tokens rise, so these are the oldest first.
            kept = sorted(self._kept.values(), key=lambda settlement: settlement[1])
            (self.room, urgent), _ = await self._session.persist(partial(work.result_space, self._session.keys, kept))
            for _, token, _, report in kept:
                if token in self._kept and (self._fits(report) or token in urgent):
                    self._release(token)
            if not self._kept:
                self._some_kept.clear()

    def _may_send(self, settlement: Settlement) -> bool:
        _, token, verdict, report = settlement
        if token in self._released:
            self._released.remove(token)
            return True
        job = self._runner.leases.held[token]
        # A deadline does not wait, and a verdict for work that runs on must not be overtaken by the next.
        may_wait = report.startswith(b"succeeded") and job.expires_at is None and not verdict.endswith(KEEP_LEASE)
        if len(report) < _LARGE_BYTES or not may_wait or self._fits(report):
            return True
        self._kept[token] = settlement
        self._some_kept.set()
        return False

    def _fits(self, report: bytes) -> bool:
        """Takes the room for it. Any room will do, or a result that is larger than all of it would never go."""
        if self.room is None:
            return True
        fits, self.room = self.room > 0, self.room - len(report)
        return fits

    def _release(self, token: bytes) -> None:
        self._released.add(token)
        self._runner.verdicts.pending.append(self._kept.pop(token))
        self._on_released()
