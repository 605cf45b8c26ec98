"""A pool's children: what it knows of each, how it starts them, and when it lets idle ones go."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections.abc import Callable
from typing import Protocol

from fleet.executor.base import JobSpec, StopReason
from fleet.executor.child_process import ChildProcess
from fleet.executor.gpus import GpuUser, Grant, Placement
from fleet.executor.messages import RUN, Instruction, Report
from fleet.util import host
from fleet.util.checks import show_duration
from fleet.util.log_events import event

_MAX_BACK_OFF = 30.0
# A start that takes longer is logged, and again each time that it has taken twice as long.
_SLOW_SECONDS = 10.0
_LONGEST_CAUSE = 300


class PooledJob:
    """A pool's own record of a job, from `start` until the job's work is gone."""

    def __init__(self, spec: JobSpec, start_by: float) -> None:
        self.spec = spec
        # Monotonic times, which mean the same in every process of a host. Only a reserved job has a `start_by`.
        self.deadline: float | None = None
        self.start_by = start_by
        self.child: Child | None = None
        self.started_at = 0.0
        self.timers: tuple[asyncio.TimerHandle, ...] = ()
        self.stop_reason: StopReason | None = None
        # If it is interrupted, it should not share a child again.
        self.isolate = False


def run_instructions(jobs: list[PooledJob]) -> list[Instruction]:
    return [
        (
            RUN,
            spec.token,
            spec.id,
            spec.task,
            spec.attempt,
            spec.payload,
            spec.failures,
            spec.has_checkpoint,
            job.deadline,
            spec.resources,
        )
        for job in jobs
        for spec in [job.spec]
    ]


class Child:
    process: ChildProcess

    def __init__(self) -> None:
        self.started_at = time.monotonic()
        # What it is doing until it is ready, and what went wrong if it never is.
        self.step = "starting Python"
        self.error = ""
        self.traceback = ""
        self.ready = False
        self.code_version = ""
        # Whether it may have several jobs at once, so that killing it could interrupt others.
        self.shared = False
        self.retiring = False
        # Whether it is retiring and could not go on for a while either, as it is dead, unwanted or has old code.
        self.must_exit = False
        self.grant: Grant | None = None
        self.killed = False
        self.died_idle = False
        self.served = 0
        self.has_ended_job = False
        # The jobs that it is running, by token, oldest first.
        self.jobs: dict[bytes, PooledJob] = {}
        # By permit: the reserved jobs that it has been sent, and those that it has started without saying so yet.
        self.reserved: dict[int, PooledJob] = {}
        self.unnamed: dict[int, PooledJob] = {}
        # The tokens of jobs that were told to stop and did not.
        self.stuck: set[bytes] = set()
        # Jobs that have returned but whose programs run on, with their reports.
        self.lingering: dict[bytes, tuple[PooledJob, Report]] = {}

    @property
    def gpus(self) -> Placement:
        return self.grant.placement if self.grant else ()

    @property
    def where(self) -> str:
        """As in " on GPU 0", or ""."""
        return f" on GPU {','.join(self.gpus)}" if self.gpus else ""

    def memory(self) -> int:
        import psutil

        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.process.pid).memory_info().rss
        return 0


class Children:
    """The living children of one pool. It starts them, backs off while they cannot start, and says why."""

    def __init__(
        self,
        profile: str,
        launch: Callable[[Child], ChildProcess],
        has_room: Callable[[], bool],
        on_host_full: Callable[[], None],
        gpus: GpuUser | None,
    ) -> None:
        self.living: set[Child] = set()
        # Oldest first, each with the timer that logs it as slow.
        self.starting: dict[Child, asyncio.TimerHandle] = {}
        self.failed_starts = 0
        self._profile = profile
        self._launch = launch
        self._has_room = has_room
        self._on_host_full = on_host_full
        self._gpus = gpus
        self._start_after = 0.0
        self._failure = ""

    @property
    def trouble(self) -> str:
        if self._gpus and self._gpus.shortage and not self._gpus.placements:
            return self._gpus.shortage
        oldest, now = next(iter(self.starting), None), time.monotonic()
        if oldest and now - oldest.started_at >= _SLOW_SECONDS:
            return f"a child {_still_starting(oldest)}"
        # A failed start no longer matters once the existing children have been enough for a while.
        enough = len(self.living) > len(self.starting) and now > self._start_after + _MAX_BACK_OFF
        return f"a child could not start: {self._failure}" if self.failed_starts and not enough else ""

    @property
    def back_off(self) -> float:
        """For how much longer no child is started, because one has failed to."""
        return max(0, self._start_after - time.monotonic())

    def have_starting(self, count: int) -> None:
        """Starts children until this many are loading, or there is no room for more."""
        for _ in range(count - len(self.starting)):
            if self.back_off or not self._has_room() or not self._start():
                break

    def note_ready(self, child: Child) -> None:
        child.ready = True
        self.starting.pop(child).cancel()
        self.failed_starts = 0
        if self._gpus:
            del self._gpus.failed_starts[child.gpus]

    def forget(self, child: Child, cause: str) -> None:
        self.living.remove(child)
        if not child.ready:
            self.starting.pop(child).cancel()
            if not child.killed:
                self._failed(f"{child.error or f'it {cause}'} (while {child.step}{child.where})", child.traceback)
                if self._gpus:
                    self._gpus.failed_starts[child.gpus] += 1
        self._release_gpus(child)

    def _start(self) -> bool:
        child = Child()
        try:
            host.check_descriptors()
            if self._gpus:
                child.grant = self._gpus.take()
                if not child.grant:
                    return False
            child.process = self._launch(child)
        except OSError as error:
            self._release_gpus(child)
            self._failed(str(error))
            self._on_host_full()
            return False
        self.living.add(child)
        self._watch(child, _SLOW_SECONDS)
        return True

    def _release_gpus(self, child: Child) -> None:
        if self._gpus and child.grant:
            self._gpus.release(child.grant)

    def _watch(self, child: Child, seconds: float) -> None:
        def still_starting() -> None:
            self._watch(child, time.monotonic() - child.started_at)
            # Children that start together are slow together, so only the oldest is logged.
            if child is next(iter(self.starting)):
                name = self._profile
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
        message = f"a child of profile {self._profile} could not start: {cause}; next try in {pause:g}s"
        event(logging.ERROR, "child_broken", message, profile=self._profile, traceback=traceback)


def _still_starting(child: Child) -> str:
    return f"is still {child.step} after {show_duration(round(time.monotonic() - child.started_at))}"


class _Pool(Protocol):
    @property
    def busy(self) -> int: ...
    @property
    def size(self) -> int: ...
    def keep_only(self, count: int) -> None: ...


class IdleChildren:
    """Shrinks one pool to the most children that it needed at once in the last period.

    Its warm children stay. So does the last child, with whatever it has loaded, unless the host runs short.
    """

    def __init__(self, pool: _Pool, period: float) -> None:
        # The most jobs at once in the present period. The pool raises it.
        self.peak = 0
        self._pool = pool
        self._period = period
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        _by_loop.setdefault(self._loop, weakref.WeakSet()).add(self)

    def watch(self) -> None:
        """Call this when the pool has grown."""
        if not self._timer and self._pool.size > 1:
            self.peak = self._pool.busy
            self._timer = self._loop.call_later(self._period, self._end_period)

    def _end_period(self) -> None:
        self._timer = None
        self._pool.keep_only(max(self.peak, 1))
        self.watch()

    def shrink_larger_pools(self) -> None:
        """This pool could not start a child, so the larger pools of this process give up their idle ones."""
        for other in _by_loop[self._loop]:
            if other._pool.size > self._pool.size:
                other._pool.keep_only(other._pool.busy)


_by_loop: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.WeakSet[IdleChildren]]" = (
    weakref.WeakKeyDictionary()
)
