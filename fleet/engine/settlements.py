"""Decides what becomes of a job: the one place that turns the end of an attempt into a settlement for Redis.

It reads an ActiveJob and never changes one. Failures are logged, and given to on_error, as they are decided.
"""

import logging
import time
from collections.abc import Mapping
from functools import cached_property

from fleet.engine.active_job import LINGERING, ActiveJob
from fleet.engine.events import EventEmitter
from fleet.engine.throttle_log import ThrottleLog
from fleet.engine.time_needed import Run, TimeNeeded
from fleet.errors import Retry, TaskTimeout
from fleet.executor import messages
from fleet.executor.base import StopReason
from fleet.executor.messages import CONTINUED, FAILED, MEASURED, SNOOZED, SUCCEEDED, Failure, Report
from fleet.model.definitions import TaskDef
from fleet.model.histogram import Timings
from fleet.model.records import ErrorInfo, State
from fleet.model.throttling import Throttle
from fleet.store import formats, throttles
from fleet.store.formats import FAULT, HAS_SLOT, KEEP_LEASE, TIMED_OUT, Settlement
from fleet.store.outcomes import Outcome
from fleet.util.checks import show_duration
from fleet.util.log_events import log

# What to send to Redis, and what to tell listeners once Redis has accepted it, if anything.
Decision = tuple[Settlement, Outcome | None]

_RETRY = f"{Retry.__module__}.{Retry.__qualname__}"


