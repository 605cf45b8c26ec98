"""Looks after the jobs that a caller runs itself: renews their leases, and settles them.

A job with a timeout or a deadline goes to a child process, where it can really be stopped. All of this
runs on the background loop.
"""

import asyncio
import logging
import time
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from fleet.client.backend import Backend
from fleet.engine import reporting
from fleet.engine.active_job import ActiveJob
from fleet.engine.event_emitter import Audience, EventEmitter
from fleet.engine.job_runner import JobRunner
from fleet.engine.session import Session
from fleet.errors import FleetError
from fleet.executor import failures
from fleet.executor.messages import Report
from fleet.inline.app_spec import app_spec_of
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.records import JobInfo
from fleet.store import formats, work
from fleet.store.calls import Sender
from fleet.store.formats import KEEP_LEASE
from fleet.util.alarm import Alarm
from fleet.util.log_events import event

# Past a job's deadline or timeout, the caller waits only this long for Redis to take the verdict.
_HURRIED_SECONDS = 0.15
_SWEEP_SECONDS = 1.0
# A job in a child that lasts this long is worth a subscription, to hear if it is cancelled.
_LISTEN_AFTER_SECONDS = 0.05


class Ending(NamedTuple):
    # None if the job was put back, or ended with no attempt here.
    info: JobInfo | None
    value: bytes
    counted: bool
    # It needed a child, and none was ready in time.
    no_child: bool


class Ticket:
    """One job, as the caller and the desk share it."""

    def __init__(self, claim_reply: formats.ClaimReply, sent: float, lease: float) -> None:
        self.claim_reply = claim_reply
        self.sent = sent
        self.lease = lease
        self.ended: Future[Ending] = Future()
        self.ended.set_running_or_notify_cancel()
        # Redis has the verdict, and has freed the slot. The caller may have had its answer before that.
        self.settled: Future[None] = Future()
        # What the task returned or raised, if it ran in the caller.
        self.value: Any = None
        self.error: BaseException | None = None
        self.hook: Future[None] | None = None
        self.inline = False
        # The job is not the caller's own, so it goes back if the caller is interrupted.
        self.borrowed = False
        self.job: ActiveJob | None = None
        self.timer: asyncio.TimerHandle | None = None

    def wait_until_settled(self) -> None:
        try:
            self.settled.result(self.lease)
        except TimeoutError:
            [claim] = self.claim_reply.claims
            message = f"Redis has not yet taken the outcome of a job of task {claim.task.decode()}"
            event(logging.WARNING, "jobs_unsettled", f"{message}; if this process ends first, it runs again", count=1)


