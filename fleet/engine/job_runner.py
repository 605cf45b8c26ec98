"""Takes one profile's leased jobs in this process from claim to settlement, for workers and callers alike.

The JobRunner owns every ActiveJob. Of its parts, the Exchange sends settlements and brings claims, Leases renews,
Downloads fetches large payloads, an executor runs the code, and the Stopper stops it. The Forecast says how many jobs
to reserve, Handovers knows in whose slot each of those runs, and SlotWeights keeps that slot heavy enough.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, Protocol, TypeVar

from fleet.engine.active_job import (
    DOWNLOADING,
    LINGERING,
    RESERVED,
    RUNNING,
    SETTLED,
    SETTLING,
    WAITING,
    ActiveJob,
    JobState,
    count_reservable,
    set_deadlines,
)
from fleet.engine.corrections import Corrections
from fleet.engine.downloads import Downloads
from fleet.engine.events import EventEmitter
from fleet.engine.exchange import Claimant, Exchange, keeps_lease
from fleet.engine.forecast import Forecast
from fleet.engine.handovers import Handovers
from fleet.engine.leases import Leases
from fleet.engine.session import Session
from fleet.engine.settlements import Decision, Settlements
from fleet.engine.slot_weights import SlotWeights
from fleet.engine.stopper import Stopper
from fleet.engine.time_needed import TimeNeeded
from fleet.executor.base import ExecutorOwner, JobExecutor, StopReason
from fleet.executor.batch_calls import describe_batches, largest_batch
from fleet.executor.batching import BatchingExecutor, count_in_slots
from fleet.executor.messages import CALL_US, KIND, Report
from fleet.model.current import READ_TIME_LEFT
from fleet.model.definitions import ProfileDef, TaskDef, with_cost
from fleet.model.records import State
from fleet.model.spending import SPENT
from fleet.store.formats import DID_NOT_RUN, HAS_NO_SLOT, Claim, ClaimReply, Settlement
from fleet.store.throttles import is_throttled

# A job that has failed this many of the breaker's trials may be at fault itself, and must not hold its key for ever.
_FREE_TRIALS = 10
_PROGRESS_SECONDS = 0.1
_NEWLINE = ord("\n")

E = TypeVar("E", bound=JobExecutor)


class Caller(Protocol):
    """Stands for the callers that wait for jobs which they run themselves."""

    def decided(self, job: ActiveJob) -> None:
        """The job's outcome is known, or it is going back to the queue. Redis may not have been told yet."""

    def settled(self, job: ActiveJob, accepted: bool) -> None:
        """Redis has answered a settlement of the job. Its slot is free if it is now SETTLED."""


