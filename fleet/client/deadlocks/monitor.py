"""Checks this process's long waits, from the background loop. Only code that holds a lease has its waits checked.

Each check notes in Redis which leases are held by code that only waits, and what stands in its way. If that is other
such leases, it looks for a circle. The chosen holder of a circle gets the error once all the others have confirmed it.
"""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from fleet.client.deadlocks import obstacles
from fleet.client.deadlocks.asyncio_tasks import blocked_on_this_loop, blocked_with_their_loop
from fleet.client.deadlocks.obstacles import KeysOf
from fleet.client.deadlocks.search import Circle, Search
from fleet.client.deadlocks.waits import Blocked, Caller, JobIds, Wait, blocked_by_threads
from fleet.client.wait_modes import WaitMode, background_loop
from fleet.errors import FleetError, UnknownProfile
from fleet.store import published, waits
from fleet.store.waits import Lease, Obstacle, WaitRecord
from fleet.transport.plans import Plan
from fleet.util.log_events import event

if TYPE_CHECKING:
    from fleet.transport.connection_pools import AsyncPool

# A shorter wait causes no request.
LONG_WAIT_SECONDS = 0.5
CHECK_SECONDS = 1.0
# Once a circle has been seen, checks come faster for a while. The queue often holds more jobs that will wait.
_FAST_CHECK_SECONDS, _FAST_FOR_SECONDS = 0.15, 3.0
# How long another worker has to come, where that would end the deadlock. An autoscaler needs a coordinator.
WORKER_SECONDS, AUTOSCALER_SECONDS = 10.0, 300.0
# A coordinator that has published nothing for this long is taken to be gone.
_COORDINATOR_SECONDS = 60.0
# An event loop that takes longer to answer is at work.
_LOOP_SECONDS = 0.5
# These keep a process's share of its own CPU and of Redis's small, however many leases there are.
_PAUSE_PER_CPU_SECOND = 10
_PAUSE_PER_LEASE_READ, _LONGEST_SEARCH_PAUSE = 0.02, 30.0


@dataclass
class _Holder:
    """A lease of this process, for as long as its holder is in the same waits."""

    blocked: Blocked
    first_check: int
    obstacles: dict[Obstacle, str] = field(default_factory=dict)
    # The workers that it last found full of waiting jobs, and when it first found those.
    workers: dict[Obstacle, dict[str, int]] = field(default_factory=dict)
    lacks_workers_since: float = 0
    # The circle whose victim it is, as that was first seen.
    circle: Circle | None = None

    def record(self, check: int) -> WaitRecord:
        job = self.blocked.job
        reasons_to_spare = (
            not any(wait.can_fail for wait in self.blocked.waits),
            # The job that it waits for has work to lose too.
            all(obstacle.kind == "job" for obstacle in self.obstacles),
            # One with a time limit would fail anyway.
            not job or job._peek_time_left() is None,
        )
        rank = sum(reason << place for place, reason in enumerate(reversed(reasons_to_spare)))
        lacked_workers = round(time.monotonic() - self.lacks_workers_since, 3) if self.workers else 0
        return WaitRecord(check, self.first_check, list(self.obstacles), rank, lacked_workers)