class InlineRunner:
    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._profile = profile
        self._backend = backend
        self._connections = self._backend.connections
        self._session = Session(
            self._connections.for_leases,
            backend.keys(profile.name),
            profile.settings.lease,
            partial(backend.declare, profile, "producer"),
        )
        self._alarm = Alarm()
        self.audience = Audience(backend.registry.listeners)
        emitter = EventEmitter(profile.name, self.audience, self._on_error)
        self._runner = JobRunner(profile, self._session, app_spec_of(backend), emitter, self._changed)
        self.pool = self._runner.pool
        # Until Redis has freed their slots.
        self._tickets: dict[bytes, Ticket] = {}
        self._listening = False
        loops = (self._settle, self._runner.leases.renew, self._runner.leases.guard)
        self._tasks = [asyncio.create_task(loop()) for loop in loops]

    @classmethod
    def of(cls, backend: Backend, profile: ProfileDef) -> "InlineRunner":
        return backend.connections.service(cls, profile.name, lambda: cls(backend, profile))

    def admit(self, ticket: Ticket) -> None:
        runner = self._runner
        if ticket.claim_reply.claims[0].task not in runner.tasks:
            # Declared since this desk opened. Children that are older do not know it.
            runner.tasks.update((name.encode(), task) for name, task in self._profile.tasks.items())
            runner.pool.renew_children(app_spec_of(self._backend))
        self._session.lease = ticket.lease
        [job] = runner.hold(ticket.claim_reply, ticket.sent)
        ticket.job, job.on_settled = job, partial(self._end, ticket, job)
        self._tickets[job.claim.token] = ticket
        if ticket.inline:
            job.running = True
            runner.seated([job])
        else:
            runner.start([job], ticket.claim_reply.now_ms)
            asyncio.get_running_loop().call_later(_LISTEN_AFTER_SECONDS, self._review_subscription)
            self._changed()

    def progressed(self, token: bytes, mark: bytes) -> None:
        if job := self._runner.leases.held.get(token):
            self._runner.progressed(job, mark)

    def finished(self, ticket: Ticket, report: Report | None) -> None:
        """With no report, the caller was interrupted. Only the first call for a ticket counts."""
        job = ticket.job
        if not job or not job.running or not ticket.inline:
            return
        job.running = False
        if report:
            self._runner.reported(job, report)
        elif isinstance(ticket.error, SystemExit):
            self._runner.crashed([job], "was told to exit")
        elif ticket.error and not ticket.borrowed:
            self._runner.verdicts.cancelled(job)
        else:
            self._runner.interrupted(job)
        self._changed()

    def report_expired(self, expired: work.Expired) -> list[Future[None]]:
        """Returns the calls of on_error."""
        calls: list[Future[None]] = []

        def on_error(task: TaskDef, copy: bytes, info: JobInfo) -> None:
            calls.append(self._call_hook(task, copy, info, None))

        tasks = {name.encode(): task for name, task in self._profile.tasks.items()}
        reporting.report_expired(self._profile.name, expired, tasks, self.audience, on_error)
        return calls

    def close_if_idle(self) -> bool:
        if self._runner.leases.held:
            return False
        self._runner.pool.close()
        for task in self._tasks:
            task.cancel()
        return True

    def _changed(self) -> None:
        """The caller has its answer once the job is decided here, even if Redis cannot be told."""
        self._alarm.wake()
        for ticket in self._tickets.values():
            if ticket.job and not (ticket.timer or ticket.ended.done()) and (ticket.job.news or not ticket.job.running):
                patience = self._patience(ticket.job)
                ticket.timer = asyncio.get_running_loop().call_later(patience, self._end, ticket, ticket.job, True)

    def _patience(self, job: ActiveJob) -> float:
        now, timeout = time.monotonic(), self._runner.tasks[job.claim.task].settings.timeout
        limits = (job.expires_at, job.seated_at and timeout and job.seated_at + timeout)
        return min([self._backend.timeout, *(max(_HURRIED_SECONDS, limit - now) for limit in limits if limit)])

    def _end(self, ticket: Ticket, job: ActiveJob, counted: bool) -> None:
        if not ticket.ended.done():
            if ticket.timer:
                ticket.timer.cancel()
            no_child = not (job.seated_at or job.news or job.overrun) and (
                self.pool.starting or self.pool.failed_starts > 0
            )
            ticket.ended.set_result(Ending(job.news and job.news[1], job.value, counted, no_child))

    def _review_subscription(self) -> None:
        if self._listening != any(not ticket.inline for ticket in self._tickets.values()):
            listener = self._session.listener
            change = listener.unsubscribe if self._listening else listener.subscribe
            change(self._session.keys.wake, self._runner.on_message)
            self._listening = not self._listening

    def _on_error(self, task: TaskDef, copy: bytes, info: JobInfo) -> None:
        short_id = info.id.partition(":")[2].encode()
        ticket = next((each for each in self._tickets.values() if each.claim_reply.claims[0].id == short_id), None)
        hook = self._call_hook(task, copy, info, ticket.error if ticket else None)
        if ticket:
            ticket.hook = hook

    def _call_hook(self, task: TaskDef, copy: bytes, info: JobInfo, raised: BaseException | None) -> Future[None]:
        on_error = task.settings.on_error
        assert on_error
        # Of a group, the copy has the error that decided the outcome.
        if isinstance(raised, BaseExceptionGroup):
            raised = None
        return self._connections.error_hooks.call(
            lambda: on_error(failures.rebuild(copy, info) if raised is None else raised, info)
        )

    async def _settle(self) -> None:
        sender, sweep_at = Sender(), 0.0
        while True:
            await self._alarm.wait()
            if not self._runner.verdicts.pending:
                # Nor is there a sweep: before its first job, Redis may not know the profile.
                continue
            while batch := self._runner.verdicts.next_batch():
                plan = partial(
                    work.exchange,
                    self._session.keys,
                    sender.next(),
                    worker=self._connections.name,
                    settle=batch,
                    timings=self._runner.verdicts.timings.take(),
                    waits=False,
                )
                try:
                    refused = (await self._session.persist(plan))[0].refused
                except FleetError as error:
                    self._session.drop_request(error, "jobs whose outcome was not recorded run again after their lease")
                    refused = []
                for _, token, verdict, _ in batch:
                    if not verdict.endswith(KEEP_LEASE):
                        self._tickets.pop(token).settled.set_result(None)
                self._runner.settled(batch, refused)
                if self._listening:
                    self._review_subscription()
            # Where all work is dispatched, there may be no worker to sweep old outcomes.
            if self._backend.environment.has_passed(sweep_at):
                sweep_at = await self._sweep() + time.monotonic()

    async def _sweep(self) -> float:
        """Returns the seconds until the next sweep."""
        try:
            maintained, _ = await self._session.persist(partial(work.maintain, self._session.keys, recover=False))
        except FleetError as error:
            self._session.drop_request(error, "old outcomes were not swept")
            return _SWEEP_SECONDS
        return min(maintained.next_in, _SWEEP_SECONDS)
