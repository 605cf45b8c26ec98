"""The autoscaler's main loop, and how it stops."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence

from fleet.autoscaler.desired_workers import DesiredWorkers
from fleet.autoscaler.worker_group import WorkerGroup
from fleet.util.log_events import event

_READ_SECONDS = 0.5
_MAINTAIN_SECONDS = 0.1
# What a worker may take after its grace, to put jobs back and for its children to leave.
_EXIT_SECONDS = 20.0


class Autoscaler:
    def __init__(self, desired: DesiredWorkers, groups: Sequence[WorkerGroup], grace: float) -> None:
        self._desired = desired
        self._groups = {group.profile: group for group in groups}
        self._grace = grace
        self._stopping = False
        self._kill_at = float("inf")

    def on_signal(self) -> None:
        now, self._stopping = self._stopping, True
        self._kill_at = min(self._kill_at, time.monotonic() + (0 if now else self._grace) + _EXIT_SECONDS)
        message = "stopping running jobs now" if now else "stopping the workers; signal again to stop their jobs now"
        event(logging.INFO, "autoscaler_stopping", message)
        for group in self._groups.values():
            group.stop(now=now)

    async def run(self) -> None:
        """Runs until a signal has come and every worker has left. If it fails, the workers stop by themselves."""
        # Redis is read in a task of its own, so that an outage does not delay replacing or stopping workers.
        reading = asyncio.create_task(self._read())
        try:
            while not self._stopping or any(group.workers for group in self._groups.values()):
                await asyncio.sleep(_MAINTAIN_SECONDS)
                if reading.done():
                    reading.result()
                self._maintain()
        finally:
            reading.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await reading
        event(logging.INFO, "autoscaler_stopped", "the autoscaler and its workers have stopped")

    async def _read(self) -> None:
        try:
            while not self._stopping:
                for name, count in (await self._desired.read()).items():
                    self._groups[name].set_target(count)
                await asyncio.sleep(_READ_SECONDS)
        finally:
            await self._desired.close()

    def _maintain(self) -> None:
        for group in self._groups.values():
            group.maintain()
        if time.monotonic() > self._kill_at:
            self._kill_at = float("inf")
            for group in self._groups.values():
                group.kill()
