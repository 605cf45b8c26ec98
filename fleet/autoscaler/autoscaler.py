"""The autoscaler from start to stop."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence

from fleet.autoscaler.desired_workers import Targets
from fleet.autoscaler.worker_group import WorkerGroup
from fleet.util.log_events import event

_READ_SECONDS = 0.5
_MAINTAIN_SECONDS = 0.1
# What a worker may take after its grace, to put jobs back and for its children to leave.
_EXIT_SECONDS = 20.0


class Autoscaler:
    def __init__(self, targets: Targets, crews: Sequence[WorkerGroup], grace: float) -> None:
        self._targets = targets
        self._crews = {crew.profile: crew for crew in crews}
        self._grace = grace
        self._stopping = False
        self._kill_at = float("inf")

    def on_signal(self) -> None:
        now, self._stopping = self._stopping, True
        self._kill_at = min(self._kill_at, time.monotonic() + (0 if now else self._grace) + _EXIT_SECONDS)
        message = "stopping running jobs now" if now else "stopping the workers; signal again to stop their jobs now"
        event(logging.INFO, "autoscaler_stopping", message)
        for crew in self._crews.values():
            crew.stop(now=now)

    async def run(self) -> None:
        """Until a signal has come and every worker has left. Should it fail, they stop by themselves."""
        # Apart, so that a Redis that does not answer delays no replacement and no stop.
        reading = asyncio.create_task(self._read())
        try:
            while not self._stopping or any(crew.workers for crew in self._crews.values()):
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
                for name, desired in (await self._targets.read()).items():
                    self._crews[name].aim_for(desired)
                await asyncio.sleep(_READ_SECONDS)
        finally:
            await self._targets.close()

    def _maintain(self) -> None:
        for crew in self._crews.values():
            crew.maintain()
        if time.monotonic() > self._kill_at:
            self._kill_at = float("inf")
            for crew in self._crews.values():
                crew.kill()
