"""Seats one profile's jobs in its children, and follows each until its work has stopped."""

import asyncio
import os
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from fleet.runtime import messages, streaks
from fleet.runtime.child import Child
from fleet.runtime.children import Children
from fleet.runtime.declared import DeclaredProfile
from fleet.runtime.held import Held
from fleet.runtime.messages import Report
from fleet.runtime.process import Origin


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
        self._shared = profile.executor != "process"
        self._owner = owner
        self._limits = limits
        self._children = Children(
            origin,
            profile,
            # A child in a streak would run past its limits.
            most_with_tickets=0 if self._shared or limits != ChildLimits() else streaks.MOST_CHILDREN,
            on_reports=self._on_reports,
            on_gone=self._on_gone,
            # Another worker may do better.
            on_failed_start=lambda: self.stop([*self._unseated, *self._suspects]),
            on_next_try=self._seat_waiting,
        )
        # Children that can take a job now. A shared child stays here while it works.
        self._open: list[Child] = []
        # Jobs that hold a slot and wait for a child: any child, or one to themselves.
        self._unseated: deque[Held] = deque()
        self._suspects: deque[Held] = deque()
        self._streaks = streaks.Streaks(self._end_streak)

    @property
    def empty(self) -> bool:
        return not self._children.living

    @property
    def failed_starts(self) -> int:
        return self._children.failed_starts

    def seats(self, free_slots: int) -> int:
        """How many jobs could start this instant."""
        if not self._shared or not self._open:
            return max(0, min(free_slots, len(self._open) - self._streaks.waiting - len(self._unseated)))
        return free_slots if self._limits.jobs is None else min(free_slots, self._limits.jobs - self._open[0].served)

    def prepare_for(self, jobs: int) -> None:
        # A child in a streak may be between two jobs, and must not be made up for.
        kept = self._streaks.waiting - len(self._streaks.under_way)
        self._children.have_starting((min(jobs, 1) if self._shared else jobs + kept) - len(self._open), solo=False)

    def shrink_to(self, slots: int) -> None:
        if self._shared:
            spare = min(slots, 1)
        elif len(self._children.living) > slots:
            spare = max(0, slots - sum(bool(child.jobs or child.streak) for child in self._children.living))
        else:
            return
        for child in sorted(self._open, key=lambda child: child.process.tickets is None)[spare:]:
            self.retire(child)

    def start(self, jobs: list[Held]) -> None:
        self.busy += len(jobs)
        for job in jobs:
            job.running = True
            (self._suspects if job.claim.alone and self._shared else self._unseated).append(job)
        self._seat_waiting()

    def stop(self, jobs: Iterable[Held]) -> None:
        """Kills the children that hold these jobs. Others in the same child are interrupted too."""
        self.end_streaks()
        for job in list(jobs):
            # In a streak, a job that has a successor has ended, and its report is on the way.
            if job.child and (job.child.shared or job is next(reversed(job.child.jobs.values()), job)):
                self.kill(job.child)
            for waiting in (self._unseated, self._suspects):
                if job in waiting:
                    waiting.remove(job)
                    self._release(job)
                    self._owner.interrupted(job)
        self._owner.pool_changed()

    def end_streaks(self) -> None:
        """After this, each job that has started has its `child`."""
        for child in list(self._streaks.under_way):
            self._end_streak(child)

    def _end_streak(self, child: Child) -> None:
        if not child.streak:
            return
        started, unstarted = self._streaks.recall(child)
        self._note_seated(child, started)
        self._unseated.extendleft(reversed(unstarted))
        self._streaks.brief.clear()
        if not child.jobs and not child.retiring:
            self._open.append(child)
        # Later, as the caller may be about to stop some of them.
        asyncio.get_running_loop().call_soon(self._seat_waiting)
        self._owner.pool_changed()

    def renew_children(self, origin: Origin) -> None:
        self._children.origin = origin
        self.close()

    def close(self, *, now: bool = False) -> None:
        for child in self._children.living:
            (self.kill if now else self.retire)(child)

    def retire(self, child: Child) -> None:
        """The child takes no more jobs, and goes once those that can end have ended."""
        child.retiring = True
        self._end_streak(child)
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
        self._end_streak(child)
        child.stuck.update(child.jobs)
        self.retire(child)
        child.killed = True
        child.process.kill()

    def _seat_waiting(self) -> None:
        if self._shared:
            while self._unseated and self._open:
                self._seat(self._open[0], [self._unseated.popleft() for _ in range(self.seats(len(self._unseated)))])
        else:
            while self._unseated and self._open:
                if not self._begin_streak():
                    self._seat(self._open.pop(), [self._unseated.popleft()])
        if not self._unseated and not self._suspects:
            return
        self.prepare_for(len(self._unseated))
        # A few at a time: where suspects are short, the first children get through them all.
        self._children.have_starting(min(len(self._suspects), cpu_count()), solo=True)

    def _begin_streak(self) -> bool:
        length = self._streaks.length(self._unseated)
        child = next((each for each in reversed(self._open) if each.may_streak), None) if length else None
        if child is None:
            return False
        self._open.remove(child)
        jobs = [self._unseated.popleft() for _ in range(length)]
        self._streaks.begin(child, jobs)
        self._note_seated(child, jobs[:1])
        return True

    def _seat(self, child: Child, jobs: list[Held]) -> None:
        child.process.send([job.order() for job in jobs])
        self._note_seated(child, jobs)
        if self._limits.jobs is not None and child.served >= self._limits.jobs:
            self.retire(child)

    def _note_seated(self, child: Child, jobs: list[Held]) -> None:
        for job in jobs:
            child.jobs[job.claim.token], job.child, job.claim.payload = job, child, b""
        child.served += len(jobs)
        self._owner.seated(jobs)

    def _release(self, job: Held) -> None:
        job.running, job.child = False, None
        self.busy -= 1
        for timer in job.timers:
            timer.cancel()

    def _on_reports(self, child: Child, reports: Iterable[Report]) -> None:
        offer, brief = False, self._streaks.brief
        for report in reports:
            kind, token, call_us, body, left_running = report
            if child.streak and token == child.streak[0].claim.token:
                self._note_seated(child, [self._streaks.advance(child)])
            if left_running:
                job = child.jobs.pop(token)
                child.lingering[token], child.retiring = (job, report), True
                if child.jobs and not job.overrun:
                    self._owner.report_early(job, report)
            elif kind <= messages.UNKNOWN:
                job = child.jobs.pop(token)
                self._release(job)
                self._owner.reported(job, report)
                offer = not (child.shared or child.streak or child.jobs)
                (brief.add if call_us < streaks.BRIEF_US else brief.discard)(job.claim.task)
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
            elif kind == messages.STREAK_CUT:
                child.may_streak = True
            elif kind == messages.READY:
                self._children.note_ready(child)
                offer = True
            elif kind == messages.BROKEN:
                child.trouble = body.decode()
        if child.retiring or (offer and child.solo and not self._suspects):
            self.retire(child)
        elif offer and child.solo:
            self._seat(child, [self._suspects.popleft()])
        elif offer:
            self._open.append(child)
        if self._unseated or self._suspects:
            self._seat_waiting()
        self._owner.pool_changed()

    def _on_gone(self, child: Child, cause: str) -> None:
        self._end_streak(child)
        if child in self._open:
            self._open.remove(child)
        self._children.forget(child, cause)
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
