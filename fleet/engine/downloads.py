"""Fetches the payloads that were too large to come with their claims. Their leases are renewed meanwhile."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from fleet.engine.active_job import ActiveJob
from fleet.engine.session import Session
from fleet.errors import FleetError
from fleet.store import jobs

# More would share a slow link, and all be late.
_AT_ONCE = 4
# If Redis saw the deadline pass first, it would take the job for one that had run.
_BEFORE_DEADLINE = 0.05


class Downloads:
    """Each job that is added goes to `on_ready` or to `on_dropped`, once. One that is out of time is ready."""

    def __init__(
        self, session: Session, on_ready: Callable[[ActiveJob], None], on_dropped: Callable[[ActiveJob], None]
    ) -> None:
        self.under_way: dict[ActiveJob, asyncio.Task[None]] = {}
        self._session = session
        self._on_ready = on_ready
        self._on_dropped = on_dropped
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def add(self, job: ActiveJob) -> None:
        job.running = True
        self.under_way[job] = asyncio.create_task(self._fetch(job))

    def drop(self, held: Iterable[ActiveJob]) -> None:
        for job in [job for job in held if job in self.under_way]:
            self.under_way[job].cancel()
            self._end(job, None)

    async def _fetch(self, job: ActiveJob) -> None:
        give_up_at = job.expires_at and job.expires_at - _BEFORE_DEADLINE
        try:
            async with asyncio.timeout_at(give_up_at), self._turns:
                payload, _ = await self._session.persist(
                    partial(jobs.payload, self._session.keys, job.claim.id.decode())
                )
        except FleetError:  # the next exchange meets it too, and reports it
            payload = None
        except TimeoutError:
            payload, job.expires_at = b"", 0.0
        self._end(job, payload)

    def _end(self, job: ActiveJob, payload: bytes | None) -> None:
        if self.under_way.pop(job, None) is None:
            return
        job.running = False
        if payload is None:
            self._on_dropped(job)
        else:
            job.claim.payload, job.claim.lacks_payload = payload, False
            self._on_ready(job)
