"""Decides what becomes of a job whose work has stopped."""

import logging
import time
from collections import deque

from fleet.engine.active_job import ActiveJob, Overrun
from fleet.engine.event_emitter import EventEmitter
from fleet.errors import TaskTimeout
from fleet.executor import messages
from fleet.executor.messages import Failure
from fleet.model.definitions import TaskDef
from fleet.model.histogram import Timings
from fleet.model.records import ErrorInfo, State
from fleet.store import formats, work
from fleet.store.formats import FAULT, KEEP_LEASE, TIMED_OUT, Settlement
from fleet.util.checks import show_duration
from fleet.util.log_events import event, log

# A worker hears that memory is short only in a reply, so it must not send much at once.
_BATCH_BYTES = 2 * 1024 * 1024


class Settlements:
    def __init__(self, tasks: dict[bytes, TaskDef], emitter: EventEmitter) -> None:
        self.pending: deque[Settlement] = deque()
        self.timings = Timings()
        self._tasks = tasks
        self._emitter = emitter
        # What puts a job back once its work is gone, where that was decided earlier.
        self._deferred: dict[bytes, Settlement] = {}

    def next_batch(self) -> list[Settlement]:
        """One verdict a job at most: an early one, and the release after it, go in turn."""
        batch: list[Settlement] = []
        size, pending = 0, self.pending
        for _ in range(min(len(pending), work.MAX_EXCHANGE)):
            batch.append(settlement := pending.popleft())
            size += len(settlement[3])
            if size >= _BATCH_BYTES or settlement[2].endswith(KEEP_LEASE):
                break
        return batch

    def may_start(self, job: ActiveJob) -> bool:
        """Redis counts the leases that a job lost, but only the task's code says how many are too many."""
        claim = job.claim
        if self._tasks[claim.task].settings.gives_up_after(claim.crashes):
            error = ErrorInfo("WorkerCrashed", f"the job was lost with its worker {claim.crashes} times")
            self._announce(job, State.FAILED, None, error)
            self.pending.append(claim.failed(error, None))
        elif job.expires_at is not None and job.expires_at <= time.monotonic():
            self.pending.append(self._expired(job, None, b""))
        else:
            return True
        return False

    def reported(self, job: ActiveJob, report: messages.Report) -> None:
        if job.overrun or job.told_early:
            self.interrupted(job)
        else:
            self.pending.append(self._judge(job, report, b""))

    def _judge(self, job: ActiveJob, report: messages.Report, held: bytes) -> Settlement:
        kind, _, call_us, body, left_running = report
        claim = job.claim
        if left_running:
            what = "left a program running, so its child is replaced; wait for it, or start it in on_child_start"
            self._emitter.log(logging.WARNING, "program_left", claim, what)
        if kind == messages.FAILED:
            return self._failed(job, Failure(*messages.unpack(body)), call_us, b"", held)
        self.timings.calls_us.append(call_us)
        if self._emitter.audience.listeners or job.on_settled:
            job.news = "succeeded", claim.info(self._emitter.profile, State.SUCCEEDED, call_us / 1e6, None)
            job.value = body
        if log.isEnabledFor(logging.DEBUG):
            self._emitter.log(logging.DEBUG, "job_succeeded", claim, f"succeeded in {call_us / 1e6:.3f}s")
        return claim.succeeded(self._tasks[claim.task].settings.keep_result, call_us, body, held)

    def interrupted(self, job: ActiveJob, delay: float = 0) -> None:
        claim = job.claim
        if job.told_early:
            settlement = self._deferred.pop(claim.token, None) or claim.put_back(formats.RELEASED)
        elif job.overrun:
            settlement = self._overran(job, b"")
        else:
            settlement = claim.put_back(formats.SUSPECTED) if job.wants_own_child else claim.released(delay)
        self.pending.append(settlement)

    def cancelled(self, job: ActiveJob) -> None:
        """The caller that ran the job has stopped it, which is no failure of the task."""
        error = ErrorInfo("JobCancelled", "the caller that ran the job was cancelled or interrupted")
        self._emitter.log(logging.INFO, "job_cancelled", job.claim, "was cancelled")
        keep = self._tasks[job.claim.task].settings.keep_result
        self.pending.append(job.claim.cancelled(keep, error, _running_for(job)))

    def report_early(self, job: ActiveJob, report: messages.Report | None) -> None:
        """The work goes on, and keeps its slot. An outcome is recorded now, but a retry must wait."""
        settlement = self._judge(job, report, KEEP_LEASE) if report else self._overran(job, KEEP_LEASE)
        job.told_early = True
        if settlement[2].endswith(KEEP_LEASE):
            self.pending.append(settlement)
        else:
            self._deferred[job.claim.token] = settlement

    def crashed(self, jobs: list[ActiveJob], cause: str) -> None:
        if len(jobs) > 1 or jobs[0].overrun:
            profile = self._emitter.profile
            message = f"a child of profile {profile} {cause}; its {len(jobs)} jobs run again, one to a child"
            event(logging.WARNING, "child_crashed", message, profile=profile)
            for job in jobs:
                job.wants_own_child = True
                self.interrupted(job)
            return
        [job] = jobs
        settings = self._tasks[job.claim.task].settings
        crashes, limit = job.claim.crashes + 1, settings.max_crashes
        error = ErrorInfo("WorkerCrashed", f"its process {cause} (crash {crashes} of {limit})")
        call_us = _running_for(job)
        if crashes >= limit:
            failure = Failure(error.to_bytes(), not settings.gives_up_after(crashes), None, True, b"")
            self.pending.append(self._failed(job, failure, call_us, b""))
        else:
            self._announce(job, State.QUEUED, call_us, error, sequel="; it will run again")
            self.pending.append(job.claim.put_back(formats.CRASHED))

    def _overran(self, job: ActiveJob, held: bytes) -> Settlement:
        call_us = _running_for(job) if job.seated_at else None
        if job.overrun is Overrun.DEADLINE:
            return self._expired(job, call_us, held)
        if job.overrun is Overrun.CANCELLED:
            self._emitter.log(logging.INFO, "job_cancelled", job.claim, "was cancelled")
            return job.claim.put_back(formats.RELEASED)
        settings = self._tasks[job.claim.task].settings
        error = ErrorInfo("TaskTimeout", f"the attempt ran past its timeout of {show_duration(settings.timeout or 0)}")
        failure = Failure(error.to_bytes(), issubclass(TaskTimeout, settings.retry_on), None, True, b"")
        return self._failed(job, failure, call_us or 0, TIMED_OUT, held)

    def _expired(self, job: ActiveJob, call_us: int | None, held: bytes) -> Settlement:
        if call_us is None:
            # Redis ends it, and has it reported, like any other that expires while it waits.
            return job.claim.overdue(self._tasks[job.claim.task].settings.keep_result)
        error = ErrorInfo("JobExpired", "the deadline passed while the job ran")
        self._announce(job, State.EXPIRED, call_us, error)
        return job.claim.expired(error, call_us, FAULT + held)

    def _failed(self, job: ActiveJob, failure: Failure, call_us: int, flags: bytes, held: bytes = b"") -> Settlement:
        claim, settings = job.claim, self._tasks[job.claim.task].settings
        error = ErrorInfo.from_bytes(failure.error)
        flags += FAULT if failure.fault else b""
        if job.free_trial and failure.fault:
            self._announce(job, State.DELAYED, call_us, error, failure.copy, "; the breaker stays open")
            return claim.failed_trial(error, flags)
        if failure.may_retry and claim.failures < settings.retries:
            delay = settings.delay_after(claim.failures + 1) if failure.retry_after is None else failure.retry_after
            sequel = f"; retry {claim.failures + 1} in {show_duration(round(delay, 2))}"
            self._announce(job, State.DELAYED, call_us, error, failure.copy, sequel)
            return claim.retried(delay, error, flags)
        if error.type == "Retry" and failure.may_retry:
            error = ErrorInfo(error.type, f"{error.message} (retries={settings.retries} is used up)", error.traceback)
        self._announce(job, State.FAILED, call_us, error, failure.copy)
        return claim.failed(error, call_us, flags + held)

    def _announce(
        self, job: ActiveJob, state: State, call_us: int | None, error: ErrorInfo, copy: bytes = b"", sequel: str = ""
    ) -> None:
        if call_us is not None:
            self.timings.calls_us.append(call_us)
        info = job.claim.info(self._emitter.profile, state, None if call_us is None else call_us / 1e6, error)
        job.news = "failed" if state.ended else "retried", info
        self._emitter.attempt_failed(self._tasks[job.claim.task], job.claim, info, copy, sequel)


def _running_for(job: ActiveJob) -> int:
    return round((time.monotonic() - job.seated_at) * 1e6)
