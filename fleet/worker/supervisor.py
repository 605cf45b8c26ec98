"""The worker's main process: runs a lane for each profile, and stops them in good order."""

import asyncio
import contextlib
import logging
import os
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleet.checks import show_duration
from fleet.client.app import Fleet
from fleet.client.profile import Profile
from fleet.errors import AccessDenied, FleetError, Unavailable
from fleet.store.plans import new_ids
from fleet.store.server import Server
from fleet.worker.lane import Lane
from fleet.worker.logs import event
from fleet.worker.messages import Setup
from fleet.worker.uplink import Connections

DEFAULT_GRACE = 25.0
DEFAULT_POLL_INTERVAL = 1.0
# After the grace. Together they stay under the 30 s after which Kubernetes sends SIGKILL.
_PUT_BACK_SECONDS = 3.0
_BURST_FAILED_STARTS = 3


@dataclass(frozen=True)
class WorkerOptions:
    slots: int | None = None
    poll_interval: float = DEFAULT_POLL_INTERVAL
    grace: float = DEFAULT_GRACE
    burst: bool = False
    log_level: str = "info"
    log_format: str = "text"


def _worker_name() -> str:
    host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)
    return f"{host}:{os.getpid()}:{new_ids(1)[0][:4]}"


class Supervisor:
    """Make it on the loop that will run it. `spec` tells the children how to import `app`."""

    def __init__(self, app: Fleet, spec: str, profiles: Sequence[Profile], options: WorkerOptions) -> None:
        self.name = _worker_name()
        self._options = options
        self._connections = Connections(Server(app.backend.address))
        self._changed = asyncio.Event()
        self._stop_requests = 0
        self._lanes = [
            Lane(
                profile,
                self._connections,
                Setup(
                    app=spec,
                    url=app.backend.address.url,
                    profile=profile.name,
                    executor=profile.executor,
                    log_level=options.log_level,
                    log_format=options.log_format,
                ),
                worker=self.name,
                slots=options.slots,
                poll_interval=options.poll_interval,
                on_quiet=self._changed.set,
            )
            for profile in profiles
        ]

    def request_stop(self) -> None:
        """The first call lets running jobs finish within the grace. The second stops them now."""
        self._stop_requests += 1
        for lane in self._lanes:
            lane.claiming = False
        self._changed.set()

    async def run(self) -> None:
        serving = ", ".join(
            f"{lane.profile.name} ({lane.slots} {lane.profile.executor} slots)" for lane in self._lanes
        )
        message = f"worker {self.name} serves {serving} from {self._connections.address}"
        event(logging.INFO, "worker_started", message, worker=self.name)
        # A worker may start before Redis does. One that is meant to finish should not wait for ever.
        give_up_on = Unavailable if self._options.burst else AccessDenied
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(lane.run(give_up_on)) for lane in self._lanes]
                await (self._until_drained() if self._options.burst else self._until(lambda: False, 1))
                await self._stop()
                for task in tasks:
                    task.cancel()
        except* FleetError as errors:
            raise _first(errors) from None
        finally:
            for lane in self._lanes:
                lane.claiming = False
                lane.interrupt()
                lane.pool.close()
            await self._until(lambda: all(lane.pool.empty for lane in self._lanes), 3, _PUT_BACK_SECONDS)
            await self._connections.close()
        event(logging.INFO, "worker_stopped", f"worker {self.name} has stopped", worker=self.name)

    async def _until(
        self, done: Callable[[], bool], stop_requests: int, timeout: float | None = None
    ) -> bool:
        """Waits for `done`, but only until that many stops have been requested."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not done() and self._stop_requests < stop_requests:
                    self._changed.clear()
                    await self._changed.wait()
        return done()

    async def _until_drained(self) -> None:
        """A job may submit to a profile that had already run dry, so it takes one clean look at them all."""
        claimed = -1
        while await self._until(self._all_drained, 1):
            if claimed == (claimed := sum(lane.claimed for lane in self._lanes)):
                return
            for lane in self._lanes:
                lane.poke()

    def _all_drained(self) -> bool:
        for lane in self._lanes:
            if lane.pool.failed_starts >= _BURST_FAILED_STARTS:
                raise FleetError(f"the children of profile {lane.profile.name} cannot start")
        return all(lane.drained for lane in self._lanes)

    async def _stop(self) -> None:
        lanes, grace = self._lanes, self._options.grace
        for lane in lanes:
            lane.claiming = False
        if running := sum(lane.pool.busy for lane in lanes):
            message = (
                f"stopping: {running} running jobs get {show_duration(grace)}; signal again to stop them now"
            )
            event(logging.INFO, "worker_stopping", message, worker=self.name, running=running)
        await self._until(lambda: not any(lane.leases.held for lane in lanes), 2, grace)
        if running := sum(lane.pool.busy for lane in lanes):
            event(logging.WARNING, "jobs_put_back", f"putting {running} running jobs back", count=running)
        for lane in lanes:
            lane.interrupt()

        def settled() -> bool:
            return all(lane.quiet or (not lane.leases.held and lane.uplink.down_since) for lane in lanes)

        await self._until(settled, 3, _PUT_BACK_SECONDS)
        if unsettled := sum(len(lane.leases.held) for lane in lanes):
            message = f"{unsettled} jobs could not be handed back to Redis; they run again after their lease"
            event(logging.WARNING, "jobs_unsettled", message, count=unsettled)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
