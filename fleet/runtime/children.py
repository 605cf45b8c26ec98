"""The living children of one profile: starts them, and backs off while they cannot start."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

from fleet.events import event
from fleet.runtime.child import Child
from fleet.runtime.declared import DeclaredProfile
from fleet.runtime.messages import Report
from fleet.runtime.process import ChildProcess, Origin

_MAX_BACK_OFF = 30.0


class Children:
    def __init__(
        self,
        origin: Origin,
        profile: DeclaredProfile,
        *,
        most_with_tickets: int,
        on_reports: Callable[[Child, Iterable[Report]], None],
        on_gone: Callable[[Child, str], None],
        on_failed_start: Callable[[], None],
        on_next_try: Callable[[], None],
    ) -> None:
        self.origin = origin
        self.living: set[Child] = set()
        self.failed_starts = 0
        self._profile = profile
        self._most_with_tickets = most_with_tickets
        self._on_reports = on_reports
        self._on_gone = on_gone
        self._on_failed_start = on_failed_start
        self._on_next_try = on_next_try
        self._starting = {False: 0, True: 0}
        self._start_after = 0.0

    def have_starting(self, count: int, *, solo: bool) -> None:
        """Starts children until this many are on their way."""
        for _ in range(count - self._starting[solo]):
            if time.monotonic() >= self._start_after:
                self._start(solo)

    def note_ready(self, child: Child) -> None:
        child.ready, child.may_streak = True, child.process.tickets is not None
        self._starting[child.solo] -= 1
        self.failed_starts = 0

    def forget(self, child: Child, cause: str) -> None:
        self.living.remove(child)
        if not child.ready:
            self._starting[child.solo] -= 1
            if not child.killed:
                self._failed(child.trouble or f"it {cause}")

    def _start(self, solo: bool) -> None:
        profile = self._profile
        child = Child(solo=solo, shared=profile.executor != "process" and not solo)
        try:
            child.process = ChildProcess(
                self.origin,
                profile.name,
                profile.executor,
                partial(self._on_reports, child),
                partial(self._on_gone, child),
                with_board=child.shared and any(task.settings.timeout for task in profile.tasks.values()),
                with_tickets=sum(each.process.tickets is not None for each in self.living) < self._most_with_tickets,
            )
        except OSError as error:
            self._failed(str(error))
            return
        self.living.add(child)
        self._starting[solo] += 1

    def _failed(self, cause: str) -> None:
        if time.monotonic() < self._start_after:
            return
        self.failed_starts += 1
        pause = min(0.25 * 2 ** min(self.failed_starts, 10), _MAX_BACK_OFF)
        self._start_after = time.monotonic() + pause
        asyncio.get_running_loop().call_later(pause + 0.01, self._on_next_try)
        name = self._profile.name
        message = f"a child of profile {name} could not start: {cause}; next try in {pause:g}s"
        event(logging.ERROR, "child_broken", message, profile=name)
        self._on_failed_start()
