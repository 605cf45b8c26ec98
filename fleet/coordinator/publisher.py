"""The coordinator's loop: takes the lead if it can, and then measures and publishes every second."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping, Sequence

from fleet.coordinator.metrics_tracker import MetricsTracker
from fleet.coordinator.next_steps import due_steps
from fleet.coordinator.published_metrics import POINTS_KEPT
from fleet.engine.refusals import Refusals
from fleet.errors import AccessDenied, FleetError, UnknownProfile
from fleet.store import measuring, profiles, published
from fleet.store.keys import Keys
from fleet.store.measuring import Due
from fleet.store.published import Publication
from fleet.transport.address import Address
from fleet.transport.connection_pools import AsyncPool
from fleet.transport.server import Server
from fleet.util.ids import process_name
from fleet.util.log_events import event

PASS_SECONDS = 1.0
LEASE_SECONDS = 5.0
_TIMEOUT = 2.0
# How long a pass waits for its measurements.
_MEASURE_SECONDS = 0.8 * PASS_SECONDS


class Publisher:
    """Must be made on the event loop that runs it."""

    def __init__(self, address: Address, namespace: str) -> None:
        self.name = process_name()
        self.namespace = namespace
        self._pool = AsyncPool(Server(address))
        # When Redis last answered this loop, on the monotonic clock.
        self.passed_at: float | None = None
        # Identifies this spell as the leader, so that Redis can refuse a deposed one. None while standing by.
        self._term: bytes | None = None
        self._profiles: dict[str, tuple[Keys, MetricsTracker]] = {}
        self._measuring: dict[str, asyncio.Task[Publication | None]] = {}
        self._failing: set[str] = set()

    async def run(self) -> None:
        """Runs until it is cancelled. Then it gives up the lead, so that another takes over at once."""
        refusals = Refusals()
        try:
            while True:
                started = time.monotonic()
                try:
                    await self.run_pass()
                    refusals.note(None)
                    self._log_change("", None)
                except FleetError as error:
                    if isinstance(error, AccessDenied) and self.passed_at is None:
                        raise
                    refusals.note(error)
                    self._log_change("", error)
                await asyncio.sleep(max(0.05, started + PASS_SECONDS - time.monotonic()))
        finally:
            self._reset_trackers()
            if self._term:
                with contextlib.suppress(FleetError):
                    await self._pool.run(published.lead(self.namespace, self.name, 0), 0.5)
            await self._pool.close()

    async def run_pass(self) -> None:
        self._set_term(await self._pool.run(published.lead(self.namespace, self.name, LEASE_SECONDS), _TIMEOUT))
        if term := self._term:
            names = await self._pool.run(profiles.names(self.namespace), _TIMEOUT)
            for name in self._profiles.keys() - set(names):
                await self._forget(name)
            if new := [name for name in names if name not in self._profiles]:
                _, before = await self._pool.run(published.read(self.namespace, new), _TIMEOUT)
                self._profiles |= {
                    name: (Keys(self.namespace, name), MetricsTracker(before.get(name, {}))) for name in new
                }
            publications = await self._measure_all(names)
            if not await self._pool.run(published.publish(self.namespace, term, POINTS_KEPT, publications), _TIMEOUT):
                self._set_term(None)
        self.passed_at = time.monotonic()

    async def _forget(self, name: str) -> None:
        """For a profile that is no longer listed. One that is declared again under its name starts afresh."""
        keys, _ = self._profiles.pop(name)
        self._failing.discard(name)
        if task := self._measuring.pop(name, None):
            task.cancel()
        # The last pass may have published it just after it was deleted. If Redis has lost only the list, the profile
        # still has work, and its scale lists must stay.
        with contextlib.suppress(FleetError):
            if not await self._pool.run(profiles.is_declared(keys), _TIMEOUT):
                await self._pool.run(published.delete(self.namespace, name), _TIMEOUT)

    async def _measure_all(self, names: list[str]) -> list[Publication]:
        """Does not wait for a slow shard, whose metrics are published by the pass in which they arrive."""
        steps = self._due_steps(names)
        for name in names:
            if name not in self._measuring:
                self._measuring[name] = asyncio.create_task(self._measure(name, steps.get(name, {})))
        if self._measuring:
            await asyncio.wait(self._measuring.values(), timeout=_MEASURE_SECONDS)
        done = [self._measuring.pop(name).result() for name, task in list(self._measuring.items()) if task.done()]
        return [each for each in done if each]

    def _due_steps(self, names: list[str]) -> dict[str, dict[str, list[Due]]]:
        """As of the last pass, since a flow's home, its running steps and its next may each be on another shard."""
        trackers = {name: self._profiles[name][1].scaling for name in names if name not in self._failing}
        found = (steps for each in trackers.values() if each.measured for steps in each.measured.next_steps)
        return due_steps(found, {name: each.load for name, each in trackers.items() if each.load})

    def _reset_trackers(self) -> None:
        for task in self._measuring.values():
            task.cancel()
        self._measuring.clear()
        self._profiles.clear()

    async def _measure(self, name: str, steps: Mapping[str, Sequence[Due]]) -> Publication | None:
        """A profile that cannot be read keeps its old metrics, which go stale. The others are still published."""
        keys, tracker = self._profiles[name]
        lead = tracker.scaling.load.lead if tracker.scaling.load else 0
        try:
            measured = await self._pool.run(measuring.measure(keys, tracker.histograms, lead), _TIMEOUT)
        except FleetError as error:
            self._log_change(name, None if isinstance(error, UnknownProfile) else error)
            return None
        self._log_change(name, None)
        return tracker.advance(measured, steps)

    def _set_term(self, term: bytes | None) -> None:
        if term != self._term:
            # Another coordinator may have published meanwhile, and the trackers must start from that.
            self._reset_trackers()
            role = "leads, and publishes" if term else "no longer leads, and stands by"
            event(logging.INFO, "coordinator_role", f"coordinator {self.name} {role}", leading=bool(term))
        self._term = term

    def _log_change(self, subject: str, error: FleetError | None) -> None:
        """Logs when reading a profile, or Redis if `subject` is empty, begins to fail and when it works again."""
        if error is None and subject in self._failing:
            self._failing.remove(subject)
            event(logging.INFO, "coordinator_recovered", f"reading {subject or 'Redis'} works again")
        elif error is not None and subject not in self._failing:
            self._failing.add(subject)
            event(logging.WARNING, "coordinator_trouble", f"{str(error).rstrip('.')}; trying again")
