"""Keeps a test and its callbacks from running jobs at once, as one of them could then find the slots taken."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fleet.client.backend import Backend
from fleet.inline.inline_runner import InlineRunner

_CALLBACK_SECONDS = 5


def _wait_until(condition: Callable[[], bool], pause: Callable[[float], object] = time.sleep) -> None:
    """It gives up after a while, since a callback may hang."""
    give_up = time.monotonic() + _CALLBACK_SECONDS
    while time.monotonic() < give_up and not condition():
        pause(0.001)


class Turns:
    """A callback is a listener or an on_error hook, which has a thread of its own. Any other thread is the test's."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # A callback holds it while it runs a job. A thread of the test only passes through it, and counts itself.
        self._lock = threading.Condition()
        self._tests_running = 0
        self._awaits_callbacks = False

    @contextmanager
    def of_test(self) -> Iterator[None]:
        """It ends when the callbacks of its jobs have returned."""
        with self._lock:
            self._tests_running += 1
        try:
            yield
        finally:
            with self._lock:
                self._tests_running -= 1
            self.wait_for_callbacks()

    @contextmanager
    def of_callback(self) -> Iterator[None]:
        """It begins when no other thread runs a job, or when the test waits for the callbacks."""
        with self._lock:
            _wait_until(self._is_free, self._lock.wait)
            yield

    def _is_free(self) -> bool:
        return self._awaits_callbacks or not (self._tests_running or any(each.has_jobs for each in self._runners()))

    def wait_for_callbacks(self) -> None:
        hooks = self._backend.connections.error_hooks
        self._awaits_callbacks = True
        try:
            _wait_until(lambda: not hooks.unfinished and all(each.listeners.caught_up for each in self._runners()))
        finally:
            self._awaits_callbacks = False

    def _runners(self) -> list[InlineRunner]:
        connections, profiles = self._backend.connections, self._backend.registry.profiles
        return [runner for name in profiles if (runner := connections.find_service(InlineRunner, name))]
