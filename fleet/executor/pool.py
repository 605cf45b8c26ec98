"""What the exclusive and the shared executor have in common: running jobs in child processes, and stopping them."""

import asyncio
import logging
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial

from fleet.executor import messages
from fleet.executor.base import ExecutorOwner, JobSpec, StopReason
from fleet.executor.messages import CALL_US, KIND, PERMIT, STOPPED, TOKEN, Report
from fleet.executor.pool_children import Child, PooledJob, run_instructions
from fleet.executor.pool_lifecycle import ChildLifecycle, PoolConfig
from fleet.executor.reserved_jobs import ReservedJobs
from fleet.model.current import READ_TIME_LEFT
from fleet.model.definitions import TaskDef
from fleet.model.spending import SPENT
from fleet.util.log_events import event

# A job waits for a child for between this long and twice as long. Then it goes back to the queue, to free its slot.
CHILD_WAIT_SECONDS = 0.5
# A stopped job's outcome waits this long for its work to be gone. Then it is reported with the slot still held.
_REPORT_SECONDS = 0.3


class ChildPool(ChildLifecycle):
    """A subclass decides how many children there are, and which of them gets each job."""

    def __init__(self, config: PoolConfig, tasks: Mapping[bytes, TaskDef], owner: ExecutorOwner) -> None:
        """`tasks` may change later, as it does when the code is reloaded."""
        super().__init__(config, owner)
        self._tasks = tasks
        self._grace = config.grace
        self._jobs: dict[bytes, PooledJob] = {}
        # The jobs that have no child yet.
        self._waiting: deque[PooledJob] = deque()
        self._wait_timer: asyncio.TimerHandle | None = None
        self._reserved = ReservedJobs(self.withdraw_reserved)

    @property
    def expects_job(self) -> bool:
        """Whether a job that this pool has delayed is yet to come due."""
        return False

    # Starting jobs

    @property
    def busy(self) -> int:
        return len(self._jobs) - self._reserved.count

    def start(self, jobs: Sequence[JobSpec], deadlines: Mapping[bytes, float]) -> None:
        self._enqueue(self._add(jobs, deadlines))
        self._idle.peak = max(self._idle.peak, self.busy)
        self._assign_waiting()

    def _add(self, jobs: Sequence[JobSpec], deadlines: Mapping[bytes, float], start_by: float = 0) -> list[PooledJob]:
        pooled = {spec.token: PooledJob(spec, start_by) for spec in jobs}
        self._jobs.update(pooled)
        for token, deadline in deadlines.items():
            pooled[token].deadline = deadline
            self._at(deadline, pooled[token], partial(self.stop, token, StopReason.DEADLINE))
        return list(pooled.values())

    def _enqueue(self, jobs: Iterable[PooledJob]) -> None:
        self._waiting.extend(jobs)

    @abstractmethod
    def _assign(self) -> list[PooledJob]:
        """Gives waiting jobs to the open children, and returns the jobs that still wait."""

    @abstractmethod
    def _reopen(self, child: Child) -> None:
        """The child has become ready, or has ended a job that had it to itself."""

    def _assign_waiting(self) -> None:
        if self._reserved.count:
            self._fill_idle_slots()
        left = self._assign()
        if self._reserved.count:
            self._offer_reserved()
        if left:
            self.prepare_for(len(self._waiting))
            if not self._wait_timer:
                self._wait_timer = self._loop.call_later(CHILD_WAIT_SECONDS, self._stop_waiting, left)

    def _stop_waiting(self, jobs: list[PooledJob]) -> None:
        """Another worker may have a child ready. The children that are loading here go on loading."""
        self._wait_timer = None
        for job in jobs:
            self._end_if_waiting(job, waited_too_long=True)
        self._assign_waiting()
        self._owner.changed()

    def _end_if_waiting(self, job: PooledJob, *, waited_too_long: bool = False) -> None:
        """Gives a job that has no child back to the owner."""
        if job.child is None and job in self._waiting:
            self._waiting.remove(job)
            self._end(job)

    def _send(self, child: Child, jobs: list[PooledJob]) -> None:
        # Reserved jobs go first, or a short job could end before the child had any to follow it with.
        offer = self._offer_to(child) if self._reserved.unsent else []
        child.process.send([*offer, *run_instructions(jobs)])
        self._note_started(child, jobs)
        if self._limits.jobs is not None and child.served >= self._limits.jobs:
            self._retire(child)

    def _note_started(self, child: Child, jobs: list[PooledJob], ended: Container[bytes] = ()) -> None:
        """The jobs whose tokens are in `ended` need no timers."""
        now, tasks, tokens = time.monotonic(), self._tasks, []
        for job in jobs:
            tokens.append(token := job.spec.token)
            child.jobs[token], job.child, job.started_at = job, child, now
            if token not in ended and tasks[job.spec.task].settings.timeout:
                self._watch_timeout(job)
        child.served += len(jobs)
        self._owner.started(tokens)

    # Reserved jobs

    @property
    def reserved(self) -> int:
        return self._reserved.count

    def reserve(self, jobs: Sequence[JobSpec], deadlines: Mapping[bytes, float], start_by: float) -> None:
        self._reserved.add(self._add(jobs, deadlines, start_by))

    def withdraw_reserved(self) -> None:
        if self._reserved.count:
            unstarted, started = self._reserved.withdraw()
            for child, jobs in started.items():
                self._note_started(child, jobs)
            for job in unstarted:
                self._end(job)
            self._owner.changed()

    def _recall(self, child: Child) -> None:
        if child.reserved:
            self.withdraw_reserved()

    @abstractmethod
    def _share(self) -> int:
        """How many reserved jobs one child should have."""

    @abstractmethod
    def _may_follow(self, child: Child) -> bool:
        """Whether reserved jobs can expect to start soon in this child, if it has jobs to follow."""

    def _offer_to(self, child: Child) -> list[object]:
        return self._reserved.offer(child, self._share()) if self._may_follow(child) else []

    def _fill_idle_slots(self) -> None:
        """A slot is idle if its job ended before the child had a permit for another."""
        self._reserved.check_time()
        if self._reserved.count and (count := self.capacity(self._owner.idle_slots())):
            for job in self._reserved.take(count):
                self._owner.takes_idle_slot(job.spec.token)
                self._waiting.append(job)

    def _offer_reserved(self) -> None:
        if not self.busy:
            self.withdraw_reserved()
        for child in self._children.living if self._reserved.unsent else ():
            if child.jobs and (offer := self._offer_to(child)):
                child.process.send(offer)

    def _note_followers(self, child: Child, reports: list[Report]) -> None:
        permits = {report[TOKEN]: report[PERMIT] for report in reports if report[PERMIT]}
        jobs = self._reserved.note_taken(child, permits.values())
        self._note_started(child, [job for job in jobs if not job.child], ended=permits)
        self._owner.followed(zip(permits, [job.spec.token for job in jobs], strict=True))

    # Following jobs to their end

    def _on_reports(self, child: Child, reports: list[Report]) -> None:
        may_be_free, memory_limit = False, self._limits.memory
        measures = self._loads.is_costly or not child.has_ended_job
        if child.reserved or child.unnamed:
            self._note_followers(child, reports)
        for report in reports:
            kind, token, _, body, left_running, _ = report
            if left_running:
                job = child.jobs.pop(token)
                child.lingering[token], child.retiring = (job, report), True
                if child.jobs and not job.stop_reason:
                    self._owner.lingers(token, report)
            elif kind <= STOPPED:
                self._end(child.jobs.pop(token), report)
                may_be_free = True
                if measures:
                    self._note_job(child, report[CALL_US] / 1e6)
                if memory_limit and child.memory() > memory_limit:
                    child.retiring = True
            else:
                may_be_free = may_be_free or kind in (messages.READY, messages.NO_THREAD, messages.REFUSED)
                self._on_notice(child, kind, token, body)
        if child.retiring:
            self._retire(child)
        elif may_be_free and not (child.shared or child.jobs):
            self._reopen(child)
        self._assign_waiting()
        self._owner.changed()

    def _on_notice(self, child: Child, kind: int, token: bytes, body: bytes) -> None:
        """Takes any report other than a job's outcome."""
        # A note can overtake the report which says that its job has started. Only its progress can be dropped then.
        if kind == messages.PROGRESS and (token in child.jobs or body.startswith((SPENT, READ_TIME_LEFT))):
            self._owner.progressed(token, body)
        elif kind == messages.UNKNOWN:
            child.retiring = child.must_exit = True
            self._end(child.jobs.pop(token))
        elif kind == messages.REFUSED:
            self._end(child.jobs.pop(token), refusal=(body, child.code_version))
        elif kind == messages.CLEARED and token in child.lingering:
            self._end(*child.lingering.pop(token))
        else:
            self._on_child_notice(child, kind, body)

    def _on_gone(self, child: Child, cause: str) -> None:
        self._recall(child)
        self._reserved.forget(child)
        self._forget(child, cause)
        for job, report in child.lingering.values():
            self._end(job, report)
        jobs = list(child.jobs.values())
        if jobs and not child.killed and (len(jobs) > 1 or jobs[0].stop_reason):
            # Nobody can tell which job is to blame, so none of them has the crash counted against it.
            message = f"a child of profile {self._profile} {cause}; its {len(jobs)} jobs run again, one to a child"
            event(logging.WARNING, "child_crashed", message, profile=self._profile)
            for job in jobs:
                job.isolate = True
                self._end(job)
        else:
            for job in jobs:
                self._end(job, crash="" if child.killed else cause)
        self._assign_waiting()
        self._owner.changed()

    def _end(
        self,
        job: PooledJob,
        report: Report | None = None,
        crash: str = "",
        delay: float = 0,
        refusal: tuple[bytes, str] | None = None,
    ) -> None:
        """The job's work is gone. Every job leaves the pool through here."""
        token, job.child = job.spec.token, None
        del self._jobs[token]
        for timer in job.timers:
            timer.cancel()
        # A job that had ended before it heard of the shutdown need not run again.
        if job.stop_reason and not (job.stop_reason is StopReason.SHUTDOWN and report and report[KIND] != STOPPED):
            self._owner.stopped(token, job.stop_reason)
        elif report:
            self._owner.finished(token, report)
        elif refusal:
            self._owner.refused(token, *refusal)
        elif crash:
            self._owner.crashed(token, crash)
        else:
            self._owner.interrupted(token, delay=delay, isolate=job.isolate)

    # Stopping jobs

    def interrupt(self, tokens: Iterable[bytes]) -> None:
        self.withdraw_reserved()
        for job in [self._jobs[token] for token in tokens if token in self._jobs]:
            if job.child is None:
                self._end_if_waiting(job)
            elif not self._has_returned(job, job.child):
                self._kill(job.child)
        self._owner.changed()

    def _has_returned(self, job: PooledJob, child: Child) -> bool:
        """Whether the job's report is known to be on its way."""
        return False

    def stop(self, token: bytes, reason: StopReason) -> None:
        if token in self._jobs:
            self.withdraw_reserved()
        if (job := self._jobs.get(token)) is None or job.stop_reason:
            return
        if job.child and token in job.child.lingering:
            # The task has returned, so its outcome stands. This only kills its programs.
            self._cancel(job, job.child, reason)
        elif job.child and reason is StopReason.TIMEOUT:
            self._on_timeout(job, job.child)
        else:
            self._stop(job, reason, self._loop.time())

    def _at(self, when: float, job: PooledJob, action: Callable[[], None]) -> None:
        """Sets a timer that is cancelled when the job's work is gone."""
        job.timers += (self._loop.call_at(when, action),)

    def _watch_timeout(self, job: PooledJob) -> None:
        if timeout := self._tasks[job.spec.task].settings.timeout:
            self._at(self._loop.time() + timeout, job, partial(self.stop, job.spec.token, StopReason.TIMEOUT))

    def _on_timeout(self, job: PooledJob, child: Child) -> None:
        self._stop(job, StopReason.TIMEOUT, self._loop.time())

    def _stop(self, job: PooledJob, reason: StopReason, since: float) -> None:
        token, child, job.stop_reason = job.spec.token, job.child, reason
        grace = self._tasks[job.spec.task].settings.stop_grace
        if child is None or self._has_returned(job, child) or not (grace or child.shared):
            self.interrupt([token])
        else:
            self._cancel(job, child, reason)
            self._at(self._loop.time() + grace, job, partial(self._give_up_on, job, child))
        if child and reason is not StopReason.SHUTDOWN:
            self._at(since + _REPORT_SECONDS, job, partial(self._report_early, token, reason))

    def _report_early(self, token: bytes, reason: StopReason) -> None:
        self._owner.lingers(token, reason)
        self._owner.changed()

    def _give_up_on(self, job: PooledJob, child: Child) -> None:
        child.stuck.add(job.spec.token)
        self._replace(child, job)

    def _cancel(self, job: PooledJob, child: Child, reason: StopReason) -> None:
        child.process.send([messages.instruction(messages.CANCEL, job.spec.token, payload=reason.value.encode())])

    def _replace(self, child: Child, culprit: PooledJob) -> None:
        """Retires the child, and kills it after the grace unless the culprit's work has ended by then."""
        kill_at = self._loop.time() + self._grace
        # Its other jobs are isolated, or they would be killed again beside the next job that hangs.
        self._at(kill_at, culprit, partial(self._kill_and_isolate, child))
        self._retire(child)

    def _kill_and_isolate(self, child: Child) -> None:
        for job in child.jobs.values():
            job.isolate = True
        self._kill(child)
