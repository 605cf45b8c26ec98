"""The child's end of its socket to the supervisor."""

import asyncio
import contextlib
import os
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from fleet.errors import FleetError
from fleet.executor import messages
from fleet.executor.frames import FrameReader, frame
from fleet.executor.messages import Report
from fleet.model.current import READ_TIME_LEFT
from fleet.model.definitions import App


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self._reader = FrameReader()
        self._sending = threading.Lock()
        # Adding to it takes no lock, so a job's thread never waits for another thread's write.
        self._held: deque[Report] = deque()
        # For a child in which more than one thread may read.
        self.reading = threading.Lock()
        # What `read_ahead` has read, and `receive` has yet to return.
        self.unreceived: list[Any] = []
        self.forked = False
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self.forked = True
        self.socket.close()

    def receive(self, *, wait: bool = True) -> list[Any] | None:
        """The messages that one read completes, or None once the supervisor has hung up.

        Unless it may `wait`, it raises BlockingIOError if there is nothing to read.
        """
        if self.unreceived:
            received, self.unreceived = self.unreceived, []
            return received
        return self._reader.receive(self.socket, 0 if wait else socket.MSG_DONTWAIT)

    def read_ahead(self) -> bool:
        """For a thread that wants to see what the usual reader has not come for. Returns whether it found more."""
        if not self.reading.acquire(blocking=False):
            return False
        known = len(self.unreceived)
        try:
            with contextlib.suppress(BlockingIOError):
                while (received := self._reader.receive(self.socket, socket.MSG_DONTWAIT)) is not None:
                    self.unreceived += received
            return len(self.unreceived) > known
        finally:
            self.reading.release()

    def watch(self, loop: asyncio.AbstractEventLoop, on_readable: Callable[[], None]) -> None:
        loop.add_reader(self.socket, on_readable)
        # uvloop makes a socket that it watches non-blocking, and a large report must wait for room.
        self.socket.setblocking(True)

    def exit_if_forked(self) -> None:
        """If a task forks and returns in both processes, only the original may report."""
        if self.forked:
            os._exit(0)

    def send_with_next(self, report: Report) -> None:
        """Saves a write, and a wake-up of the supervisor, when another report is sure to follow soon."""
        self._held.append(report)

    def send(self, *reports: Report) -> None:
        self.exit_if_forked()
        with self._sending:
            if self._held:
                reports = (*[self._held.popleft() for _ in range(len(self._held))], *reports)
            try:  # noqa: SIM105 - `suppress` would cost each job a microsecond
                self.socket.sendall(frame(reports))
            except ConnectionError:  # the supervisor has died, and the reaper is about to end this process
                pass


def send_progress(
    app: App, profile: str, channel: Channel | None, short_id: bytes, token: bytes, progress: bytes
) -> None:
    """A process that a task or an executor has started has no channel, so it writes straight to Redis."""
    with contextlib.suppress(OSError, FleetError):
        if channel and not channel.forked:
            channel.send(messages.report(messages.PROGRESS, token, progress))
        elif progress != READ_TIME_LEFT:
            app.backend.report_progress(profile, short_id, token, progress)


def send_last_note(app: App, profile: str, channel: Channel, short_id: bytes, token: bytes, note: bytes) -> None:
    """For a job that has ended. The note goes with its report."""
    if channel.forked:
        send_progress(app, profile, None, short_id, token, note)
    else:
        channel.send_with_next(messages.report(messages.PROGRESS, token, note))
