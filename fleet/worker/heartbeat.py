"""A lane's slow loop: its heartbeat, recovery and expiry, and the poll behind the wake-ups."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from fleet.admin.narration import HELD_BY_RESULTS
from fleet.engine import reporting
from fleet.engine.session import MAX_BACK_OFF
from fleet.store import formats, profiles, work, workers
from fleet.store.senders import Sender
from fleet.transport.plans import Plan
from fleet.util.alarm import Alarm
from fleet.util.log_events import event
from fleet.worker.consumer import Lane

# A silent worker is listed for this long, or for a shorter lease. It beats three times as often.
_LIVE_SECONDS = 15.0
_JOBS_LISTED = 10
_RELIST_SECONDS = 60.0
_REMINDER_SECONDS = 60.0
# A caller that waits for a job gets this long to run its on_error, once it has expired.
_CALLERS_FIRST = 0.5
# Between two batches of expired jobs, so that the log and the listeners keep up.
_REPORT_PAUSE = 0.02
_EPOCH = time.monotonic()


class Upkeep:
    def __init__(self, lane: Lane, obey: Callable[[Lane, dict[str, Any]], None]) -> None:
        self._lane = lane
        self._uplink = lane.uplink
        self._obey = obey
        self._obeyed = ""
        self._alarm = Alarm()
        self._poll_at = 0.0
        self._claimed = 0
        self._remind_at = 0.0
        self._sender = Sender()

    def beat_now(self) -> None:
        self._alarm.ring()

    def on_message(self, message: bytes | None) -> None:
        if not (message and message.startswith(b"orders ")):
            self._lane.on_message(message)
        elif message.decode().removeprefix("orders ") == self._lane.worker:
            self.beat_now()

    async def run(self) -> None:
        while True:
            await self._alarm.wait()
            await self.step()

    async def stay_listed(self) -> None:
        """On a Cluster, the list of profiles may be on a shard that is down, or that has lost it."""
        while True:
            listed = await self._uplink.attempt(profiles.enlist(self._uplink.keys), 2)
            await asyncio.sleep(_RELIST_SECONDS if listed else MAX_BACK_OFF)

    async def step(self) -> None:
        lane = self._lane
        tended, _ = await self._uplink.persist(self._plan)
        self._uplink.lease, now = tended.lease, time.monotonic()
        if now >= self._poll_at:
            # All of a worker's lanes poll at the same moment, which costs far less than each waking it.
            self._poll_at = now + lane.poll_interval - (now - _EPOCH) % lane.poll_interval
            if tended.waiting:
                lane.poke()
        self._alarm.ring_by(min(self._poll_at, now + min(tended.next_in, self._live_for() / 3)))
        reporting.log_upkeep(lane.profile.name, tended)
        if tended.held_by_results and now >= self._remind_at:
            self._remind_at = now + _REMINDER_SECONDS
            message = f"profile {lane.profile.name}: {HELD_BY_RESULTS}"
            event(logging.WARNING, "held_by_results", message, profile=lane.profile.name)
        if tended.has_expired:
            took = not lane.error_hooks.behind and (await self._uplink.persist(self._reporting(_CALLERS_FIRST)))[0]
            self._alarm.ring_by(time.monotonic() + (_REPORT_PAUSE if took else _CALLERS_FIRST / 2))
        lane.expect_upkeep(tended.in_grace or tended.has_expired)
        if tended.orders:
            self._obeyed = tended.orders.pop("serial")
            self._obey(lane, tended.orders)
            self.beat_now()

    async def leave(self) -> None:
        """Reports the jobs that have just expired, as no other worker may come, and takes this one off the list."""
        if await self._uplink.attempt(workers.leave(self._uplink.keys, self._lane.domain, self._lane.worker), 1):
            await self._uplink.attempt(self._reporting(0)(), 1)

    def _reporting(self, older_than: float) -> Callable[[], Plan[bool]]:
        """A plan that reports some expired jobs, and says whether there were any."""
        lane, request = self._lane, self._sender.next()

        def plan() -> Plan[bool]:
            expired = yield from work.take_expired(self._uplink.keys, request, older_than, lane.station.tasks)
            reporting.report_expired(
                lane.profile.name, expired, lane.station.tasks, lane.audience, lane.error_hooks.call
            )
            return bool(expired.jobs)

        return plan

    def _live_for(self) -> float:
        return min(self._uplink.lease, _LIVE_SECONDS)

    def _plan(self) -> Plan[work.Tended]:
        lane, name = self._lane, self._lane.profile.name
        running = (job.claim.id.decode() for job in lane.station.leases.held.values() if job.running)
        card = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "state": "draining" if lane.stopping else "paused" if lane.paused else "active",
            "executor": lane.profile.executor,
            "running": lane.station.busy,
            "jobs": [formats.job_id(name, short_id) for short_id in islice(running, _JOBS_LISTED)],
        }
        if trouble := lane.pool.trouble:
            card["trouble"] = trouble
        active, self._claimed = lane.claimed > self._claimed, lane.claimed
        beat = work.Beat(lane.worker, self._live_for(), lane.accepting, lane.slots, active, card, self._obeyed)
        return work.tend(self._uplink.keys, domain=lane.domain, beat=beat)
