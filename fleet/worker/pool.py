"""The children of one profile: starts them as work needs them, and seats jobs in them."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from fleet.worker import messages
from fleet.worker.leases import Held
from fleet.worker.logs import event
from fleet.worker.messages import Report, Setup
from fleet.worker.process import ChildProcess

_MAX_START_BACK_OFF = 30.0


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Endings(Protocol):
    """Told once of each job, when its work has stopped."""

    def reported(self, job: Held, report: Report) -> None: ...
    def interrupted(self, job: Held) -> None: ...
    def crashed(self, jobs: list[Held], cause: str) -> None: ...


class _Child:
    process: ChildProcess

    def __init__(self, *, solo: bool) -> None:
        self.solo = solo
        self.ready = False
        self.retiring = False
        self.killed = False
        self.trouble = ""
        self.jobs: dict[bytes, Held] = {}
        # Jobs that have returned, but whose programs run until this child is gone.
        self.lingering: list[tuple[Held, Report]] = []


class Pool:
    def __init__(self, setup: Setup, endings: Endings, on_change: Callable[[], None]) -> None:
        self.busy = 0
        self.failed_starts = 0
        self._setup = setup
        self._profile = setup["profile"]
        self._shared = setup["executor"] != "process"
        self._endings = endings
        self._on_change = on_change
        self._children: set[_Child] = set()
        # Children that can take a job now. A shared child stays here while it works.
        self._open: list[_Child] = []
        self._starting = 0
        self._start_after = 0.0
        self._suspects: deque[Held] = deque()

    @property
    def empty(self) -> bool:
        return not self._children

    def seats(self, free_slots: int) -> int:
        """How many jobs could start this instant."""
        return free_slots if self._shared and self._open else min(free_slots, len(self._open))

    def prepare_for(self, jobs: int) -> None:
        for _ in range((min(jobs, 1) if self._shared else jobs) - len(self._open) - self._starting):
            self._spawn(solo=False)

    def start(self, jobs: list[Held]) -> None:
        self.busy += len(jobs)
        together = []
        for job in jobs:
            job.running = True
            if self._shared and job.claim.alone:
                self._suspects.append(job)
            elif not self._open:
                self._interrupt(job)
            elif self._shared:
                together.append(job)
            else:
                self._seat(self._open.pop(), [job])
        if together:
            self._seat(self._open[0], together)
        if self._suspects:
            self._spawn_solos()

    def stop(self, jobs: Iterable[Held]) -> None:
        """Kills the children that hold these jobs. Others in the same child are interrupted too."""
        doomed = set(jobs)
        for job in doomed.intersection(self._suspects):
            self._suspects.remove(job)
            self._interrupt(job)
        for child in self._children:
            if not doomed.isdisjoint([*child.jobs.values(), *(job for job, _ in child.lingering)]):
                self._kill(child)

    def close(self) -> None:
        """Lets each child go once it is idle."""
        for child in self._children:
            self._retire(child)

    def _seat(self, child: _Child, jobs: list[Held]) -> None:
        orders = []
        for job in jobs:
            claim = job.claim
            child.jobs[claim.token] = job
            orders.append((claim.token, claim.id, claim.task, claim.attempt, claim.payload))
            claim.payload = b""
        child.process.send(orders)

    def _release(self, job: Held) -> None:
        job.running = False
        self.busy -= 1

    def _interrupt(self, job: Held) -> None:
        self._release(job)
        self._endings.interrupted(job)

    def _spawn(self, *, solo: bool) -> None:
        if time.monotonic() < self._start_after:
            return
        child = _Child(solo=solo)
        setup = self._setup | {"executor": "process"} if solo else self._setup
        try:
            child.process = ChildProcess(
                setup, partial(self._on_reports, child), partial(self._on_gone, child)
            )
        except OSError as error:
            self._start_failed(str(error))
            return
        self._children.add(child)
        self._starting += not solo

    def _spawn_solos(self) -> None:
        """A few at a time: where suspects are short, the first children get through them all."""
        starting = sum(child.solo and not child.ready for child in self._children)
        for _ in range(min(len(self._suspects), cpu_count()) - starting):
            self._spawn(solo=True)
        if self._suspects and time.monotonic() < self._start_after:
            asyncio.get_running_loop().call_at(self._start_after, self._spawn_solos)

    def _start_failed(self, cause: str) -> None:
        if time.monotonic() < self._start_after:
            return
        self.failed_starts += 1
        pause = min(0.25 * 2 ** min(self.failed_starts, 10), _MAX_START_BACK_OFF)
        self._start_after = time.monotonic() + pause
        message = f"a child of profile {self._profile} could not start: {cause}; next try in {pause:g}s"
        event(logging.ERROR, "child_broken", message, profile=self._profile)

    def _retire(self, child: _Child) -> None:
        child.retiring = True
        if child in self._open:
            self._open.remove(child)
        if child.jobs:
            return
        if child.lingering or not child.ready:
            child.killed = True
            child.process.kill()
        else:
            child.process.leave()

    def _kill(self, child: _Child) -> None:
        child.killed = True
        child.process.kill()
        self._retire(child)

    def _on_reports(self, child: _Child, reports: Iterable[Report]) -> None:
        offer = False
        for report in reports:
            kind, token, _, body, left_running = report
            if kind == messages.READY:
                child.ready = offer = True
                self._starting -= not child.solo
                self.failed_starts = 0
            elif kind == messages.BROKEN:
                child.trouble = body.decode()
            elif left_running:
                child.lingering.append((child.jobs.pop(token), report))
                child.retiring = True
            else:
                job = child.jobs.pop(token)
                self._release(job)
                self._endings.reported(job, report)
                offer = child.solo or not self._shared
        if child.retiring:
            self._retire(child)
        elif offer and not child.solo:
            self._open.append(child)
        elif offer and self._suspects:
            self._seat(child, [self._suspects.popleft()])
            self._spawn_solos()
        elif offer:
            self._retire(child)
        self._on_change()

    def _on_gone(self, child: _Child, cause: str) -> None:
        self._children.remove(child)
        if child in self._open:
            self._open.remove(child)
        if not child.ready:
            self._starting -= not child.solo
            if not child.killed:
                self._start_failed(child.trouble or f"it {cause}")
        for job, report in child.lingering:
            self._release(job)
            self._endings.reported(job, report)
        jobs = list(child.jobs.values())
        for job in jobs:
            self._release(job)
            if child.killed:
                self._endings.interrupted(job)
        if jobs and not child.killed:
            self._endings.crashed(jobs, cause)
        if self._suspects:
            self._spawn_solos()
        self._on_change()
