"""Seats one profile's jobs in its children, and follows each until its work has stopped."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from fleet.engine.active_job import ActiveJob
from fleet.executor import messages, streaks
from fleet.executor.child_process import AppSpec
from fleet.executor.child_starter import Children
from fleet.executor.child_state import Child
from fleet.executor.code_versions import Code, Versions
from fleet.executor.idle_children import IdleChildren
from fleet.executor.messages import Report
from fleet.model.definitions import ProfileDef
from fleet.util.host import cpu_count
from fleet.util.log_events import event

DEFAULT_MAX_IDLE = 300.0
# A leased job waits for a child for between this long and twice as long. Then it goes back, and frees its slot.
SEAT_SECONDS = 0.5
# One that must run alone then lets the others pass, for twice as long each time, up to this.
_MOST_DELAY = 8.0
_THREAD_RETRY_SECONDS = 10.0


class ChildLimits(NamedTuple):
    jobs: int | None = None
    memory: int | None = None
    idle: float = DEFAULT_MAX_IDLE


class Owner(Protocol):
    """Hears of each job's end once, when its work has stopped: reported, interrupted or crashed."""

    def seated(self, jobs: list[ActiveJob]) -> None: ...
    def progressed(self, job: ActiveJob, mark: bytes) -> None: ...
    def reported(self, job: ActiveJob, report: Report) -> None: ...
    def report_early(self, job: ActiveJob, report: Report) -> None: ...
    def interrupted(self, job: ActiveJob, delay: float = 0) -> None: ...
    def crashed(self, jobs: list[ActiveJob], cause: str) -> None: ...
    def pool_changed(self) -> None: ...


