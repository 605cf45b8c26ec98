"""Renews the leases that this process holds in one profile, for jobs or for `slot()`, and says when one is lost."""

import math
import time
from collections.abc import Iterable
from functools import partial
from typing import Protocol

from fleet.engine.session import Session
from fleet.errors import FleetError
from fleet.store import work
from fleet.transport.plans import Plan
from fleet.util.alarm import Alarm

# What a renewal sends for a lease that has no progress to show.
NO_PROGRESS = b"-"


class LeaseHolder(Protocol):
    def describe_lease(self, token: bytes) -> tuple[bytes, bytes]:
        """The id that the lease is held under, and the progress to store with it."""

    def leases_lost(self, tokens: list[bytes], reason: str) -> None:
        """The work under these leases must stop. The holder may be told more than once."""

    def job_ended(self, token: bytes) -> None:
        """Redis has ended the job. The lease stands, so that the slot stays taken until the work is gone."""


def safe_end(sent: float, lease: float) -> float:
    """Leaves enough time for the work to be gone before Redis can give its slot away."""
    return sent + lease - min(lease / 5, 3)


class Leases:
    """The holder must run both `renew` and `guard`."""

    def __init__(self, session: Session, holder: LeaseHolder) -> None:
        self._session = session
        self._holder = holder
        # By token, the monotonic time at which the work under each lease must be stopped unless it is renewed.
        self._safe_until: dict[bytes, float] = {}
        self._renewal = Alarm()
        self._expiry = Alarm()

    def add(self, tokens: Iterable[bytes], sent: float) -> None:
        """`sent` is a time at which Redis had not yet granted them."""
        until = safe_end(sent, self._session.lease)
        self._safe_until.update(dict.fromkeys(tokens, until))
        self._renewal.wake_by(sent + self._session.lease / 4)
        self._expiry.wake_by(until)

    def remove(self, tokens: Iterable[bytes]) -> None:
        held = self._safe_until
        for token in tokens:
            del held[token]

    def extend(self, tokens: Iterable[bytes], sent: float) -> None:
        """Redis has given them a whole lease, and had not yet done so at `sent`."""
        held, until = self._safe_until, safe_end(sent, self._session.lease)
        for token in tokens:
            held[token] = max(held[token], until)
        self._expiry.wake_by(until)

    def end_with(self, token: bytes, other: bytes) -> None:
        """Until it is extended, the first lease is safe for no longer than the other."""
        self._safe_until[token] = min(self._safe_until[token], self._safe_until[other])

    def safe_until(self, token: bytes) -> float:
        """Any thread may ask. A lease that has been removed can no longer run out."""
        return self._safe_until.get(token, math.inf)

    def renew_within(self, seconds: float) -> None:
        self._renewal.wake_by(time.monotonic() + seconds)

    async def renew(self) -> None:
        while True:
            await self._renewal.wait()
            if tokens := list(self._safe_until):
                self.renew_within(self._session.lease / 4)
            for start in range(0, len(tokens), work.MAX_RENEW):
                await self._renew(tokens[start : start + work.MAX_RENEW])

    async def _renew(self, tokens: list[bytes]) -> None:
        try:
            renewed, sent = await self._session.persist(partial(self._plan, tokens))
        except FleetError as error:
            self._session.drop_request(error, "these leases were not renewed")
            return
        self._session.lease = renewed.lease
        # The next renewal was set by the length that the session had, which may have come in a late reply.
        self._renewal.wake_by(sent + renewed.lease / 4)
        held = self._safe_until
        self.extend((held.keys() & tokens).difference(renewed.lost), sent)
        for token in renewed.ended:
            if token in held:
                self._holder.job_ended(token)
        if lost := [token for token in renewed.lost if token in held]:
            self._holder.leases_lost(lost, "Redis has ended its lease")

    def _plan(self, tokens: list[bytes]) -> Plan[work.Renewed]:
        described = ((token, *self._holder.describe_lease(token)) for token in tokens if token in self._safe_until)
        return work.renew(self._session.keys, [(id, token, progress) for token, id, progress in described])

    async def guard(self) -> None:
        """This is a loop of its own, because `renew` may be stuck waiting for Redis."""
        while True:
            await self._expiry.wait()
            now = time.monotonic()
            if overdue := [token for token, until in self._safe_until.items() if until <= now]:
                self._holder.leases_lost(overdue, "the lease could not be renewed in time")
            if times := [until for until in self._safe_until.values() if until > now]:
                self._expiry.wake_by(min(times))
