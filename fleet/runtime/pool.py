"""The children of one profile: starts them as work needs them, and seats jobs in them."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Protocol

from fleet.events import event
from fleet.runtime import messages
from fleet.runtime.child import Child
from fleet.runtime.declared import DeclaredProfile
from fleet.runtime.held import Held
from fleet.runtime.messages import Report
from fleet.runtime.process import ChildProcess, Origin

_MAX_START_BACK_OFF = 30.0


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ChildLimits(NamedTuple):
    jobs: int | None = None
    memory: int | None = None


class Owner(Protocol):
    """Hears of each job's end once, when its work has stopped: reported, interrupted or crashed."""

    def seated(self, jobs: list[Held]) -> None: ...
    def progressed(self, job: Held, mark: bytes) -> None: ...
    def reported(self, job: Held, report: Report) -> None: ...
    def report_early(self, job: Held, report: Report) -> None: ...
    def interrupted(self, job: Held) -> None: ...
    def crashed(self, jobs: list[Held], cause: str) -> None: ...
    def pool_changed(self) -> None: ...


class Pool:
    def __init__(self, origin: Origin, profile: DeclaredProfile, owner: Owner, limits: ChildLimits) -> None:
        self.busy = 0
        self.failed_starts = 0
        self._origin = origin
        self._profile = profile
        self._shared = profile.executor != "process"
        self._owner = owner
        self._limits = limits
        self._children: set[Child] = set()
        # Children that can take a job now. A shared child stays here while it works.
        self._open: list[Child] = []
        self._starting = 0
        self._seating = False
        self._start_after = 0.0
        # Jobs that hold a slot and wait for a child: any child, or one to themselves.
        self._unseated: deque[Held] = deque()
        self._suspects: deque[Held] = deque()

    @property
    def empty(self) -> bool:
        return not self._children

    def seats(self, free_slots: int) -> int:
        """How many jobs could start this instant."""
        if not self._shared or not self._open:
            return min(free_slots, len(self._open))
        return free_slots if self._limits.jobs is None else min(free_slots, self._limits.jobs - self._open[0].served)

    def prepare_for(self, jobs: int) -> None:
        for _ in range((min(jobs, 1) if self._shared else jobs) - len(self._open) - self._starting):
            self._spawn(solo=False)

    def shrink_to(self, slots: int) -> None:
        spare = max(0, slots - self.busy)
        for child in self._open[min(slots, 1) if self._shared else spare :]:
            self.retire(child)

    def start(self, jobs: list[Held]) -> None:
        self.busy += len(jobs)
        for job in jobs:
            job.running = True
            (self._suspects if job.claim.alone and self._shared else self._unseated).append(job)
        self._seat_waiting()

    def stop(self, jobs: Iterable[Held]) -> None:
        """Kills the children that hold these jobs. Others in the same child are interrupted too."""
        for job in list(jobs):
            if job.child:
                self.kill(job.child)
            for waiting in (self._unseated, self._suspects):
                if job in waiting:
                    waiting.remove(job)
                    self._release(job)
                    self._owner.interrupted(job)
        self._owner.pool_changed()

    def renew_children(self, origin: Origin) -> None:
        self._origin = origin
        self.close()

    def close(self, *, now: bool = False) -> None:
        for child in self._children:
            (self.kill if now else self.retire)(child)

    def retire(self, child: Child) -> None:
        """The child takes no more jobs, and goes once those that can end have ended."""
        child.retiring = True
        if child in self._open:
            self._open.remove(child)
            self._owner.pool_changed()
        if not child.stuck.issuperset(child.jobs):
            return
        if child.jobs or child.lingering or not child.ready:
            child.killed = True
            child.process.kill()
        else:
            child.process.leave()

    def kill(self, child: Child) -> None:
        child.stuck.update(child.jobs)
        self.retire(child)
        child.killed = True
        child.process.kill()

    def _seat_waiting(self) -> None:
        if self._shared:
            while self._unseated and self._open:
                self._seat(self._open[0], [self._unseated.popleft() for _ in range(self.seats(len(self._unseated)))])
        else:
            self._seat_singly()
        if not self._unseated and not self._suspects:
            return
        self.prepare_for(len(self._unseated))
        # A few at a time: where suspects are short, the first children get through them all.
        starting = sum(child.solo and not child.ready for child in self._children)
        for _ in range(min(len(self._suspects), cpu_count()) - starting):
            self._spawn(solo=True)

    def _seat_singly(self) -> None:
        """A child that has just worked is still in the CPU's caches, and does a short job several times faster.
        So one that is done already gets the next job of a batch. None is waited for.
        """
        earlier = last = None
        self._seating, heard = True, False
        try:
            while self._unseated and self._open:
                earlier, last = last, self._open.pop()
                self._seat(last, [self._unseated.popleft()])
                if earlier and self._unseated:
                    heard |= earlier.process.read()
        finally:
            self._seating = False
        if heard:
            self._owner.pool_changed()

    def _seat(self, child: Child, jobs: list[Held]) -> None:
        orders = []
        for job in jobs:
            claim = job.claim
            child.jobs[claim.token], job.child = job, child
            orders.append((messages.RUN, claim.token, claim.id, claim.task, claim.attempt, claim.payload))
            claim.payload = b""
        child.process.send(orders)
        child.served += len(jobs)
        if self._limits.jobs is not None and child.served >= self._limits.jobs:
            self.retire(child)
        self._owner.seated(jobs)

    def _release(self, job: Held) -> None:
        job.running, job.child = False, None
        self.busy -= 1
        for timer in job.timers:
            timer.cancel()

    def _spawn(self, *, solo: bool) -> None:
        if time.monotonic() < self._start_after:
            return
        child, profile = Child(solo=solo, shared=self._shared and not solo), self._profile
        try:
            child.process = ChildProcess(
                self._origin,
                profile.name,
                profile.executor,
                partial(self._on_reports, child),
                partial(self._on_gone, child),
                with_board=child.shared and any(task.settings.timeout for task in profile.tasks.values()),
            )
        except OSError as error:
            self._start_failed(str(error))
            return
        self._children.add(child)
        self._starting += not solo

    def _start_failed(self, cause: str) -> None:
        if time.monotonic() < self._start_after:
            return
        self.failed_starts += 1
        pause = min(0.25 * 2 ** min(self.failed_starts, 10), _MAX_START_BACK_OFF)
        self._start_after = time.monotonic() + pause
        asyncio.get_running_loop().call_later(pause + 0.01, self._seat_waiting)
        name = self._profile.name
        message = f"a child of profile {name} could not start: {cause}; next try in {pause:g}s"
        event(logging.ERROR, "child_broken", message, profile=name)
        # Another worker may do better.
        self.stop([*self._unseated, *self._suspects])

    def _on_reports(self, child: Child, reports: Iterable[Report]) -> None:
        offer = False
        for report in reports:
            kind, token, _, body, left_running = report
            if left_running:
                job = child.jobs.pop(token)
                child.lingering[token], child.retiring = (job, report), True
                if child.jobs and not job.overrun:
                    self._owner.report_early(job, report)
            elif kind <= messages.UNKNOWN:
                job = child.jobs.pop(token)
                self._release(job)
                self._owner.reported(job, report)
                offer = not child.shared
                if self._limits.memory is not None and child.memory() > self._limits.memory:
                    child.retiring = True
            elif kind == messages.PROGRESS and token in child.jobs:
                self._owner.progressed(child.jobs[token], body)
            elif kind == messages.CLEARED and token in child.lingering:
                job, report = child.lingering.pop(token)
                self._release(job)
                self._owner.reported(job, report)
            elif kind == messages.PONG:
                child.answered()
            elif kind == messages.READY:
                child.ready = offer = True
                self._starting -= not child.solo
                self.failed_starts = 0
            elif kind == messages.BROKEN:
                child.trouble = body.decode()
        if child.retiring or (offer and child.solo and not self._suspects):
            self.retire(child)
        elif offer and child.solo:
            self._seat(child, [self._suspects.popleft()])
        elif offer:
            self._open.append(child)
        if self._seating:
            return
        if self._unseated or self._suspects:
            self._seat_waiting()
        self._owner.pool_changed()

    def _on_gone(self, child: Child, cause: str) -> None:
        self._children.remove(child)
        if child in self._open:
            self._open.remove(child)
        if not child.ready:
            self._starting -= not child.solo
            if not child.killed:
                self._start_failed(child.trouble or f"it {cause}")
        for job, report in child.lingering.values():
            self._release(job)
            self._owner.reported(job, report)
        jobs = list(child.jobs.values())
        for job in jobs:
            self._release(job)
        if child.killed:
            for job in jobs:
                self._owner.interrupted(job)
        elif jobs:
            self._owner.crashed(jobs, cause)
        self._seat_waiting()
        self._owner.pool_changed()
