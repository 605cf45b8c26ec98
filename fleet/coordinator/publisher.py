"""The coordinator's loop: takes the lead if it can, and then measures and publishes every second."""

import asyncio
import contextlib
import logging
import time

from fleet.coordinator.metrics_tracker import Tracker
from fleet.coordinator.published_metrics import POINTS_KEPT
from fleet.engine.refusals import Refusals
from fleet.errors import AccessDenied, FleetError, UnknownProfile
from fleet.store import measuring, profiles, published
from fleet.store.keys import Keys
from fleet.store.published import Publication
from fleet.transport.address import Address
from fleet.transport.connection_pools import AsyncPool
from fleet.transport.server import Server
from fleet.util.identity import process_name
from fleet.util.log_events import event

PASS_SECONDS = 1.0
LEASE_SECONDS = 5.0
_TIMEOUT = 2.0
_PATIENCE = 0.8 * PASS_SECONDS


class Publisher:
    """Make it on the loop that runs it."""

    def __init__(self, address: Address, namespace: str) -> None:
        self.name = process_name()
        self.namespace = namespace
        self.link = AsyncPool(Server(address))
        # When Redis last answered this loop, on the monotonic clock.
        self.passed_at: float | None = None
        self._term: bytes | None = None
        self._profiles: dict[str, tuple[Keys, Tracker]] = {}
        self._measuring: dict[str, asyncio.Task[Publication | None]] = {}
        self._troubles: set[str] = set()

    async def run(self) -> None:
        """Until it is cancelled. Then it gives the lead up, so that another takes over at once."""
        refusals = Refusals()
        try:
            while True:
                started = time.monotonic()
                try:
                    await self.run_pass()
                    refusals.note(None)
                    self._trouble("", None)
                except FleetError as error:
                    if isinstance(error, AccessDenied) and self.passed_at is None:
                        raise
                    refusals.note(error)
                    self._trouble("", error)
                await asyncio.sleep(max(0.05, started + PASS_SECONDS - time.monotonic()))
        finally:
            self._forget()
            if self._term:
                with contextlib.suppress(FleetError):
                    await self.link.run(published.lead(self.namespace, self.name, 0), 0.5)
            await self.link.close()

    async def run_pass(self) -> None:
        self._lead(await self.link.run(published.lead(self.namespace, self.name, LEASE_SECONDS), _TIMEOUT))
        if term := self._term:
            names = await self.link.run(profiles.names(self.namespace), _TIMEOUT)
            if new := [name for name in names if name not in self._profiles]:
                _, before = await self.link.run(published.read(self.namespace, new), _TIMEOUT)
                self._profiles |= {name: (Keys(self.namespace, name), Tracker(before.get(name, {}))) for name in new}
            publications = await self._measure_all(names)
            if not await self.link.run(published.publish(self.namespace, term, POINTS_KEPT, publications), _TIMEOUT):
                self._lead(None)
        self.passed_at = time.monotonic()

    async def _measure_all(self, names: list[str]) -> list[Publication]:
        """A slow shard holds no other up. Its figures go out with the pass in which they arrive."""
        for name in names:
            if name not in self._measuring:
                self._measuring[name] = asyncio.create_task(self._measure(name, *self._profiles[name]))
        if self._measuring:
            await asyncio.wait(self._measuring.values(), timeout=_PATIENCE)
        done = [self._measuring.pop(name).result() for name, task in list(self._measuring.items()) if task.done()]
        return [each for each in done if each]

    def _forget(self) -> None:
        for task in self._measuring.values():
            task.cancel()
        self._measuring.clear()
        self._profiles.clear()

    async def _measure(self, name: str, keys: Keys, tracker: Tracker) -> Publication | None:
        """A profile that cannot be read keeps its old figures, which go stale, and stops no other."""
        try:
            measured = await self.link.run(measuring.measure(keys, tracker.histograms), _TIMEOUT)
        except FleetError as error:
            self._trouble(name, None if isinstance(error, UnknownProfile) else error)
            return None
        self._trouble(name, None)
        return tracker.advance(measured)

    def _lead(self, term: bytes | None) -> None:
        if term != self._term:
            # Another may have published meanwhile.
            self._forget()
            role = "leads, and publishes" if term else "no longer leads, and stands by"
            event(logging.INFO, "coordinator_role", f"coordinator {self.name} {role}", leading=bool(term))
        self._term = term

    def _trouble(self, subject: str, error: FleetError | None) -> None:
        """Logs each trouble once, and once more when it is over."""
        if error is None and subject in self._troubles:
            self._troubles.remove(subject)
            event(logging.INFO, "coordinator_recovered", f"reading {subject or 'Redis'} works again")
        elif error is not None and subject not in self._troubles:
            self._troubles.add(subject)
            event(logging.WARNING, "coordinator_trouble", f"{str(error).rstrip('.')}; trying again")
