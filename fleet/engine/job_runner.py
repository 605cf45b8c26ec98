"""One profile's leased jobs in this process: sees each from its handover to its verdict."""

import logging
import time
from collections.abc import Callable, Iterable

from fleet.engine.active_job import ActiveJob, Overrun
from fleet.engine.downloads import Downloads
from fleet.engine.event_emitter import EventEmitter
from fleet.engine.leases import Leases
from fleet.engine.session import Session
from fleet.engine.settlements import Settlements
from fleet.executor import messages
from fleet.executor.child_process import AppSpec
from fleet.executor.overruns import Overruns
from fleet.executor.pool import ChildLimits, Pool
from fleet.model.definitions import ProfileDef
from fleet.model.records import State
from fleet.store.formats import KEEP_LEASE, ClaimReply, Settlement

DEFAULT_GRACE = 25.0
# A job that has failed this many trials may be at fault itself, and must not hold its key for ever.
_FREE_TRIALS = 10
_PROGRESS_SECONDS = 0.1
# Redis may see a deadline pass a moment before this process does.
_DEADLINE_SKEW = 0.25


class JobRunner:
    def __init__(
        self,
        profile: ProfileDef,
        session: Session,
        app_spec: AppSpec,
        emitter: EventEmitter,
        on_change: Callable[[], None],
        *,
        grace: float = DEFAULT_GRACE,
        limits: ChildLimits = ChildLimits(),  # noqa: B008 - a tuple
    ) -> None:
        self.tasks = {name.encode(): task for name, task in profile.tasks.items()}
        self.known_tasks = " ".join(name for name, task in profile.tasks.items() if not task.missing_tool)
        self.verdicts = Settlements(self.tasks, emitter)
        self.pool = Pool(app_spec, profile, self, limits)
        self.leases = Leases(session, self._lost, self._spent)
        self.pool_changed = on_change
        self.interrupted = self.verdicts.interrupted
        self.crashed = self.verdicts.crashed
        self.downloads = Downloads(session, self._downloaded, self._dropped)
        self._session = session
        self._emitter = emitter
        self._lets_finish = profile.settings.on_outage == "finish"
        self._overruns = Overruns(self.pool, self.tasks, grace, self.report_early)

    @property
    def busy(self) -> int:
        """How many local slots are taken."""
        return self.pool.busy + len(self.downloads.under_way)

    def seats(self, free_slots: int) -> int:
        """How many jobs could start this instant. Those whose payload is on its way keep their children."""
        return self.pool.seats(free_slots + len(self.downloads.under_way)) - len(self.downloads.under_way)

    def prepare_for(self, jobs: int) -> None:
        self.pool.prepare_for(jobs + len(self.downloads.under_way))

    def hold(self, claim_reply: ClaimReply, sent: float) -> list[ActiveJob]:
        jobs = self.leases.take(claim_reply.claims, sent)
        now_ms = claim_reply.now_ms
        self.verdicts.timings.waits_ms += [
            claim.waited_ms(now_ms) for claim in claim_reply.claims if claim.attempt == 1
        ]
        if claim_reply.trial:
            # A caller waits for a call, so that must have its answer.
            jobs[0].free_trial = not jobs[0].claim.option(b"call") and jobs[0].claim.trials < _FREE_TRIALS
        return jobs

    def start(self, jobs: list[ActiveJob], now_ms: int) -> None:
        """Runs held jobs in children. `now_ms` is Redis's time at their handover."""
        now = time.monotonic()
        # If the reply was long in coming, nobody knows how much of these leases is left. They go back, and
        # are claimed afresh, rather than start and be stopped before a renewal can get through.
        if jobs[0].stop_at - now < self._session.lease / 3:
            for job in jobs:
                self.verdicts.interrupted(job)
            return
        startable = []
        for job in jobs:
            claim = job.claim
            deadline = self.tasks[claim.task].settings.deadline
            if claim.has_options and (asked := claim.option(b"deadline")):
                job.expires_at = now + (int(asked) - now_ms) / 1000
            elif deadline:
                job.expires_at = now + deadline - max(0, now_ms - claim.submitted_ms) / 1000
            if claim.job_ended:
                self.verdicts.interrupted(job)
            elif claim.lacks_payload:
                self.downloads.add(job)
            elif (not claim.crashes and job.expires_at is None) or self._may_start(job):
                startable.append(job)
        self.pool.start(startable)

    def stop(self, jobs: Iterable[ActiveJob]) -> None:
        """Stops their work. They are put back, and it does not count as an attempt."""
        jobs = list(jobs)
        self.downloads.drop(jobs)
        self.pool.stop(jobs)

    def _may_start(self, job: ActiveJob) -> bool:
        if may_start := self.verdicts.may_start(job):
            self._overruns.watch_deadline(job)
        return may_start

    def _downloaded(self, job: ActiveJob) -> None:
        if self._may_start(job):
            self.pool.start([job])
        self.pool_changed()

    def _dropped(self, job: ActiveJob) -> None:
        self.verdicts.interrupted(job)
        self.pool_changed()

    def settled(self, batch: list[Settlement], refused: list[bytes]) -> None:
        held = self.leases.held
        for _, token, verdict, _ in batch:
            job = held[token] if verdict.endswith(KEEP_LEASE) else held.pop(token)
            if not (refused or job.news or job.on_settled):
                continue
            # Whoever stopped the job first, this process saw it end.
            counted = token not in refused or job.overrun is Overrun.DEADLINE
            if not counted and (self._lets_finish or not job.lost) and not job.overrun:
                what = "had ended or lost its lease, so its outcome from here was refused"
                self._emitter.log(logging.WARNING, "outcome_refused", job.claim, what)
            if job.news and counted:
                self._emitter.audience.tell(*job.news)
            if job.on_settled:
                job.on_settled(counted)
            job.news = job.on_settled = None

    def on_message(self, message: bytes | None) -> None:
        """Takes the wake channel's hints that Redis has ended a job, or any of them. The renewal says for certain."""
        kind, _, short_id = (b"renew" if message is None else message).partition(b" ")
        if kind == b"renew" or (kind == b"stop" and any(job.claim.id == short_id for job in self.leases.held.values())):
            self.leases.renew_within(0)

    def seated(self, jobs: list[ActiveJob]) -> None:
        now, listening = time.monotonic(), self._emitter.audience.listeners
        for job in jobs:
            job.seated_at = now
            if job.child and self.tasks[job.claim.task].settings.timeout:
                self._overruns.watch_timeout(job)
            if listening:
                self._emitter.audience.tell("started", job.claim.info(self._emitter.profile, State.RUNNING, 0, None))

    def progressed(self, job: ActiveJob, mark: bytes) -> None:
        job.claim.progress = mark
        self.leases.renew_within(_PROGRESS_SECONDS)

    def reported(self, job: ActiveJob, report: messages.Report) -> None:
        if report[0] == messages.UNKNOWN:
            self.verdicts.interrupted(job)
        else:
            self.verdicts.reported(job, report)

    def report_early(self, job: ActiveJob, report: messages.Report | None = None) -> None:
        if not job.told_early:
            self.verdicts.report_early(job, report)
        self.pool_changed()

    def _spent(self, job: ActiveJob) -> None:
        self.downloads.drop([job])
        expired = job.expires_at is not None and job.expires_at < time.monotonic() + _DEADLINE_SKEW
        self._overruns.stop(job, Overrun.DEADLINE if expired else Overrun.CANCELLED)

    def _lost(self, jobs: list[ActiveJob], reason: str) -> None:
        self.pool.end_streaks()
        stopped = []
        for job in jobs:
            # What has not begun has nothing to finish.
            if self._lets_finish and job.seated_at:
                self._emitter.log(logging.WARNING, "lease_lost", job.claim, f"runs on, though {reason}")
            else:
                self._emitter.log(logging.WARNING, "lease_lost", job.claim, f"is being stopped: {reason}")
                stopped.append(job)
        self.stop(stopped)
