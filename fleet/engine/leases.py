"""The leases that this process holds in one profile: renews them, and calls off work that has none."""

import time
from collections.abc import Callable
from functools import partial

from fleet.engine.active_job import ActiveJob
from fleet.engine.session import Session
from fleet.errors import FleetError
from fleet.store import work
from fleet.store.formats import Claim
from fleet.util.alarm import Alarm


def _stop_time(sent: float, lease: float) -> float:
    """Early enough that the work is gone before Redis can give its slot away."""
    return sent + lease - min(lease / 5, 3)


class Leases:
    def __init__(
        self, session: Session, on_lost: Callable[[list[ActiveJob], str], None], on_spent: Callable[[ActiveJob], None]
    ) -> None:
        self.held: dict[bytes, ActiveJob] = {}
        self._session = session
        self._on_lost = on_lost
        self._on_spent = on_spent
        self._renewal = Alarm()
        self._expiry = Alarm()

    def take(self, claims: list[Claim], sent: float) -> list[ActiveJob]:
        stop_at = _stop_time(sent, self._session.lease)
        jobs = [ActiveJob(claim, stop_at) for claim in claims]
        self.held.update({job.claim.token: job for job in jobs})
        self._renewal.wake_by(sent + self._session.lease / 4)
        self._expiry.wake_by(stop_at)
        return jobs

    def renew_within(self, seconds: float) -> None:
        self._renewal.wake_by(time.monotonic() + seconds)

    async def renew(self) -> None:
        while True:
            await self._renewal.wait()
            if jobs := list(self.held.values()):
                self.renew_within(self._session.lease / 4)
            for start in range(0, len(jobs), work.MAX_RENEW):
                await self._renew(jobs[start : start + work.MAX_RENEW])

    async def _renew(self, jobs: list[ActiveJob]) -> None:
        plan = partial(work.renew, self._session.keys, [job.claim for job in jobs])
        try:
            renewed, sent = await self._session.persist(plan)
        except FleetError as error:
            self._session.drop_request(error, "these leases were not renewed")
            return
        self._session.lease = renewed.lease
        lost, spent, stop_at = set(renewed.lost), set(renewed.ended), _stop_time(sent, renewed.lease)
        for job in jobs:
            if job.claim.token not in lost:
                job.stop_at = max(job.stop_at, stop_at)
            if job.claim.token in spent and job.running:
                self._on_spent(job)
        self._expiry.wake_by(stop_at)
        self._call_off([job for job in jobs if job.claim.token in lost], "Redis has ended its lease")

    async def guard(self) -> None:
        """Apart from `renew`, which may be stuck waiting for Redis."""
        while True:
            await self._expiry.wait()
            now = time.monotonic()
            overdue = [job for job in self.held.values() if job.stop_at <= now]
            self._call_off(overdue, "the lease could not be renewed in time")
            if times := [job.stop_at for job in self.held.values() if job.stop_at > now]:
                self._expiry.wake_by(min(times))

    def _call_off(self, jobs: list[ActiveJob], reason: str) -> None:
        if jobs := [job for job in jobs if job.running and not job.lost]:
            for job in jobs:
                job.lost = True
            self._on_lost(jobs, reason)