class JobRunner(Generic[E]):
    def __init__(
        self,
        profile: ProfileDef,
        session: Session,
        emitter: EventEmitter,
        make_executor: Callable[[Mapping[bytes, TaskDef], ExecutorOwner], E],
        *,
        worker: str,
        claimant: Claimant | None = None,
        caller: Caller | None = None,
    ) -> None:
        # Reloading changes this in place.
        self.tasks = profile.tasks_by_encoded_name()
        # By token. Only this class changes it.
        self.jobs: dict[bytes, ActiveJob] = {}
        self.executor = make_executor(self.tasks, self)
        # The first is the one that it gives jobs to: `executor`, or the BatchingExecutor before that.
        self._executors: list[JobExecutor] = [self.executor]
        self._batching: BatchingExecutor | None = None
        # The batch tasks, as the exchange takes them, and the most jobs that one slot can carry.
        self.batches = ""
        self.largest_batch = 1
        self.tasks_with_cost: list[bytes] = []
        self._session = session
        self._worker = worker
        self._claimant = claimant or Claimant()
        self._emitter = emitter
        self._caller = caller
        self.forecast = Forecast(self.tasks)
        self._handovers = Handovers(self.jobs)
        self.slot_weights = SlotWeights(self.jobs, self._handovers, self.forecast, self._on_slow_slot)
        # Redis's clock less this process's, in ms.
        self._clock_ahead_ms = 0.0
        self._withdrawn_at = 0.0
        self.corrections = Corrections(profile.settings.quotas)
        self._downloads = Downloads(session, self)
        finishes = profile.settings.on_outage == "finish"
        self.stopper = Stopper(
            self.jobs, self._executors, self._downloads, self._handovers, emitter, finishes_without_lease=finishes
        )
        self._leases = Leases(session, self.stopper)
        time_needed = TimeNeeded(self.tasks)
        self._exchange = Exchange(session, worker, self._claimant, self, time_needed)
        timings = self._exchange.timings
        self._settlements = Settlements(self.tasks, emitter, timings, time_needed, has_caller=caller is not None)
        self.tasks_changed()

    def tasks_changed(self) -> None:
        """Whoever changes `tasks` must call this."""
        self.batches = describe_batches(self.tasks, waits=self._claimant.waits_for_batches)
        self.largest_batch = largest_batch(self.tasks)
        self.tasks_with_cost = with_cost(self.tasks)
        if self.batches and not self._batching:
            self._end_reservations()
            self._executors[0] = self._batching = BatchingExecutor(self.executor, self, self._downloads.under_way)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for loop in (self._exchange.run, self._leases.renew, self._leases.guard):
                group.create_task(loop())

    def wake(self) -> None:
        """Makes the exchange ask the claimant for its demand again."""
        self._exchange.wake()

    def changed(self) -> None:
        self._exchange.wake_if_free()

    @property
    def quiet(self) -> bool:
        """Whether it has no job, and no request under way that could bring one."""
        return not self.jobs and not self._exchange.in_progress

    @property
    def busy(self) -> int:
        """How many local slots are taken."""
        return self._executors[0].busy + len(self._downloads.under_way)

    @property
    def excess_results(self) -> int:
        return self._exchange.excess_results

    def capacity(self, wanted: int) -> int:
        """How many of `wanted` more jobs could start this instant, once each download has had its place kept."""
        downloading = len(self._downloads.under_way)
        return self._executors[0].capacity(wanted + downloading) - downloading

    def prepare_for(self, jobs: int) -> None:
        self._executors[0].prepare_for(jobs + len(self._downloads.under_way))

    @property
    def idle_holders(self) -> set[bytes]:
        """The tokens of the jobs that have ended, and in whose slots a reserved job could still start."""
        return self._handovers.idle

    @property
    def _may_reserve(self) -> bool:
        """Each job of a batch would hand on the slot that they share, and a batch can outlast its task's code."""
        return not self._batching and self._handovers.are_safe

    def reservable(self) -> int:
        """How many jobs it should have reserved."""
        return self.forecast.starts(self.executor.busy + len(self._handovers.idle)) if self._may_reserve else 0

    # From a claim to the start

    def claimed(self, reply: ClaimReply, sent: float, free_slots: int, ended: set[bytes | None]) -> None:
        """`ended` has the ids of jobs that Redis has ended since the request was sent; None stands for any job."""
        jobs = self.accept(reply, sent)
        if self.slot_weights.could_overfill(jobs):
            self._end_reservations()
        if None in ended:
            self._leases.renew_within(0)
        if ended:
            self.put_back([job for job in jobs if job.claim.id in ended])
            jobs = [job for job in jobs if job.claim.id not in ended]
        now = time.monotonic()
        self.forecast.round_trip, self._clock_ahead_ms = now - sent, reply.now_ms - now * 1000
        if [job for job in jobs if job.claim.runs_singly]:
            self.forecast.pause()
        if reserved := [job for job in jobs if not job.holder]:
            jobs = [job for job in jobs if job.holder]
            self._reserve(reserved, reply.now_ms, self.forecast.start_by(sent) if sent > self._withdrawn_at else 0)
        # Slots may have been taken away while the request was under way.
        if len(jobs) > free_slots:
            fitting = count_in_slots([job.claim for job in jobs], free_slots)
            if fitting < len(jobs):
                self.put_back(jobs[fitting:])
                del jobs[fitting:]
        if jobs:
            self.start(jobs, reply.now_ms)
        if self.executor.reserved:
            self.executor.start([], {})

    def _reserve(self, jobs: list[ActiveJob], now_ms: int, start_by: float) -> None:
        """Jobs keep their order, so those behind one that cannot be reserved go back with it."""
        may_start = time.monotonic() < start_by and self._claimant.may_start_reserved and self._may_reserve
        count = count_reservable(jobs) if may_start else 0
        if count < len(jobs):
            self.put_back(jobs[count:])
        set_deadlines(jobs[:count], self.tasks, now_ms)
        self.executor.reserve(*self._admit(jobs[:count], RESERVED), start_by)

    def accept(self, reply: ClaimReply, sent: float) -> list[ActiveJob]:
        """Takes over the leases. Each job must go to `start`, `adopt` or `put_back` before the loop runs again."""
        claims, now_ms = reply.claims, reply.now_ms
        new = {claim.token: ActiveJob(claim) for claim in claims}
        self.jobs.update(new)
        self._leases.add(new, sent)
        self._exchange.timings.waits_ms += [
            claim.waited_ms(now_ms) for claim in claims if claim.state != HAS_NO_SLOT and claim.attempt == 1
        ]
        if reply.trial:
            trial = new[reply.trial]
            # The caller of a `call` is waiting, so that job must end with its answer.
            trial.free_trial = not trial.claim.option(b"call") and trial.claim.trials < _FREE_TRIALS
        return list(new.values())

    def start(self, jobs: list[ActiveJob], now_ms: int) -> None:
        """Gives the jobs of one claim to the executor, or settles those that must not run. `now_ms` is the reply's."""
        # If the reply was slow, nobody knows how much of these leases is left. The jobs go back to be claimed afresh,
        # since they might otherwise be stopped before a renewal could get through.
        if self._leases.safe_until(jobs[0].claim.token) - time.monotonic() < self._session.lease / 3:
            self.put_back(jobs)
            return
        set_deadlines(jobs, self.tasks, now_ms)
        ready = []
        for job in jobs:
            claim = job.claim
            if claim.job_ended:
                self.put_back([job])
            elif claim.lacks_payload:
                job.move_to(DOWNLOADING)
                self._downloads.add(claim, job.expires_at)
            else:
                ready.append(job)
        if self._batching:
            self._batching.expect([job.claim for job in jobs])
        self._execute(ready)

    def _execute(self, jobs: list[ActiveJob]) -> None:
        self._executors[0].start(*self._admit(jobs, WAITING))

    def _admit(self, jobs: list[ActiveJob], state: JobState) -> tuple[list[Claim], dict[bytes, float]]:
        """Settles the jobs that must not run. Returns what the executor needs of the others."""
        claims, deadlines = [], {}
        for job in jobs:
            if job.claim.crashes or job.expires_at is not None:
                if decision := self._settlements.before_start(job):
                    self._settle(job, decision)
                    self.changed()
                    continue
                if job.expires_at is not None:
                    deadlines[job.claim.token] = job.expires_at
            job.move_to(state)
            claims.append(job.claim)
        return claims, deadlines

    def adopt(self, job: ActiveJob, executor: JobExecutor, started_at: float) -> None:
        """Takes over a job that its caller has checked, and has started already with this executor."""
        if executor not in self._executors:
            self._executors.append(executor)
        job.move_to(WAITING)
        executor.start([job.claim], {})
        job.started_at = started_at

    def put_back(self, jobs: Iterable[ActiveJob], delay: float = 0) -> None:
        """Sends jobs that no executor has back to the queue. It does not count as an attempt."""
        for job in jobs:
            self._settle(job, self._settlements.interrupted(job, delay))
        self.changed()

    # What the downloads say; see DownloadOwner

    def downloaded(self, token: bytes, payload: bytes) -> None:
        job = self.jobs[token]
        job.claim.payload, job.claim.lacks_payload = payload, False
        self._execute([job])
        self.changed()

    def download_expired(self, token: bytes) -> None:
        self.jobs[token].expires_at = 0.0
        self._execute([self.jobs[token]])

    def download_dropped(self, token: bytes, delay: float = 0) -> None:
        self.put_back([self.jobs[token]], delay)

    # What the executors say; see ExecutorOwner

    def started(self, tokens: list[bytes]) -> None:
        now, listeners = time.monotonic(), self._emitter.listeners
        now_ms, waits_ms = int(now * 1000 + self._clock_ahead_ms), self._exchange.timings.waits_ms
        started = b"%d" % now_ms
        for token in tokens:
            job = self.jobs[token]
            job.move_to(RUNNING)
            if (claim := job.claim).state == HAS_NO_SLOT:
                claim.started = started
                if claim.attempt == 1:
                    waits_ms.append(claim.waited_ms(now_ms))
            # The arguments may be large. The line before them has the headers, which listeners get.
            payload, job.started_at = claim.payload, now
            claim.payload = b"\n" if payload and payload[0] == _NEWLINE else payload[: payload.find(_NEWLINE) + 1]
            if listeners.by_event and not self.tasks[claim.task].lacks_resources(claim.resources):
                listeners.tell(claim.info(self._emitter.profile, State.RUNNING, 0, None))

    def followed(self, pairs: Iterable[tuple[bytes, bytes]]) -> None:
        self._handovers.follow(pairs)

    def idle_slots(self) -> int:
        return min(len(self._handovers.idle), self._claimant.free_slots()) if self._handovers.idle else 0

    def takes_idle_slot(self, token: bytes) -> None:
        self.jobs[token].move_to(WAITING)
        self._handovers.fill_idle(self.jobs[token])

    def not_started(self, token: bytes) -> None:
        job = self.jobs[token]
        if job.state is not LINGERING:
            job.move_to(WAITING)
            job.started_at = 0.0

    def progressed(self, token: bytes, progress: bytes) -> None:
        if progress.startswith(SPENT):
            self.corrections.add(progress.removeprefix(SPENT).decode())
            self.changed()
            return
        if progress == READ_TIME_LEFT:
            if job := self.jobs.get(token):
                job.has_read_time_left = True
            return
        self.jobs[token].claim.progress = progress
        self._leases.renew_within(_PROGRESS_SECONDS)

    def lingers(self, token: bytes, outcome: Report | StopReason) -> None:
        """An outcome that ends the job is sent now. A retry must wait, or it would overlap the work that goes on."""
        job = self.jobs[token]
        if job.state is LINGERING:
            return
        job.move_to(LINGERING)
        if isinstance(outcome, StopReason):
            job.stop_reason = outcome
            settlement, job.outcome = self._settlements.stopped(job, outcome)
        else:
            settlement, job.outcome = self._settlements.finished(job, outcome)
        if keeps_lease(settlement):
            self._exchange.pending.append(settlement)
            settlement, _ = self._settlements.interrupted(job)
        job.release = settlement
        if self._caller and job.outcome:
            self._caller.decided(job)

    # A job that is LINGERING has had its decision, so in these two only its release is left to send.

    def finished(self, token: bytes, report: Report) -> None:
        job = self.jobs[token]
        self.forecast.note(job.claim.task, report[CALL_US])
        holder, decision = job.holder, (job.release, None) if job.release else self._settlements.finished(job, report)
        self._settle(job, decision)
        if report[KIND] and is_throttled(decision[0]):
            # Nothing may follow it in its slot, and Redis must hear of it at once.
            self._handovers.idle.discard(holder)
            self._end_reservations()

    def _end_reservations(self) -> None:
        """Those that are on their way go back too."""
        self._withdrawn_at = time.monotonic()
        self.executor.withdraw_reserved()

    def _on_slow_slot(self) -> None:
        self._end_reservations()
        self.changed()

    def stopped(self, token: bytes, reason: StopReason) -> None:
        job = self.jobs[token]
        job.stop_reason = reason
        self._settle(job, (job.release, None) if job.release else self._settlements.stopped(job, reason))

    def interrupted(self, token: bytes, *, delay: float = 0, isolate: bool = False) -> None:
        job = self.jobs[token]
        if job.state is RESERVED:
            self.forecast.forget()
        self._settle(job, self._settlements.interrupted(job, delay, isolate=isolate))

    def crashed(self, token: bytes, cause: str) -> None:
        job = self.jobs[token]
        self._settle(job, self._settlements.crashed(job, cause))

    def refused(self, token: bytes, why: bytes, code_version: str) -> None:
        job = self.jobs[token]
        self._settle(job, self._settlements.refused(job, why, self._claimant.version_for(code_version) or self._worker))

    # Settling

    def _settle(self, job: ActiveJob, decision: Decision) -> None:
        job.move_to(SETTLING)
        if job.holder:
            self._handovers.vacate(job)
        settlement, outcome = decision
        if self.corrections.quotas and (not job.started_at or settlement[2].startswith(DID_NOT_RUN)):
            self.corrections.give_back(job.claim, self.tasks[job.claim.task].settings, settlement[2])
        self._exchange.pending.append(settlement)
        if outcome:
            job.outcome = outcome
        if self._caller:
            self._caller.decided(job)

    def result_may_wait(self, settlement: Settlement) -> bool:
        """A deadline does not wait, and a settlement that keeps its lease must not be overtaken by the release."""
        _, token, _, report = settlement
        return report.startswith(b"succeeded") and self.jobs[token].expires_at is None and not keeps_lease(settlement)

    def hand_over(self, batch: list[Settlement]) -> list[tuple[Claim, Claim]]:
        freed = batch[:-1] if batch and keeps_lease(batch[-1]) else batch
        pairs = self._handovers.take([settlement[1] for settlement in freed])
        # If the request never arrives, the slot is given away when the old lease runs out.
        for old, new in pairs:
            self._leases.end_with(new.token, old.token)
        return pairs

    def handed_over(self, tokens: list[bytes], refused: list[bytes], sent: float) -> None:
        self._leases.extend([token for token in tokens if token not in refused], sent)
        if lost := [token for token in tokens if token in refused]:
            self.stopper.leases_lost(lost, "the lease of its slot had ended")

    def settled(self, batch: list[Settlement], refused: list[bytes]) -> None:
        freed = [settlement[1] for settlement in batch]
        kept = freed.pop() if batch and keeps_lease(batch[-1]) else None
        self._leases.remove(freed)
        for token in freed:
            job = self.jobs.pop(token)
            job.move_to(SETTLED)
            if refused or job.outcome or self._caller:
                self._announce(job, token in refused)
        if kept:
            self._announce(self.jobs[kept], kept in refused)

    def _announce(self, job: ActiveJob, refused: bool) -> None:
        # At a deadline Redis may end the job first, but this process saw it end in the same way.
        accepted = not refused or job.stop_reason is StopReason.DEADLINE
        was_told_to_stop = job.lease_lost and not self.stopper.finishes_without_lease
        if not accepted and not was_told_to_stop and job.stop_reason in (None, StopReason.ABANDONED):
            self._emitter.outcome_refused(job.claim)
        if job.outcome and accepted:
            self._emitter.listeners.tell(job.outcome.info)
        if self._caller:
            self._caller.settled(job, accepted)
        job.outcome = None

    def on_message(self, message: bytes | None) -> bool:
        """Takes a message from the wake channel, or None if some were missed. Returns whether it was about one job.

        A message that a job has ended is only a hint. It brings the renewal forward, whose reply says for certain.
        """
        kind, _, short_id = (message or b"").partition(b" ")
        if kind == b"stop":
            self._exchange.note_ended(short_id)
            if any(job.claim.id == short_id for job in self.jobs.values()):
                self.executor.withdraw_reserved()
                self._leases.renew_within(0)
        elif kind == b"renew" or message is None:
            self._exchange.note_ended(None)
            self._leases.renew_within(0)
        return kind == b"stop"