class Settlements:
    """For a job that is LINGERING, a decision that ends the job keeps its lease."""

    def __init__(
        self,
        tasks: Mapping[bytes, TaskDef],
        emitter: EventEmitter,
        timings: Timings,
        time_needed: TimeNeeded | None = None,
        *,
        has_caller: bool,
    ) -> None:
        self._tasks = tasks
        self._emitter = emitter
        self._timings = timings
        self._time_needed = time_needed
        self._has_caller = has_caller

    @cached_property
    def _throttle_log(self) -> ThrottleLog:
        return ThrottleLog(self._emitter)

    def before_start(self, job: ActiveJob) -> Decision | None:
        """None if the job may start."""
        claim = job.claim
        # Redis counts the leases that a job has lost, but only the task's code says how many are too many.
        if self._tasks[claim.task].settings.gives_up_after(claim.crashes):
            error = ErrorInfo("WorkerCrashed", f"the job was lost with its worker {claim.crashes} times")
            return claim.failed(error, None), self._announce(job, State.FAILED, None, error)
        if job.expires_at is not None and job.expires_at <= time.monotonic():
            return self._expired(job)
        return None

    def finished(self, job: ActiveJob, report: Report) -> Decision:
        kind, _, call_us, body, left_running, _ = report
        claim, outcome = job.claim, None
        if left_running:
            what = "left a program running, so its child is replaced; wait for it, or start it in on_child_start"
            self._emitter.log(logging.WARNING, "program_left", claim, what)
        if job.expires_at is not None and kind in (SUCCEEDED, CONTINUED):
            self._note_run(job, job.expires_at, max(call_us, _running_us(job)) / 1e6, returned=True)
        if kind != SUCCEEDED:
            return self._without_value(job, kind, body, call_us)
        self._timings.calls_us[claim.task].append(call_us)
        # Describing a job is slow, so a success is described only if somebody will hear of it.
        if self._has_caller or self._emitter.listeners.by_event:
            outcome = Outcome(claim.info(self._emitter.profile, State.SUCCEEDED, call_us / 1e6, None), body)
        if log.isEnabledFor(logging.DEBUG):
            self._emitter.log(logging.DEBUG, "job_succeeded", claim, f"succeeded in {call_us / 1e6:.3f}s")
        flags = KEEP_LEASE if job.state is LINGERING else b""
        return claim.succeeded(self._tasks[claim.task].settings.keep_result, call_us, body, flags), outcome

    def _without_value(self, job: ActiveJob, kind: int, body: bytes, call_us: int) -> Decision:
        if kind == FAILED:
            return self._failed(job, Failure(*messages.unpack(body)), call_us)
        if kind == CONTINUED:
            self._timings.calls_us[job.claim.task].append(call_us)
            self._emitter.log(logging.DEBUG, "job_continued", job.claim, "goes on as a flow")
            return job.claim.continued(body), None
        if kind in (MEASURED, messages.MEASURED_IN_BATCH):
            return job.claim.measured(body, whole_slot=kind == MEASURED), None
        if kind == messages.SPLIT:
            return job.claim.split(body), None
        if kind != SNOOZED:
            return self.interrupted(job)
        seconds, _, throttle = body.partition(b" ")
        if throttle:
            # A refusal says nothing of how long the call takes, so it is not timed.
            return throttles.released(job.claim, float(seconds), self._throttled(job, throttle)), None
        self._timings.calls_us[job.claim.task].append(call_us)
        self._emitter.log(logging.DEBUG, "job_snoozed", job.claim, f"snoozes for {show_duration(float(seconds))}")
        return self.interrupted(job, float(seconds))

    def _throttled(self, job: ActiveJob, data: bytes) -> bytes:
        """Returns the flags for the job's action."""
        self._throttle_log.note(job.claim, throttle := Throttle.from_bytes(data))
        return throttles.flags(throttle)

    def refused(self, job: ActiveJob, why: bytes, code_version: str) -> Decision:
        error = ErrorInfo.from_bytes(why)
        what = f"waits for a worker with other code, as this cannot take its arguments: {error.message[:500]}"
        self._emitter.log(logging.WARNING, "job_refused", job.claim, what, error=error.type)
        return job.claim.refused(error, code_version), None

    def stopped(self, job: ActiveJob, reason: StopReason) -> Decision:
        claim, settings = job.claim, self._tasks[job.claim.task].settings
        if reason is StopReason.SHUTDOWN:
            return self.interrupted(job)
        if reason is StopReason.DEADLINE:
            return self._expired(job)
        if reason is StopReason.TIMEOUT:
            message = f"the attempt ran past its timeout of {show_duration(settings.timeout or 0)}"
            may_retry = issubclass(TaskTimeout, settings.retry_on)
            failure = Failure(ErrorInfo("TaskTimeout", message).to_bytes(), may_retry, None, True, b"")
            return self._failed(job, failure, _running_us(job), TIMED_OUT)
        self._emitter.log(logging.INFO, "job_cancelled", claim, "was cancelled")
        if reason is StopReason.CANCELLED:
            return self.interrupted(job)
        # The caller has stopped its own job, which is no failure of the task.
        error = ErrorInfo("JobCancelled", "the caller that ran the job was cancelled or interrupted")
        return claim.cancelled(settings.keep_result, error, _running_us(job)), None

    def interrupted(self, job: ActiveJob, delay: float = 0, *, isolate: bool = False) -> Decision:
        """The slot is freed. Unless it has ended, the job goes back to the queue without using an attempt."""
        if not job.started_at and job.claim.state not in HAS_SLOT:
            return job.claim.not_started(), None
        return job.claim.put_back(formats.ISOLATED) if isolate else job.claim.released(delay), None

    def crashed(self, job: ActiveJob, cause: str) -> Decision:
        settings = self._tasks[job.claim.task].settings
        crashes, limit, call_us = job.claim.crashes + 1, settings.max_crashes, _running_us(job)
        error = ErrorInfo("WorkerCrashed", f"its process {cause} (crash {crashes} of {limit})")
        if crashes >= limit:
            failure = Failure(error.to_bytes(), not settings.gives_up_after(crashes), None, True, b"")
            return self._failed(job, failure, call_us)
        outcome = self._announce(job, State.QUEUED, call_us, error, what_next="; it will run again")
        return job.claim.crashed(error), outcome

    def _expired(self, job: ActiveJob) -> Decision:
        if not job.started_at:
            # Redis ends it, and has it reported, like any other job that expires while it waits.
            return job.claim.overdue(self._tasks[job.claim.task].settings.keep_result), None
        error, call_us = ErrorInfo("JobExpired", "the deadline passed while the job ran"), _running_us(job)
        # Work that does not stop at once may go on for all of its grace, and then costs a child.
        grace = self._tasks[job.claim.task].settings.stop_grace if job.state is LINGERING else 0
        self._note_run(job, job.expires_at or time.monotonic(), call_us / 1e6 + grace, returned=False)
        outcome = self._announce(job, State.EXPIRED, call_us, error)
        return job.claim.expired(error, call_us, FAULT + _lease_flag(job)), outcome

    def _note_run(self, job: ActiveJob, expires_at: float, seconds: float, *, returned: bool) -> None:
        # A job that knows its deadline may fit its work to it, and would then have finished in less time too.
        if self._time_needed and not job.has_read_time_left:
            claim = job.claim
            run = Run(claim.waited_ms(claim.started_ms) / 1000, job.started_at, expires_at, seconds, returned)
            self._time_needed.note(claim.task, run, claim.slot if self._tasks[claim.task].settings.batch else None)

    def _failed(self, job: ActiveJob, failure: Failure, call_us: int, flags: bytes = b"") -> Decision:
        claim, settings = job.claim, self._tasks[job.claim.task].settings
        error = ErrorInfo.from_bytes(failure.error)
        flags += FAULT if failure.fault else b""
        flags += self._throttled(job, failure.throttle) if failure.throttle else b""
        if job.free_trial and failure.fault:
            outcome = self._announce(job, State.DELAYED, call_us, error, failure.copy, "; the breaker stays open")
            return claim.failed_trial(error, flags), outcome
        if failure.may_retry and claim.failures < settings.retries:
            delay = settings.delay_after(claim.failures + 1) if failure.retry_after is None else failure.retry_after
            what_next = f"; retry {claim.failures + 1} in {show_duration(round(delay, 2))}"
            outcome = self._announce(job, State.DELAYED, call_us, error, failure.copy, what_next)
            return claim.retried(delay, error, flags), outcome
        if failure.may_retry and error.exception and _RETRY in error.exception["classes"]:
            error = _explain_last_retry(error, settings.retries)
        outcome = self._announce(job, State.FAILED, call_us, error, failure.copy)
        return claim.failed(error, call_us, flags + _lease_flag(job)), outcome

    def _announce(
        self,
        job: ActiveJob,
        state: State,
        call_us: int | None,
        error: ErrorInfo,
        copy: bytes = b"",
        what_next: str = "",
    ) -> Outcome:
        if call_us is not None:
            self._timings.calls_us[job.claim.task].append(call_us)
        info = job.claim.info(self._emitter.profile, state, None if call_us is None else call_us / 1e6, error)
        self._emitter.attempt_failed(self._tasks[job.claim.task], job.claim, info, copy, what_next)
        return Outcome(info, b"")


def _explain_last_retry(error: ErrorInfo, retries: float) -> ErrorInfo:
    why = f"retries={retries} is used up" if retries else "the task has retries=0"
    advice = "allow more with retries=, or raise Snooze, which uses no retry"
    message = f"{error.message} (not retried, as {why}; {advice})"
    return ErrorInfo(error.type, message, error.traceback).with_exception(error.exception)


def _lease_flag(job: ActiveJob) -> bytes:
    return KEEP_LEASE if job.state is LINGERING else b""


def _running_us(job: ActiveJob) -> int:
    return round((time.monotonic() - job.started_at) * 1e6) if job.started_at else 0
