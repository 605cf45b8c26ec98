"""Tells Redis, in batches, which large values have been read, so that it may drop them when memory is short."""

import contextlib
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from fleet.client.wait_modes import before_exit
from fleet.errors import FleetError
from fleet.store import jobs
from fleet.store.keys import Keys

if TYPE_CHECKING:
    from fleet.transport.connection_pools import BlockingPool

# How long read marks are gathered before they are sent.
_GATHER_SECONDS = 0.02


class ReadMarks:
    def __init__(self, pool: "BlockingPool", timeout: float) -> None:
        self._pool = pool
        self._timeout = timeout
        self._lock = threading.Lock()
        self._unsent: dict[str, set[str]] = {}

    def add(self, keys: Keys, short_id: str) -> None:
        # A daemon thread that reads on and on must not keep the process from exiting.
        if threading.current_thread().daemon and not threading.main_thread().is_alive():
            return
        with self._lock:
            is_first = keys.profile not in self._unsent
            self._unsent.setdefault(keys.profile, set()).add(short_id)
        if is_first and not before_exit(partial(self._send, keys)):
            self._take(keys)

    def discard(self, keys: Keys, short_id: str) -> None:
        """For a job that is being forgotten. Its mark could otherwise land on a later job with the same id."""
        with self._lock:
            self._unsent.get(keys.profile, set()).discard(short_id)

    def _take(self, keys: Keys) -> list[str]:
        with self._lock:
            return list(self._unsent.pop(keys.profile))

    def _send(self, keys: Keys) -> None:
        time.sleep(_GATHER_SECONDS)
        # If a mark is lost, the value is only kept for its full time.
        with contextlib.suppress(FleetError):
            self._pool.run(jobs.mark_read(keys, self._take(keys)), self._timeout)
