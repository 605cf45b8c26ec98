"""The excuse for a freeze: a worker that is frozen for longer than its lease can overlap its successor."""

from collections.abc import Iterable
from typing import NamedTuple

from chaos.records import Record


class Freeze(NamedTuple):
    worker: int | None
    """The worker or caller. None if only a child was frozen."""
    start: float
    end: float


class Excuses:
    """Covers only leases from before the thaw, from when one could first have run out until a lease after the thaw."""

    def __init__(self, freezes: Iterable[Freeze], lease: float) -> None:
        self._lease = lease
        self._long = [freeze for freeze in freezes if freeze.end - freeze.start > lease]
        self._ahead = sorted(self._long, key=lambda freeze: freeze.end, reverse=True)
        self._newest = 0
        self._newest_at_thaw: dict[Freeze, int] = {}

    def see_start(self, token: int, now: float) -> None:
        while self._ahead and self._ahead[-1].end < now:
            self._newest_at_thaw[self._ahead.pop()] = self._newest
        self._newest = max(self._newest, token)

    def cover(self, start: Record, now: float) -> bool:
        # A running worker stops its work when a fifth of the lease is left, so it had at least that much.
        # A job that it was handing to a child starts after the thaw, but its token shows its age.
        return any(
            freeze.worker == start.worker
            and freeze.start + self._lease / 5 <= now <= freeze.end + self._lease
            and start.token <= self._newest_at_thaw.get(freeze, self._newest)
            for freeze in self._long
        )
