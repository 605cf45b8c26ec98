"""Runs users' callbacks on threads of their own, so that their errors and hangs hold nothing else up."""

import asyncio
import inspect
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar

from fleet.executor import if_django
from fleet.model.records import ErrorInfo
from fleet.util.host import start_thread
from fleet.util.log_events import event

_BACKLOG = 10_000

in_callback = ContextVar("fleet_in_callback", default=False)

# It is told what a callback has raised, on that callback's thread.
OnFailure = Callable[[BaseException], None] | None


def call_safely(what: str, callback: Callable[..., object], *args: object) -> BaseException | None:
    """Calls a plain or async function. It logs and returns what that raises."""
    try:
        if inspect.iscoroutine(result := if_django.call(callback, *args)):
            asyncio.run(result)
    except BaseException as error:
        info = ErrorInfo.of(error)
        event(
            logging.ERROR,
            "callback_failed",
            f"{what} raised {info.type}: {info.message[:500]}",
            traceback=info.traceback,
        )
        return error
    return None


class Callbacks:
    """A bounded queue of calls, and up to `threads` threads that make them. With one, calls keep their order."""

    def __init__(self, what: str, threads: int, on_failure: OnFailure) -> None:
        self._what = what
        self._on_failure = on_failure
        self._spare_threads = threads
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[None], Callable[..., object], tuple[object, ...]]] = deque()
        self._dropping = False
        self.unfinished = 0

    def call(self, callback: Callable[..., object], *args: object) -> Future[None]:
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        with self._lock:
            if len(self._waiting) >= _BACKLOG:
                if not self._dropping:
                    event(
                        logging.WARNING,
                        "callbacks_dropped",
                        f"{self._what} is {_BACKLOG:,} calls behind; dropping more",
                    )
                self._dropping = True
                done.set_result(None)
                return done
            self._waiting.append((done, callback, args))
            self.unfinished += 1
            # If no thread can start, the call waits for a running thread, or until a later call starts one.
            if self._spare_threads and start_thread(self._work, "fleet-callback"):
                self._spare_threads -= 1
        return done

    def _work(self) -> None:
        in_callback.set(True)
        while True:
            with self._lock:
                if not self._waiting:
                    self._spare_threads += 1
                    self._dropping = False
                    return
                done, callback, args = self._waiting.popleft()
            if (error := call_safely(self._what, callback, *args)) is not None and self._on_failure:
                self._on_failure(error)
            with self._lock:
                self.unfinished -= 1
            done.set_result(None)
