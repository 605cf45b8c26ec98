"""What a caller does before it leases a job, so that it holds no slot while a model loads."""

import asyncio
import math
import os
import time
import weakref
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Self

from fleet.client.backend import Backend
from fleet.client.wait_modes import WaitMode, in_background
from fleet.executor.inline import call_start_hook
from fleet.executor.loading import child_hooks, hook_key
from fleet.executor.pool import CHILD_WAIT_SECONDS, ChildPool
from fleet.inline.inline_runner import InlineRunner
from fleet.model.definitions import ProfileDef

# Each profile's callers that need a child, in the order in which they came.
_callers: "weakref.WeakKeyDictionary[ProfileDef, list[ChildReservation]]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_callers.clear)
_POLL_SECONDS = 0.005
# The runs of on_child_start hooks that were begun in this context. The code here is inside any that has not ended.
_own_runs: ContextVar[tuple[Future[bool], ...]] = ContextVar("fleet_own_runs", default=())


async def run_start_hooks(waits: WaitMode, backend: Backend, profile: ProfileDef) -> bool:
    """Tasks count on on_child_start, so a process that runs them in the caller runs each hook too, once.

    Returns False if the caller is one of those hooks, which cannot wait for itself.
    """
    started = backend.connections.started_hooks
    for hook in profile.start_hooks:
        if (key := hook_key(hook)) in child_hooks:
            continue
        mine: Future[bool] = Future()
        mine.set_running_or_notify_cancel()
        # If another caller's run of the hook fails, this one tries for itself.
        while (run := started.setdefault(key, mine)) is not mine:
            if not run.done() and run in _own_runs.get():
                return False
            if await waits.future(run):
                break
        else:
            try:
                _own_runs.set((mine, *(each for each in _own_runs.get() if not each.done())))
                await waits.call_user(call_start_hook, hook)
            except BaseException:
                del started[key]
                mine.set_result(False)
                raise
            mine.set_result(True)
    return True


class ChildReservation:
    """Gets a child ready for one caller. Use it in a `with` block that lasts until the caller's job has ended."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile
        self._callers = _callers.setdefault(profile, [])
        # After `wait`: why no child could start, or "".
        self.failure = ""

    def __enter__(self) -> Self:
        self._callers.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._callers.remove(self)

    async def wait(self, waits: WaitMode, deadline: float | None = None) -> float | None:
        """Waits until a child is ready, or one has failed to start. Returns what is left of the deadline."""
        runner = self._backend.connections.find_service(InlineRunner, self._profile.name)
        if runner and not self._lacking(runner.pool):
            return deadline
        started = time.monotonic()
        # Some of the deadline is kept, because the job must still reach Redis, and then expire while it is leased.
        kept = CHILD_WAIT_SECONDS / 2
        await in_background(waits, self._prepare(started + deadline - kept if deadline else math.inf))
        return deadline and max(deadline - (time.monotonic() - started), min(deadline, kept))

    def _lacking(self, pool: ChildPool) -> int:
        """How many more children this caller and those before it need. It only reads counts, so any thread may ask."""
        needed = min(self._callers.index(self) + 1, self._profile.settings.budget)
        return max(0, needed - pool.busy - pool.capacity(needed))

    async def _prepare(self, until: float) -> None:
        while True:
            pool = InlineRunner.of(self._backend, self._profile).pool
            if not (lacking := self._lacking(pool)) or time.monotonic() >= until:
                return
            pool.prepare_for(pool.capacity(len(self._callers)) + lacking)
            if pool.failed_starts:
                self.failure = pool.trouble
                return
            await asyncio.sleep(_POLL_SECONDS)
