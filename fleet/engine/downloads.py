"""Fetches the payloads that were too large to come with their claims. Their leases are renewed meanwhile."""

import asyncio
import logging
import random
import time
from collections.abc import Iterable
from functools import partial
from typing import Protocol

from fleet.engine.session import Session
from fleet.errors import FleetError, Unavailable
from fleet.store import jobs
from fleet.store.formats import Claim
from fleet.transport.plans import Plan
from fleet.util.log_events import event

# More would share a slow connection, and all be late.
_AT_ONCE = 4
# If Redis saw the deadline pass first, it would take the job for one that had run.
_BEFORE_DEADLINE = 0.05
# A step whose value is on a shard that is down goes back for about as long as that has lasted, within these bounds.
_LEAST_DELAY, _MOST_DELAY = 2.0, 30.0


class _Outage:
    """Of a shard that the steps of one task and one home need. One step at a time finds out if it is over."""

    def __init__(self) -> None:
        self.since = time.monotonic()
        self.try_at = self.since + _LEAST_DELAY

    @property
    def delay(self) -> float:
        return min(max(_LEAST_DELAY, time.monotonic() - self.since), _MOST_DELAY) * random.uniform(0.5, 1)


class DownloadOwner(Protocol):
    """Gets one of these calls for each download."""

    def downloaded(self, token: bytes, payload: bytes) -> None: ...
    def download_expired(self, token: bytes) -> None: ...
    def download_dropped(self, token: bytes, delay: float = 0) -> None: ...


class Downloads:
    def __init__(self, session: Session, owner: DownloadOwner) -> None:
        self.under_way: dict[bytes, asyncio.Task[None]] = {}
        self._session = session
        self._owner = owner
        self._turns = asyncio.Semaphore(_AT_ONCE)
        # Steps may wait for another shard, and must not keep other jobs from their turn.
        self._turns_of_steps = asyncio.Semaphore(_AT_ONCE)
        self._outages: dict[tuple[bytes | None, bytes], _Outage] = {}

    def add(self, claim: Claim, expires_at: float | None) -> None:
        self.under_way[claim.token] = asyncio.create_task(self._fetch(claim, expires_at))

    def drop(self, tokens: Iterable[bytes]) -> None:
        for token in tokens:
            if download := self.under_way.pop(token, None):
                download.cancel()
                self._owner.download_dropped(token)

    async def _fetch(self, claim: Claim, expires_at: float | None) -> None:
        token, payload, delay, expired = claim.token, None, 0.0, False
        plan = partial(jobs.payload, self._session.keys, claim.id.decode())
        try:
            async with asyncio.timeout_at(expires_at and expires_at - _BEFORE_DEADLINE):
                if claim.option(b"fetches"):
                    payload, delay = await self._fetch_for_step(claim, plan())
                else:
                    async with self._turns:
                        payload, _ = await self._session.persist(plan)
        except FleetError:
            pass  # the next exchange meets the same error, and reports it
        except TimeoutError:
            expired = True
        if self.under_way.pop(token, None) is None:
            return
        if expired:
            self._owner.download_expired(token)
        elif payload is None:
            self._owner.download_dropped(token, delay)
        else:
            self._owner.downloaded(token, payload)

    async def _fetch_for_step(self, claim: Claim, plan: Plan[bytes | None]) -> tuple[bytes | None, float]:
        """Returns the payload, or else for how long to put the job back, so that it holds no slot through an outage."""
        kind = claim.option(b"step"), claim.task
        async with self._turns_of_steps:
            if outage := self._outages.get(kind):
                if time.monotonic() < outage.try_at:
                    return None, outage.delay
                outage.try_at = time.monotonic() + _MOST_DELAY
            try:
                payload = await self._session.once(plan)
            except Unavailable as error:
                if kind not in self._outages:
                    message = f"steps of task {claim.task.decode()} wait, as their values cannot be read: {error}"
                    event(logging.WARNING, "steps_wait", message, profile=self._session.keys.profile)
                outage = self._outages.setdefault(kind, _Outage())
                outage.try_at = time.monotonic() + _LEAST_DELAY
                return None, outage.delay
        self._outages.pop(kind, None)
        return payload, 0
