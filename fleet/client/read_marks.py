"""Tells Redis, in batches, which large values have been read, so that it may drop them when memory is short."""

import contextlib
import os
import threading
import time
from functools import partial
from typing import TYPE_CHECKING

from fleet.client import background
from fleet.client.backend import Backend
from fleet.errors import FleetError
from fleet.store import jobs
from fleet.store.keys import Keys

if TYPE_CHECKING:
    from fleet.transport.connection_pools import BlockingPool

_GATHER_SECONDS = 0.02

_lock = threading.Lock()
_unsent: "dict[tuple[BlockingPool, str], list[str]]" = {}


def note_read(backend: Backend, keys: Keys, short_id: str, value: bytes) -> None:
    # A daemon thread that reads on and on must not keep the process from exiting.
    if len(value) < jobs.LEAST_DROPPED or (
        threading.current_thread().daemon and not threading.main_thread().is_alive()
    ):
        return
    link = backend.connections.blocking
    with _lock:
        batch = _unsent.setdefault((link, keys.profile), [])
        batch.append(short_id)
        is_first = len(batch) == 1
    if is_first and not background.before_exit(partial(_send, link, keys, backend.timeout)):
        _take(link, keys)


def _take(link: "BlockingPool", keys: Keys) -> list[str]:
    with _lock:
        return _unsent.pop((link, keys.profile))


def _send(link: "BlockingPool", keys: Keys, timeout: float) -> None:
    time.sleep(_GATHER_SECONDS)
    # A value whose mark is lost is kept for its full time.
    with contextlib.suppress(FleetError):
        link.run(jobs.mark_read(keys, _take(link, keys)), timeout)


def _after_fork() -> None:
    global _lock, _unsent
    _lock, _unsent = threading.Lock(), {}


os.register_at_fork(after_in_child=_after_fork)