class Pool:
    def __init__(self, app_spec: AppSpec, profile: ProfileDef, owner: Owner, limits: ChildLimits) -> None:
        self.busy = 0
        self._shared = profile.executor != "process"
        self._name = profile.name
        self._owner = owner
        self._limits = limits
        self._cpus = cpu_count()
        self._idle = IdleChildren(self, limits.idle)
        self._versions = app_spec.versions or Versions()
        self._versions.on_change.append(self._retire_ready)
        self._children = Children(
            app_spec,
            profile,
            # A child in a streak would run past its limits.
            most_with_tickets=0 if self._shared or limits.jobs or limits.memory else streaks.MOST_CHILDREN,
            on_reports=self._on_reports,
            on_gone=self._on_gone,
            on_host_full=self._idle.make_room,
        )
        # Children that can take a job now. A shared child stays here while it works, and only the first is shared.
        self._open: list[Child] = []
        # Jobs that hold a slot and wait for a child: any child, or one to themselves.
        self._unseated: deque[ActiveJob] = deque()
        self._suspects: deque[ActiveJob] = deque()
        self._seat_timer: asyncio.TimerHandle | None = None
        # The last delay of each job that went back for lack of a child to itself. A child is kept for each, by id.
        self._expected: dict[bytes, float] = {}
        self._expected_until = 0.0
        self._threads_logged_at = -float("inf")
        self._streaks = streaks.Streaks(self._end_streak)

    @property
    def empty(self) -> bool:
        return not self._children.living

    @property
    def size(self) -> int:
        return len(self._children.living)

    @property
    def starting(self) -> bool:
        return bool(self._children.starting)

    @property
    def trouble(self) -> str:
        """What keeps children from taking jobs, as a clause such as "a child could not start: ...", or ""."""
        if self._open and self._open[0].most_jobs is not None:
            return f"a child cannot start another thread, and runs only {self._open[0].most_jobs} jobs at once"
        return self._children.trouble

    @property
    def failed_starts(self) -> int:
        return self._children.failed_starts

    @property
    def expects_job(self) -> bool:
        """Whether a job that this pool has delayed is yet to come due."""
        return bool(self._expected) and time.monotonic() < self._expected_until

    def seats(self, free_slots: int) -> int:
        """How many jobs could start this instant."""
        if not self._shared or not self._open:
            return max(0, min(free_slots, len(self._open) - self._streaks.waiting - len(self._unseated)))
        return self._room(free_slots)

    def _room(self, wanted: int) -> int:
        """How many more jobs the shared child can take."""
        child = self._open[0]
        if child.most_jobs is not None:
            wanted = max(0, min(wanted, child.most_jobs - len(child.jobs)))
        return wanted if self._limits.jobs is None else min(wanted, self._limits.jobs - child.served)

    def _without_jobs(self) -> list[Child]:
        return [child for child in self._open if not child.jobs]

    def prepare_for(self, jobs: int) -> None:
        if not self._shared:
            # A child in a streak may be between two jobs, and must not be made up for.
            lacking = jobs + self._streaks.waiting - len(self._streaks.under_way) - len(self._open)
        else:
            # A few at a time: where suspects are short, the first children get through them all.
            lacking = min(len(self._suspects), self._cpus) + (0 if self._open else min(jobs, 1))
        self._children.have_starting(lacking)

    def shrink_to(self, slots: int) -> None:
        if self._shared:
            spare = min(slots, 1 + len(self._expected))
        elif len(self._children.living) > slots:
            spare = max(0, slots - sum(bool(child.jobs or child.streak) for child in self._children.living))
        else:
            return
        for child in sorted(self._open, key=lambda child: child.process.tickets is None)[spare:]:
            self.retire(child)

    def keep_only(self, count: int) -> None:
        """Retires the idle children beyond those that this many jobs need."""
        self._expected.clear()
        self.shrink_to(count)
        self._owner.pool_changed()

    def start(self, jobs: list[ActiveJob]) -> None:
        self.busy += len(jobs)
        if self.busy > self._idle.peak:
            self._idle.peak = self.busy
        for job in jobs:
            job.running = True
            (self._suspects if job.claim.alone and self._shared else self._unseated).append(job)
        self._seat_waiting()

    def stop(self, jobs: Iterable[ActiveJob]) -> None:
        """Kills the children that hold these jobs. Others in the same child are interrupted too."""
        self.end_streaks()
        for job in list(jobs):
            # In a streak, a job that has a successor has ended, and its report is on the way.
            if job.child and (job.child.shared or job is next(reversed(job.child.jobs.values()), job)):
                self.kill(job.child)
            self._put_back_if_waiting(job)
        self._owner.pool_changed()

    def _put_back_if_waiting(self, job: ActiveJob, delay: float = 0) -> None:
        for waiting in (self._unseated, self._suspects):
            if job in waiting:
                waiting.remove(job)
                self._release(job)
                self._owner.interrupted(job, delay)

    def _stop_waiting(self, jobs: list[ActiveJob]) -> None:
        """Their children go on loading, and another worker may have one ready."""
        self._seat_timer = None
        for job in jobs:
            self._put_back_if_waiting(job, self._expect(job) if job in self._suspects else 0)
        self._seat_waiting()
        self._owner.pool_changed()

    def _expect(self, suspect: ActiveJob) -> float:
        """Returns its delay. With no open child it needs none, as no job is claimed until there is one."""
        last = self._expected.get(suspect.claim.id, 0)
        delay = self._expected[suspect.claim.id] = min(2 * last or SEAT_SECONDS, _MOST_DELAY) if self._open else 0
        self._expected_until = max(self._expected_until, time.monotonic() + delay)
        return delay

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

    def renew_children(self, app_spec: AppSpec) -> None:
        self._children.app_spec = app_spec
        self.close()

    def _retire_ready(self) -> None:
        """The code has changed. Children that are still loading are judged when they are ready."""
        for child in self._children.living:
            if child.ready:
                self.retire(child)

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
            child.process.ask_to_exit()

    def kill(self, child: Child) -> None:
        self._end_streak(child)
        child.stuck.update(child.jobs)
        self.retire(child)
        child.killed = True
        child.process.kill()

    def _seat_waiting(self) -> None:
        if self._shared:
            while self._unseated and self._open and (room := self._room(len(self._unseated))):
                self._seat(self._open[0], [self._unseated.popleft() for _ in range(room)])
            while self._suspects and (idle := self._without_jobs()):
                self._open.remove(child := idle[-1])
                child.shared = False
                self._expected.pop(self._suspects[0].claim.id, None)
                self._seat(child, [self._suspects.popleft()])
        else:
            while self._unseated and self._open:
                if not self._begin_streak():
                    self._seat(self._open.pop(), [self._unseated.popleft()])
        if not self._unseated and not self._suspects:
            return
        self.prepare_for(len(self._unseated))
        if not self._seat_timer:
            waiting = [*self._unseated, *self._suspects]
            self._seat_timer = asyncio.get_running_loop().call_later(SEAT_SECONDS, self._stop_waiting, waiting)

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

    def _seat(self, child: Child, jobs: list[ActiveJob]) -> None:
        child.process.send([job.instruction() for job in jobs])
        self._note_seated(child, jobs)
        if self._limits.jobs is not None and child.served >= self._limits.jobs:
            self.retire(child)

    def _note_seated(self, child: Child, jobs: list[ActiveJob]) -> None:
        for job in jobs:
            child.jobs[job.claim.token], job.child, job.claim.payload = job, child, b""
        child.served += len(jobs)
        self._owner.seated(jobs)

    def _release(self, job: ActiveJob) -> None:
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
                if not self._shared:
                    (brief.add if call_us < streaks.BRIEF_US else brief.discard)(job.claim.task)
                if kind == messages.UNKNOWN or (self._limits.memory and child.memory() > self._limits.memory):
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
                self._idle.watch()
                offer = True
            elif kind == messages.CLOSED and child in self._open:
                # It is dead, though its programs may take a while yet to end.
                self._open.remove(child)
            elif kind == messages.CODE and not child.retiring:
                started_at = min((job.seated_at for job in child.jobs.values()), default=child.started_at)
                if not self._versions.accept(Code.from_bytes(body), started_at):
                    child.retiring = True
            elif kind == messages.STEP:
                child.step = body.decode()
            elif kind == messages.NO_THREAD:
                self._no_thread(child, child.jobs.pop(token), int(body))
                offer = not (child.shared or child.jobs)
            elif kind == messages.BROKEN:
                child.trouble = body.decode()
            elif kind == messages.TRACEBACK:
                child.traceback = body.decode()
        if child.retiring:
            self.retire(child)
        elif offer:
            child.shared = self._shared
            self._open.append(child)
        if self._unseated or self._suspects:
            self._seat_waiting()
        self._owner.pool_changed()

    def _no_thread(self, child: Child, job: ActiveJob, threads: int) -> None:
        def try_more() -> None:
            child.most_jobs = None
            self._owner.pool_changed()

        if child.most_jobs is None:
            asyncio.get_running_loop().call_later(_THREAD_RETRY_SECONDS, try_more)
        child.most_jobs, job.seated_at = max(threads, len(child.jobs)), 0.0
        self._release(job)
        self._owner.interrupted(job)
        if time.monotonic() > self._threads_logged_at + 6 * _THREAD_RETRY_SECONDS:
            self._threads_logged_at = time.monotonic()
            what = f"cannot start another thread beside its {threads}; jobs that get none go back to the queue"
            event(logging.WARNING, "no_thread", f"a child of profile {self._name} {what}", profile=self._name)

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
