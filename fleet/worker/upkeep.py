"""A profile's slow loop: recovery, expiry, and the poll behind the wake-ups."""

import logging
import time
from collections.abc import Callable

from fleet.store import work
from fleet.store.plans import Plan
from fleet.worker.alarm import Alarm
from fleet.worker.logs import event
from fleet.worker.uplink import MAX_BACK_OFF, Uplink


class Upkeep:
    def __init__(self, uplink: Uplink, poll_interval: float, on_startable: Callable[[], None]) -> None:
        self._uplink = uplink
        self._poll_interval = poll_interval
        self._on_startable = on_startable
        self._alarm = Alarm()

    async def run(self) -> None:
        while True:
            await self._alarm.wait()
            await self.step()

    async def step(self) -> None:
        tended, _ = await self._uplink.persist(self._plan)
        self._uplink.lease = tended.lease
        self._alarm.ring_by(time.monotonic() + min(self._poll_interval, tended.next_in))
        profile = self._uplink.keys.profile
        if tended.recovered:
            message = f"put back {tended.recovered} jobs of profile {profile} whose leases ran out"
            event(logging.WARNING, "leases_recovered", message, profile=profile, count=tended.recovered)
        if tended.given_up:
            message = (
                f"{tended.given_up} jobs of profile {profile} failed: for a day, no worker knew their task"
            )
            event(logging.ERROR, "tasks_unknown", message, profile=profile, count=tended.given_up)
        if tended.startable:
            self._on_startable()

    def _plan(self) -> Plan[work.Tended]:
        # After an outage every lease has run out, though their workers are alive and may hold outcomes.
        # They get the time that it takes to reconnect, before their jobs are run a second time.
        settled = time.monotonic() > self._uplink.restored_at + MAX_BACK_OFF
        return work.tend(self._uplink.keys, recover=settled and self._uplink.down_since is None)
