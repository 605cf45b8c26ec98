"""The living children of one profile: starts them, backs off while they cannot start, and says why."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial

from fleet.executor.child_process import AppSpec, ChildProcess
from fleet.executor.child_state import Child
from fleet.executor.messages import Report
from fleet.model.definitions import ProfileDef
from fleet.util import host
from fleet.util.checks import show_duration
from fleet.util.log_events import event

_MAX_BACK_OFF = 30.0
# A start that takes longer is logged, and again each time that it has taken twice as long.
_SLOW_SECONDS = 10.0
_LONGEST_CAUSE = 300


class Children:
    def __init__(
        self,
        app_spec: AppSpec,
        profile: ProfileDef,
        *,
        most_with_tickets: int,
        on_reports: Callable[[Child, Iterable[Report]], None],
        on_gone: Callable[[Child, str], None],
        on_host_full: Callable[[], None],
    ) -> None:
        self.app_spec = app_spec
        self.living: set[Child] = set()
        self.failed_starts = 0
        # Oldest first, each with the timer that logs it as slow.
        self.starting: dict[Child, asyncio.TimerHandle] = {}
        self._profile = profile
        self._most_with_tickets = most_with_tickets
        self._on_reports = on_reports
        self._on_gone = on_gone
        self._on_host_full = on_host_full
        self._start_after = 0.0
        self._failure = ""

    @property
    def trouble(self) -> str:
        oldest, now = next(iter(self.starting), None), time.monotonic()
        if oldest and now - oldest.started_at >= _SLOW_SECONDS:
            return f"a child {_still_starting(oldest)}"
        # It is old news once the children that there are have been enough for a while.
        enough = len(self.living) > len(self.starting) and now > self._start_after + _MAX_BACK_OFF
        return f"a child could not start: {self._failure}" if self.failed_starts and not enough else ""

    def have_starting(self, count: int) -> None:
        """Starts children until this many are on their way."""
        for _ in range(count - len(self.starting)):
            if time.monotonic() >= self._start_after:
                self._start()

    def note_ready(self, child: Child) -> None:
        child.ready, child.may_streak = True, child.process.tickets is not None
        self.starting.pop(child).cancel()
        self.failed_starts = 0

    def forget(self, child: Child, cause: str) -> None:
        self.living.remove(child)
        if not child.ready:
            self.starting.pop(child).cancel()
            if not child.killed:
                self._failed(f"{child.trouble or f'it {cause}'} (while {child.step})", child.traceback)

    def _start(self) -> None:
        profile = self._profile
        child = Child(shared=profile.executor != "process")
        try:
            host.check_descriptors()
            child.process = ChildProcess(
                self.app_spec,
                profile.name,
                profile.executor,
                partial(self._on_reports, child),
                partial(self._on_gone, child),
                with_activity_table=child.shared and any(task.settings.timeout for task in profile.tasks.values()),
                with_tickets=sum(each.process.tickets is not None for each in self.living) < self._most_with_tickets,
            )
        except OSError as error:
            self._failed(str(error))
            self._on_host_full()
            return
        self.living.add(child)
        self._watch(child, _SLOW_SECONDS)

    def _watch(self, child: Child, seconds: float) -> None:
        def still_starting() -> None:
            self._watch(child, time.monotonic() - child.started_at)
            # Children that start together are slow together.
            if child is next(iter(self.starting)):
                name = self._profile.name
                message = f"a child of profile {name} {_still_starting(child)}; it gets no job until it is ready"
                event(logging.WARNING, "child_slow", message, profile=name)

        self.starting[child] = asyncio.get_running_loop().call_later(seconds, still_starting)

    def _failed(self, cause: str, traceback: str = "") -> None:
        if time.monotonic() < self._start_after:
            return
        self.failed_starts += 1
        self._failure = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]}..."
        pause = min(0.25 * 2 ** min(self.failed_starts, 10), _MAX_BACK_OFF)
        self._start_after = time.monotonic() + pause
        name = self._profile.name
        message = f"a child of profile {name} could not start: {cause}; next try in {pause:g}s"
        event(logging.ERROR, "child_broken", message, profile=name, traceback=traceback)


def _still_starting(child: Child) -> str:
    return f"is still {child.step} after {show_duration(round(time.monotonic() - child.started_at))}"