class DeadlockMonitor:
    def __init__(self, pool: "AsyncPool", keys: KeysOf, timeout: float) -> None:
        self._pool = pool
        self._keys = keys
        self._timeout = timeout
        # Callers change these. The first has the slots that are held by a `with` block, and the second is ordered.
        self.slots: dict[Lease, Caller] = {}
        self._waits: dict[Wait, None] = {}
        self._had_waits = False
        # Only the background loop changes the rest.
        self._task: asyncio.Task[None] | None = None
        self._holders: dict[Lease, _Holder] = {}
        # The leases that may have a record in Redis.
        self._noted: set[Lease] = set()
        self._checks = 0
        self._fast_until = self._search_at = 0.0

    # In the caller

    @contextlib.contextmanager
    def watching(self, mode: WaitMode, job_ids: JobIds) -> Iterator[WaitMode]:
        wait = Wait(mode, job_ids)
        try:
            self._waits[wait], self._had_waits = None, True
            if self._task is None:
                background_loop().call_soon_threadsafe(self._start, context=contextvars.Context())
            yield wait
        finally:
            self._waits.pop(wait, None)

    # On the background loop

    def _start(self) -> None:
        self._task = self._task or asyncio.create_task(self._run())

    async def close(self) -> None:
        if task := self._task:
            task.cancel()
            await asyncio.wait([task])
            self._task = None

    async def _run(self) -> None:
        pause = min(LONG_WAIT_SECONDS, CHECK_SECONDS)
        while self._waits or self._had_waits:
            self._had_waits = False
            await asyncio.sleep(pause)
            began = time.thread_time()
            try:
                await self._check()
            except FleetError:
                # Nothing is certain until Redis answers again. The waits themselves tell their callers of an outage.
                self._holders = {}
            except Exception as error:
                self._holders = {}
                event(logging.ERROR, "deadlock_check_failed", f"the check for deadlocks failed: {error!r}")
            pause = _FAST_CHECK_SECONDS if time.monotonic() < self._fast_until else CHECK_SECONDS
            pause = max(pause, (time.thread_time() - began) * _PAUSE_PER_CPU_SECOND)
            self._had_waits = self._had_waits or bool(self._holders)
        self._task = None
        # A caller may have come just now, and found the task still there.
        if self._waits:
            self._start()

    async def _check(self) -> None:
        self._checks += 1
        before, self._holders = self._holders, {}
        for lease, blocked in (await self._find_blocked()).items():
            is_same = lease in before and before[lease].blocked == blocked
            self._holders[lease] = before[lease] if is_same else _Holder(blocked, self._checks)
        if not (self._holders or self._noted):
            return
        records = await self._pool.run(self._note_waits(), self._timeout)
        behind_others = {lease: record for lease, record in records.items() if record.obstacles}
        if behind_others and time.monotonic() >= self._search_at:
            await self._pool.run(self._search(behind_others), self._timeout)

    async def _find_blocked(self) -> dict[Lease, Blocked]:
        all_waits, slots, long_before = list(self._waits), self.slots.copy(), time.monotonic() - LONG_WAIT_SECONDS
        long_waits = [wait for wait in all_waits if wait.began <= long_before]
        loops = {task.get_loop() for wait in long_waits if not wait.blocking and (task := wait.caller.task)}
        found: dict[Lease, Blocked] = {}
        for on_loop in await asyncio.gather(*(self._ask_loop(loop, slots) for loop in loops)):
            found |= on_loop
        found = blocked_with_their_loop(list(self._waits)) | found
        found |= blocked_by_threads(list(self._waits), slots)
        return {lease: its for lease, its in found.items() if all(wait.began <= long_before for wait in its.waits)}

    async def _ask_loop(self, loop: asyncio.AbstractEventLoop, slots: dict[Lease, Caller]) -> dict[Lease, Blocked]:
        answer: Future[dict[Lease, Blocked]] = Future()

        def look() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(blocked_on_this_loop(list(self._waits), slots))
                except Exception as error:
                    answer.set_exception(error)

        # The loop may have been closed.
        with contextlib.suppress(RuntimeError, TimeoutError):
            loop.call_soon_threadsafe(look, context=contextvars.Context())
            return await asyncio.wait_for(asyncio.wrap_future(answer), _LOOP_SECONDS)
        return {}

    def _note_waits(self) -> Plan[dict[Lease, WaitRecord]]:
        wait_sets = {holder.blocked.waits for holder in self._holders.values()}
        job_ids = {its: chain.from_iterable([wait.job_ids() for wait in its]) for its in wait_sets}
        found = yield from obstacles.find(self._keys, job_ids)
        for holder in self._holders.values():
            if found[holder.blocked.waits].keys() != holder.obstacles.keys():
                holder.first_check = self._checks
            holder.obstacles = found[holder.blocked.waits]
        records = {lease: holder.record(self._checks) for lease, holder in self._holders.items()}
        self._noted |= records.keys()
        by_profile: dict[str, dict[Lease, WaitRecord | None]] = defaultdict(dict)
        for lease in self._noted:
            by_profile[lease.profile][lease] = records.get(lease)
        for profile, its in by_profile.items():
            # A job may wait through another app, whose Redis does not have its lease.
            with contextlib.suppress(UnknownProfile):
                yield from waits.note(self._keys(profile), its)
        self._noted = set(records)
        return records

    def _search(self, records: dict[Lease, WaitRecord]) -> Plan[None]:
        search = Search(self._keys)
        circles = [each for each in (yield from search.circles(records)) if each.records.keys() & records.keys()]
        for circle in circles:
            if not circle.workers or (yield from self._has_lacked_workers(circle)):
                self._fast_until = time.monotonic() + _FAST_FOR_SECONDS
                yield from self._fail_once_confirmed(circle)
        if time.monotonic() >= self._fast_until:
            self._search_at = time.monotonic() + min(search.leases_read * _PAUSE_PER_LEASE_READ, _LONGEST_SEARCH_PAUSE)

    def _has_lacked_workers(self, circle: Circle) -> Plan[bool]:
        """The longest wait counts, so that the next deadlock among the same jobs need not last as long."""
        for holder in filter(None, map(self._holders.get, circle.records)):
            if holder.workers != circle.workers:
                holder.workers, holder.lacks_workers_since = circle.workers, time.monotonic()
        if (seconds := max(record.lacked_workers for record in circle.records.values())) < WORKER_SECONDS:
            return False
        profiles = [obstacle.profile for obstacle in circle.workers]
        now, metrics = yield from published.read(self._keys(profiles[0]).namespace, profiles)
        has_coordinator = any(now - float(its["updated_at"]) < _COORDINATOR_SECONDS for its in metrics.values())
        return seconds >= AUTOSCALER_SECONDS or not has_coordinator

    def _fail_once_confirmed(self, circle: Circle) -> Plan[None]:
        if not (holder := self._holders.get(circle.victim)):
            return
        if not (holder.circle and circle.has_same_waits(holder.circle)):
            holder.circle = circle
        elif circle.was_checked_since(holder.circle):
            in_the_way = chain.from_iterable(record.obstacles for record in circle.records.values())
            if (yield from obstacles.raise_budgets(self._keys, in_the_way)):
                holder.circle = None
                return
            message = obstacles.explain(holder.obstacles)
            for wait in holder.blocked.waits:
                wait.fail(message)
