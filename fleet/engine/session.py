"""Sends one profile's requests to Redis, and tries each for as long as it takes."""

import asyncio
import logging
import random
import time
from collections.abc import Callable

from fleet.engine.refusals import Refusals
from fleet.errors import FleetError, Unavailable, UnknownProfile
from fleet.store.keys import Keys
from fleet.transport.connection_pools import AsyncPool
from fleet.transport.plans import Plan, T
from fleet.transport.server import Server
from fleet.transport.subscriber import Subscriber
from fleet.util.log_events import event

MAX_BACK_OFF = 1.0
_MAX_TIMEOUT = 4.0
_REMINDER_SECONDS = 60


class SharedConnections:
    """What the profiles of one process share. An outage is logged once for them all."""

    def __init__(self, server: Server, *, in_caller: bool = False) -> None:
        """A worker ends when a script fails, or Redis keeps refusing it. A caller's process is not Fleet's to end."""
        self.in_caller = in_caller
        self.address = server.address
        # A renewal must never wait for a connection. A profile has only a few requests under way.
        self.pool = AsyncPool(server, connections=2**30)
        self.subscriber = Subscriber(server)
        # The profiles whose last request failed.
        self._unreachable: set[str] = set()
        self._logged_at = 0.0

    def failed(self, profile: str, error: Unavailable) -> None:
        if not self._unreachable or time.monotonic() > self._logged_at + _REMINDER_SECONDS:
            self._logged_at = time.monotonic()
            event(logging.WARNING, "redis_unavailable", f"{str(error).rstrip('.')}; trying again")
        self._unreachable.add(profile)

    def answered(self, profile: str) -> None:
        if profile in self._unreachable:
            self._unreachable.remove(profile)
            if not self._unreachable:
                event(logging.INFO, "redis_available", f"Redis at {self.address} answers again")

    async def close(self) -> None:
        await self.subscriber.close()
        await self.pool.close()


class Session:
    def __init__(
        self, connections: SharedConnections, keys: Keys, lease: float, declare: Callable[[], Plan[None]]
    ) -> None:
        self.keys = keys
        # The length of a lease in seconds, as Redis last gave it.
        self.lease = lease
        self.subscriber = connections.subscriber
        self.down_since: float | None = None
        self._connections = connections
        self._declare = declare

    async def declare(self, give_up_on: tuple[type[Unavailable], ...]) -> None:
        await self.persist(self._declare, give_up_on=give_up_on)

    async def attempt(self, plan: Plan[object], timeout: float) -> bool:
        """Tries once, and returns whether it worked. A failure does not count as an outage of this profile."""
        try:
            await self._connections.pool.run(plan, timeout)
        except FleetError:
            return False
        return True

    async def once(self, plan: Plan[T]) -> T:
        """Tries once, with the usual timeout. A failure does not count as an outage of this profile."""
        return await self._connections.pool.run(plan, min(self.lease / 2, _MAX_TIMEOUT))

    async def persist(
        self,
        plan: Callable[[], Plan[T]],
        *,
        give_up_on: tuple[type[Unavailable], ...] = (),
    ) -> tuple[T, float]:
        """Returns the result, and a time at which Redis had not yet run the plan. Leases are counted from that."""
        failures, refusals = 0, None
        while True:
            sent = time.monotonic()
            try:
                result = await self.once(self._declared(plan))
            except Unavailable as error:
                if isinstance(error, give_up_on):
                    raise
                if not self._connections.in_caller:
                    refusals = refusals or Refusals()
                    refusals.note(error)
                self.down_since = self.down_since or sent
                self._connections.failed(self.keys.profile, error)
                failures += 1
                pause = min(0.05 * 2 ** min(failures, 10), MAX_BACK_OFF, self.lease / 8)
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                continue
            if self.down_since is not None:
                self.down_since = None
                self._connections.answered(self.keys.profile)
            return result, sent

    def drop_request(self, error: FleetError, consequence: str) -> None:
        """Takes an error from `persist`. A worker raises it. A caller logs it, and goes on with its next request."""
        if not self._connections.in_caller:
            raise error
        event(logging.ERROR, "request_failed", f"{error}; {consequence}", profile=self.keys.profile)

    def _declared(self, plan: Callable[[], Plan[T]]) -> Plan[T]:
        while True:
            try:
                return (yield from plan())
            except UnknownProfile:
                message = f"Redis has lost profile {self.keys.profile}; declaring it again"
                event(logging.WARNING, "profile_restored", message, profile=self.keys.profile)
            yield from self._declare()
