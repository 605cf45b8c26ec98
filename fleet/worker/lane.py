"""One profile on one worker. Its exchange loop settles finished jobs and claims new ones."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from fleet.client.profile import Profile
from fleet.errors import Unavailable
from fleet.store import work
from fleet.store.plans import Sender
from fleet.worker.alarm import Alarm
from fleet.worker.leases import Held, Leases
from fleet.worker.messages import Setup
from fleet.worker.pool import Pool, cpu_count
from fleet.worker.upkeep import Upkeep
from fleet.worker.uplink import Connections, Uplink
from fleet.worker.verdicts import Verdicts

_SHARED_SLOTS = 32


class Lane:
    def __init__(
        self,
        profile: Profile,
        connections: Connections,
        setup: Setup,
        *,
        worker: str,
        slots: int | None,
        poll_interval: float,
        on_quiet: Callable[[], None],
    ) -> None:
        self.profile = profile
        self.uplink = Uplink(connections, profile.app.backend.keys(profile.name), profile.settings)
        self.claiming = True
        self.claimed = 0
        self._connections = connections
        self._worker = worker
        self._slots = slots
        self._default_slots = cpu_count() if profile.executor == "process" else _SHARED_SLOTS
        self._budget = profile.settings.budget
        self._on_quiet = on_quiet
        self._alarm = Alarm()
        self._sender = Sender()
        self._verdicts = Verdicts(profile)
        self.pool = Pool(setup, self._verdicts, self._on_pool_change)
        self.leases = Leases(self.uplink, self._call_off)
        self._upkeep = Upkeep(self.uplink, poll_interval, self.poke)
        self._poked = True
        self._exchanging = False
        # From the last exchange: jobs that wait for this worker, and how many of them the budget admits.
        self._waiting = 0
        self._startable = 0

    @property
    def slots(self) -> int:
        return min(self._budget, self._default_slots) if self._slots is None else self._slots

    @property
    def quiet(self) -> bool:
        return not self.leases.held and not self._exchanging

    @property
    def drained(self) -> bool:
        return self.quiet and not self._poked and not self._waiting

    def poke(self, _message: object = None) -> None:
        """There may be work."""
        self._poked = True
        self._alarm.ring()

    def interrupt(self) -> None:
        """Stops every job, to be put back uncharged."""
        self.pool.stop(self.leases.held.values())
        self._alarm.ring()

    async def run(self, give_up_on: type[Unavailable]) -> None:
        await self.uplink.declare(give_up_on)
        self._connections.listener.subscribe(self.uplink.keys.wake, self.poke)
        await self._upkeep.step()
        async with asyncio.TaskGroup() as group:
            for loop in (self._exchange_loop, self.leases.renew, self.leases.guard, self._upkeep.run):
                group.create_task(loop())

    def _on_pool_change(self) -> None:
        self._alarm.ring()
        if not self.claiming:
            self._on_quiet()

    def _free_slots(self) -> int:
        return max(0, self.slots - self.pool.busy) if self.claiming else 0

    async def _exchange_loop(self) -> None:
        while True:
            seats = self.pool.seats(self._free_slots())
            # A worker that is full has nothing to ask, unless a new budget may have given it more slots.
            listens = self.claiming and (self.pool.busy < (self._slots or self._default_slots))
            if self._verdicts.pending or (self._poked and listens) or (self._startable and seats):
                await self._exchange(min(seats, work.MAX_EXCHANGE))
                continue
            if self.quiet:
                self._on_quiet()
            await self._alarm.wait()

    async def _exchange(self, free: int) -> None:
        batch = self._verdicts.next_batch()
        plan = partial(
            work.exchange,
            self.uplink.keys,
            self._sender.next(),
            worker=self._worker,
            tasks=self._verdicts.known_tasks,
            free=free,
            settle=batch,
        )
        self._poked, self._exchanging = False, True
        reply, sent = await self.uplink.persist(plan, patient=True)
        self._exchanging = False
        self.uplink.lease, self._budget = reply.lease, reply.budget
        self._waiting = 0 if reply.paused else reply.waiting
        self._startable = min(reply.waiting, reply.room)

        held = self.leases.held
        for token in reply.refused:
            if not held[token].lost:
                what = "had lost its lease, so its outcome from this worker was refused"
                self._verdicts.log(logging.WARNING, "outcome_refused", held[token].claim, what)
        for _, token, _, _ in batch:
            del held[token]
        if reply.claims:
            self._start(self.leases.take(reply.claims, sent))
        if self._startable:
            self.pool.prepare_for(min(self._startable, self._free_slots()))

    def _start(self, jobs: list[Held]) -> None:
        self.claimed += len(jobs)
        # A reply that was long in coming may carry leases that have passed to another worker.
        if self.claiming and time.monotonic() < jobs[0].stop_at:
            self.pool.start(list(filter(self._verdicts.may_start, jobs)))
        else:
            for job in jobs:
                self._verdicts.interrupted(job)

    def _call_off(self, jobs: list[Held], reason: str) -> None:
        for job in jobs:
            self._verdicts.log(logging.WARNING, "lease_lost", job.claim, f"is being stopped: {reason}")
        self.pool.stop(jobs)
        self._alarm.ring()
