"""The supervisor of a worker that `fleet autoscale` or `--reload` has started, which follows its control channel."""

import asyncio
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fleet.client.backend import Backend
from fleet.errors import ConfigError
from fleet.executor.child_process import AppSpec
from fleet.model.definitions import ProfileDef
from fleet.worker.consumer import Consumer
from fleet.worker.control_channel import ControlChannel, ControlMessage, WorkerStatus
from fleet.worker.options import WorkerOptions
from fleet.worker.supervisor import Supervisor

_POLL_SECONDS = 0.1
_REPEAT_SECONDS = 1.0


class ControlInbox:
    """The worker's end of the control channel. It is opened before the app is imported, and keeps early messages."""

    def __init__(self, descriptor: int) -> None:
        self.control_channel = ControlChannel(socket.socket(fileno=descriptor))
        # The autoscaler wrote the URL before it started this process.
        url, *self._early = self.control_channel.receive()
        self.url: str | None = url

    def take(self) -> list[ControlMessage]:
        """The messages since the last call. If the autoscaler has gone, that counts as STOP."""
        messages, self._early = self._early + self.control_channel.receive(), []
        return [*map(ControlMessage, messages), *([ControlMessage.STOP] if self.control_channel.closed else [])]

    @contextmanager
    def exit_if_closed(self) -> Iterator[None]:
        """Exits at once if the autoscaler goes. For the app's import, which may hang and has no job to lose."""
        over, hang_up = threading.Event(), select.poll()
        hang_up.register(self.control_channel.end, select.POLLHUP)

        def watch() -> None:
            while not over.wait(_POLL_SECONDS):
                if hang_up.poll(0):
                    os._exit(0)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()


class AutoscaledSupervisor(Supervisor):
    def __init__(self, backend: Backend, app_spec: AppSpec, options: WorkerOptions, inbox: ControlInbox) -> None:
        super().__init__(backend, app_spec, options)
        self._inbox = inbox
        # The autoscaler has locked them for this worker. `--reload` has not, and sends no URL.
        self._locks_gpus = not inbox.url
        self._draining = False
        self._signalled = False
        self._last_status: WorkerStatus | None = None
        self._repeat_at = 0.0
        # For consumers whose devices the autoscaler may have given to other workers too.
        self._most_slots: dict[Consumer, int] = {}

    def add(self, profile: ProfileDef, domain: str, slots: int | None, poll_interval: float) -> Consumer:
        consumer = super().add(profile, domain, slots, poll_interval)
        if not self._locks_gpus and consumer.gpus and consumer.gpus.size < 1 and profile.executor == "process":
            self._most_slots[consumer] = consumer.slots
        return consumer

    def apply_instructions(self, consumer: Consumer, instructions: dict[str, Any]) -> None:
        if (most := self._most_slots.get(consumer)) and (instructions.get("slots") or 0) > most:
            raise ConfigError(f"the autoscaler has given this worker room on the GPUs for only {most}")
        super().apply_instructions(consumer, instructions)

    def on_signal(self) -> None:
        """A service manager signals the autoscaler and its workers alike, so its signal and the STOP count as one."""
        if self._signalled:
            self._kill_at = 0
        self.stop(0 if self._signalled else self._options.grace)
        self._signalled = True

    async def run(self) -> None:
        # Before the first claim, since the autoscaler may have changed its mind meanwhile.
        self._poll()
        following = asyncio.create_task(self._follow())
        try:
            await super().run()
        finally:
            following.cancel()

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self._poll()

    def _poll(self) -> None:
        for message in self._inbox.take():
            if message in (ControlMessage.DRAIN, ControlMessage.RESUME):
                self._set_draining(message is ControlMessage.DRAIN)
            else:
                if message is ControlMessage.STOP_NOW:
                    self._kill_at = 0
                self._stop_within(self._options.grace if message is ControlMessage.STOP else 0)
        if self._draining and not self.stopping and all(consumer.runner.quiet for consumer in self.consumers):
            self.stop(float("inf"))
        pools = [consumer.pool for consumer in self.consumers]
        busy, loading = sum(pool.busy for pool in pools), any(pool.loading for pool in pools)
        lease = max((consumer.session.lease for consumer in self.consumers), default=0)
        status = WorkerStatus(busy, self.stopping, loading, lease)
        if status != self._last_status or time.monotonic() >= self._repeat_at:
            self._inbox.control_channel.send(status)
            self._last_status, self._repeat_at = status, time.monotonic() + _REPEAT_SECONDS

    def _stop_within(self, grace: float) -> None:
        if not grace or self._stop_by == float("inf"):
            self.stop(grace)

    def _set_draining(self, draining: bool) -> None:
        self._draining = draining
        for consumer, heartbeat in self.consumers.items():
            consumer.stopping = draining or self.stopping
            consumer.wake()
            heartbeat.beat_now()
