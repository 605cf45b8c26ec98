"""Sends what an SDK has buffered, on a thread. A child may be killed at any time, and its buffers are lost with it."""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future


class Flusher:
    """Calls `flush` on request, with at least `pause` seconds between calls. Requests that wait share one call."""

    def __init__(self, flush: Callable[[], object], pause: float = 0) -> None:
        self._flush = flush
        self._pause = pause
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._requested: Future[None] | None = None
        self._has_thread = False

    def request(self) -> Future[None]:
        """Never blocks. The future is done once a flush that began after this call has ended."""
        with self._lock:
            if (done := self._requested) is None:
                done = self._requested = Future()
                done.set_running_or_notify_cancel()
            if not self._has_thread:
                try:
                    threading.Thread(target=self._work, name="fleet-flush", daemon=True).start()
                    self._has_thread = True
                except RuntimeError:
                    # The host allows no more threads. That must not fail a job, and the SDK sends in its own time.
                    self._requested = None
                    done.set_result(None)
        return done

    def _work(self) -> None:
        while True:
            with self._lock:
                done, self._requested = self._requested, None
                if done is None:
                    self._has_thread = False
                    return
            try:
                self._flush()
            except Exception:
                logging.getLogger(__name__).warning("telemetry could not be flushed", exc_info=True)
            done.set_result(None)
            time.sleep(self._pause)
