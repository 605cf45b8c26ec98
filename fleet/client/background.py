"""The one thread of a process that does the client's non-blocking I/O.

`.aio` calls, waits for results and lease renewals run on its event loop, not the caller's. So connections outlive
the caller's loop, and threads and loops all share them.
"""

import asyncio
import os
import selectors
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


def loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            # A forked process would share an epoll set with its parent, and could empty it.
            _loop = asyncio.SelectorEventLoop(selectors.PollSelector())
            threading.Thread(target=_loop.run_forever, name="fleet-client", daemon=True).start()
        return _loop


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, loop())


def _after_fork() -> None:
    global _lock, _loop
    if _loop is not None:
        # Its tasks are the parent's. They end here unfinished, which is no news.
        _loop.set_exception_handler(lambda loop, context: None)
    _lock, _loop = threading.Lock(), None


os.register_at_fork(after_in_child=_after_fork)
