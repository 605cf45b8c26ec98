"""Passes jobs' progress on, a few times a second however often they report it."""

import threading
import time
from collections.abc import Callable

from fleet.util.host import start_thread

_SECONDS = 0.1

# Takes a job's id, its token and its progress.
Sink = Callable[[bytes, bytes, bytes], None]


class Throttle:
    def __init__(self, send: Sink) -> None:
        self._send = send
        self.unsent: dict[bytes, tuple[bytes, bytes]] = {}
        self._lock = threading.Lock()
        self._sending = False

    def note(self, short_id: bytes, token: bytes, mark: bytes) -> None:
        with self._lock:
            if self._sending:
                self.unsent[token] = short_id, mark
                return
            self._sending = True
        # The first goes at once, as the job may hold the GIL from here on.
        self._send(short_id, token, mark)
        if not start_thread(self._follow_up, "fleet-progress"):
            self._sending = False

    def flush(self, token: bytes) -> None:
        """A job's last word must arrive before its report."""
        with self._lock:
            if last := self.unsent.pop(token, None):
                self._send(last[0], token, last[1])

    def _follow_up(self) -> None:
        while True:
            time.sleep(_SECONDS)
            with self._lock:
                if not self.unsent:
                    self._sending = False
                    return
                for token, (short_id, mark) in self.unsent.items():
                    self._send(short_id, token, mark)
                self.unsent.clear()
