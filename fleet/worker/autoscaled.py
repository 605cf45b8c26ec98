"""A worker's side of being run by the autoscaler."""

import asyncio
import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fleet.api.app import Fleet
from fleet.executor.child_process import AppSpec
from fleet.worker.control_channel import ControlChannel, ControlMessage, WorkerStatus
from fleet.worker.options import WorkerOptions
from fleet.worker.supervisor import Supervisor

_LOOK_SECONDS = 0.1


class Instructions:
    """The worker's end of its tether, and what it has been told so far."""

    def __init__(self, descriptor: int) -> None:
        self.control_channel = ControlChannel(socket.socket(fileno=descriptor))
        # The autoscaler wrote the URL before it started this process.
        url, *self._early = self.control_channel.receive()
        self.url: str = url

    def orders(self) -> list[ControlMessage]:
        """To lose the autoscaler is to be told to stop."""
        orders, self._early = self._early + self.control_channel.receive(), []
        return [*map(ControlMessage, orders), *([ControlMessage.STOP] if self.control_channel.cut else [])]

    @contextmanager
    def exit_if_cut(self) -> Iterator[None]:
        """For the import of the app, which may never end, and during which there is no job to lose."""
        over, hang_up = threading.Event(), select.poll()
        hang_up.register(self.control_channel.end, select.POLLHUP)

        def watch() -> None:
            while not over.wait(_LOOK_SECONDS):
                if hang_up.poll(0):
                    os._exit(0)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()


class TetheredSupervisor(Supervisor):
    def __init__(self, app: Fleet, app_spec: AppSpec, options: WorkerOptions, instructions: Instructions) -> None:
        super().__init__(app, app_spec, options)
        self._instructions = instructions
        self._draining = False
        self._signalled = False
        self._reported: WorkerStatus | None = None

    def on_signal(self) -> None:
        """A service manager signals the autoscaler and its workers alike, which is one request and not two."""
        self.stop(0 if self._signalled else self._options.grace)
        self._signalled = True

    async def run(self) -> None:
        # Before the first claim, since the autoscaler may have changed its mind meanwhile.
        self._look()
        following = asyncio.create_task(self._follow())
        try:
            await super().run()
        finally:
            following.cancel()

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            self._look()

    def _look(self) -> None:
        for order in self._instructions.orders():
            if order in (ControlMessage.DRAIN, ControlMessage.RESUME):
                self._set_draining(order is ControlMessage.DRAIN)
            else:
                self._stop_within(self._options.grace if order is ControlMessage.STOP else 0)
        if self._draining and not self._stopping and all(consumer.quiet for consumer in self.consumers):
            self.stop(float("inf"))
        report = WorkerStatus(sum(consumer.pool.busy for consumer in self.consumers), self._stopping)
        if report != self._reported:
            self._instructions.control_channel.send(report)
            self._reported = report

    def _stop_within(self, grace: float) -> None:
        if not grace or self._stop_by == float("inf"):
            self.stop(grace)

    def _set_draining(self, draining: bool) -> None:
        self._draining = draining
        for consumer, upkeep in self.consumers.items():
            consumer.stopping = draining or self._stopping
            consumer.poke()
            upkeep.beat_now()
