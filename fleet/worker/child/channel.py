"""The child's end of its socket to the supervisor."""

import os
import socket
import threading
from collections.abc import Iterable
from typing import Any

from fleet.worker import messages


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self._reader = messages.reader()
        self._buffer = memoryview(bytearray(messages.READ_SIZE))
        self._sending = threading.Lock()
        self._forked = False
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._forked = True
        self.socket.close()

    def receive(self) -> list[Any] | None:
        """The messages that one read completes, or None once the supervisor has hung up."""
        if not (size := self.socket.recv_into(self._buffer)):
            return None
        self._reader.feed(self._buffer[:size])
        return list(self._reader)

    def send(self, reports: Iterable[messages.Report]) -> None:
        if self._forked:
            # A task forked, and the copy returned as well. Only the original reports.
            os._exit(0)
        data = b"".join(map(messages.pack, reports))
        with self._sending:
            self.socket.sendall(data)
