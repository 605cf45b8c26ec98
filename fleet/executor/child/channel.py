"""The child's end of its socket to the supervisor."""

import os
import socket
import threading
from typing import Any

from fleet.executor import messages


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self._reader = messages.reader()
        self._buffer = memoryview(bytearray(messages.READ_SIZE))
        self._pack = messages.packer()
        self._sending = threading.Lock()
        self.forked = False
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self.forked = True
        self.socket.close()

    def receive(self) -> list[Any] | None:
        """The messages that one read completes, or None once the supervisor has hung up."""
        try:
            size = self.socket.recv_into(self._buffer)
        except ConnectionError:
            size = 0
        if not size:
            return None
        self._reader.feed(self._buffer[:size])
        return list(self._reader)

    def leave_if_forked(self) -> None:
        """If a task forks and the copy returns as well, only the original reports."""
        if self.forked:
            os._exit(0)

    def send(self, *reports: messages.Report) -> None:
        self.leave_if_forked()
        with self._sending:
            try:  # noqa: SIM105 - `suppress` would cost each job a microsecond
                self.socket.sendall(b"".join(map(self._pack, reports)))
            except ConnectionError:  # the supervisor has died, and the keeper is about to end this process
                pass
