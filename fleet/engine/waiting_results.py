"""Holds large results back in the worker, under their leases, while Redis has no space for them.

Redis starts no more jobs than it expects to have space for. This is for the jobs that started all the same.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from fleet.engine.session import Session
from fleet.store import work
from fleet.store.formats import Settlement

# The scripts use the same threshold. Holding a smaller result back would save Redis nothing.
_LARGE_BYTES = 512
_ASK_SECONDS = 0.1


class WaitingResults:
    def __init__(
        self, session: Session, may_wait: Callable[[Settlement], bool], resend: Callable[[Settlement], None]
    ) -> None:
        # The bytes that Redis last had space for, less what has been sent since. None while memory is not short.
        self.space: int | None = None
        self._session = session
        self._may_wait = may_wait
        self._resend = resend
        self._waiting: dict[bytes, Settlement] = {}
        # The tokens of results that have waited, and must not be held back again.
        self.released: set[bytes] = set()
        self._some_wait = asyncio.Event()

    def sendable(self, batch: list[Settlement]) -> list[Settlement]:
        """Returns the settlements that may be sent now, and holds the rest back."""
        return [settlement for settlement in batch if self._may_send(settlement)]

    def release_all(self) -> None:
        self.space = None
        for token in list(self._waiting):
            self._release(token)

    async def run(self) -> None:
        while True:
            await self._some_wait.wait()
            await asyncio.sleep(_ASK_SECONDS)
            # Tokens rise, so these are the oldest first.
            waiting = sorted(self._waiting.values(), key=lambda settlement: settlement[1])
            plan = partial(work.result_space, self._session.keys, waiting)
            (self.space, urgent), _ = await self._session.persist(plan)
            for _, token, _, report in waiting:
                if token in self._waiting and (self._take_space(report) or token in urgent):
                    self._release(token)
            if not self._waiting:
                self._some_wait.clear()

    def _may_send(self, settlement: Settlement) -> bool:
        _, token, _, report = settlement
        if token in self.released:
            self.released.remove(token)
            return True
        if len(report) < _LARGE_BYTES or not self._may_wait(settlement) or self._take_space(report):
            return True
        self._waiting[token] = settlement
        self._some_wait.set()
        return False

    def _take_space(self, report: bytes) -> bool:
        """Any space at all will do. Otherwise a result that is larger than all of it would never be sent."""
        if self.space is None:
            return True
        fits, self.space = self.space > 0, self.space - len(report)
        return fits

    def _release(self, token: bytes) -> None:
        self.released.add(token)
        self._resend(self._waiting.pop(token))
