"""Limits how often the progress of jobs is passed on."""

import threading
import time
from collections.abc import Callable

from fleet.model.current import READ_TIME_LEFT
from fleet.util.host import start_thread

_PROGRESS_SECONDS = 0.1

# Takes a job's id, its token and its progress.
ProgressSink = Callable[[bytes, bytes, bytes], None]


class ProgressThrottle:
    """Passes jobs' progress on a few times a second, however often they report it."""

    def __init__(self, send: ProgressSink) -> None:
        self._send = send
        self.unsent: dict[bytes, tuple[bytes, bytes]] = {}
        self._lock = threading.Lock()
        self._sending = False

    def note(self, short_id: bytes, token: bytes, progress: bytes) -> None:
        with self._lock:
            if self._sending:
                self.unsent[token] = short_id, progress
                return
            self._sending = True
        # The first goes at once, because the job may hold the GIL from here on.
        self._send(short_id, token, progress)
        if not start_thread(self._follow_up, "fleet-progress"):
            self._sending = False

    def note_time_read(self, short_id: bytes, token: bytes) -> None:
        """A job sends this only once, and it must arrive even if the job is killed."""
        self._send(short_id, token, READ_TIME_LEFT)

    def flush(self, token: bytes) -> None:
        """A job's last progress must arrive before its report."""
        with self._lock:
            if last := self.unsent.pop(token, None):
                self._send(last[0], token, last[1])

    def _follow_up(self) -> None:
        while True:
            time.sleep(_PROGRESS_SECONDS)
            with self._lock:
                if not self.unsent:
                    self._sending = False
                    return
                for token, (short_id, progress) in self.unsent.items():
                    self._send(short_id, token, progress)
                self.unsent.clear()
