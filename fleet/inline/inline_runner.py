"""Runs a leased job for a caller of dispatch, run_one or drain, and hands the caller its outcome.

The engine renews the lease and settles the job, as it does in a worker, but on the background loop. The job's code
runs in the caller, unless it has a timeout or a deadline. Then it goes to a child, where it can really be stopped.
"""

import asyncio
import contextvars
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from fleet.client.backend import Backend
from fleet.client.job import wait_for_hook
from fleet.client.wait_modes import WaitMode, background_loop, before_exit
from fleet.engine import events
from fleet.engine.active_job import SETTLED, ActiveJob
from fleet.engine.job_runner import JobRunner
from fleet.engine.session import Session
from fleet.errors import FleetError
from fleet.executor import failures
from fleet.executor.factory import new_pool
from fleet.executor.inline import InlineCall, InlineExecutor
from fleet.executor.pool_lifecycle import PoolConfig
from fleet.inline import nested_leases
from fleet.inline.app_spec import app_spec_of
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.records import JobInfo
from fleet.store import jobs, work
from fleet.store.formats import ClaimReply
from fleet.util.alarm import Alarm
from fleet.util.log_events import event

# Past a job's deadline or timeout, the caller waits only this long for Redis to accept the settlement.
_OVERDUE_WAIT_SECONDS = 0.15
_SWEEP_SECONDS = 1.0
# A job in a child that lasts this long is worth a subscription, to hear if it is cancelled.
_SUBSCRIBE_AFTER_SECONDS = 0.05


class RunResult(NamedTuple):
    # None if the job went back to the queue, or ended with no attempt here.
    info: JobInfo | None
    value: bytes
    # False if Redis refused the settlement.
    accepted: bool
    # It needed a child, and none was ready in time.
    no_child: bool


class CallerJob:
    """A job that a caller has leased. Its methods run in the caller, and the InlineRunner completes its futures."""

    def __init__(
        self, backend: Backend, profile: ProfileDef, reply: ClaimReply, sent: float, lease: float, *, callers_own: bool
    ) -> None:
        self.reply = reply
        [self.claim] = reply.claims
        self.sent = sent
        self.lease = lease
        self.result: Future[RunResult] = Future()
        self.result.set_running_or_notify_cancel()
        # Done when Redis has freed the slot. The caller may have had its result before that.
        self.settled: Future[None] = Future()
        # The InlineRunner sets this once it has given the job to the engine.
        self.handed_over = False
        # Set if the job runs in the caller.
        self.call: InlineCall | None = None
        # The call of the task's on_error, if the attempt failed.
        self.error_hook: Future[None] | None = None
        self._backend = backend
        self._profile = profile
        self._callers_own = callers_own

    @property
    def raised(self) -> BaseException | None:
        return self.call.error if self.call else None

    async def run(self, waits: WaitMode) -> RunResult:
        try:
            await self._begin(waits)
            result = await waits.future(self.result)
        except BaseException:
            # An interrupt may land before the engine has the job, whose slot would then stay taken for a whole lease.
            self._post(lambda runner: runner.put_back(self))
            raise
        finally:
            # If the process exited before Redis had the settlement, the job would run again.
            if not self.settled.done() and (self.call or self.result.done()):
                before_exit(self._wait_until_settled)
        if self.error_hook:
            await wait_for_hook(waits, self.error_hook)
        if self.call:
            self.call.raise_if_interrupted()
            self._backend.environment.job_ran(self.call.error)
        return result

    def put_back(self) -> None:
        """Returns a job that will not run here, such as one that was leased after its caller had gone."""
        self._post(lambda runner: runner.put_back(self))
        before_exit(self._wait_until_settled)

    async def _begin(self, waits: WaitMode) -> None:
        backend, claim = self._backend, self.claim
        task = self._profile.tasks_and_aliases[claim.task.decode()]
        discard_note = nested_leases.note(backend, self._profile, claim.id.decode(), token=claim.token.decode())
        self.settled.add_done_callback(lambda _: discard_note())
        needs_child = backend.environment.needs_child(task, claim.option(b"deadline"))
        if claim.job_ended or backend.environment.has_passed(self.sent + self.lease / 2):
            self.put_back()
        # A job that has crashed too often is left to the engine, which fails it without running it.
        elif needs_child or task.settings.gives_up_after(claim.crashes):
            self._post(lambda runner: runner.start(self))
        else:
            await self._run_in_caller(waits)

    async def _run_in_caller(self, waits: WaitMode) -> None:
        def post(action: Callable[[InlineExecutor], None]) -> None:
            self._post(lambda runner: action(runner.inline_executor))

        call = self.call = InlineCall(self._profile, self.claim, post, callers_own=self._callers_own)
        try:
            self._post(lambda runner: runner.adopt(self))
            if self.claim.lacks_payload:
                plan = jobs.payload(self._backend.keys(self._profile.name), self.claim.id.decode())
                payload = await waits.plan(self._backend, plan)
                call.payload = payload or b""
            if waits.blocking:
                call.run_here()
            else:
                # The caller may leave before the job's thread ends, and then only that thread keeps the process alive.
                await call.run_from_loop(before_thread_ends=self._wait_until_settled)
        except BaseException:
            # An interrupt can land anywhere, and the engine would go on renewing the lease for ever.
            call.abandon()
            raise

    def _post(self, action: Callable[["InlineRunner"], object]) -> None:
        background_loop().call_soon_threadsafe(
            lambda: action(InlineRunner.of(self._backend, self._profile)), context=contextvars.Context()
        )

    def _wait_until_settled(self) -> None:
        try:
            self.settled.result(self.lease)
        except TimeoutError:
            message = f"Redis has not yet taken the outcome of a job of task {self.claim.task.decode()}"
            event(logging.WARNING, "jobs_unsettled", f"{message}; if this process ends first, it runs again", count=1)


class InlineRunner:
    """Connects the callers of one profile to its JobRunner. Only the background loop may use it."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile
        self._loop = asyncio.get_running_loop()
        connections, declare = backend.connections, partial(backend.declare, profile, "producer")
        self._error_hooks = connections.error_hooks
        self._session = Session(connections.for_leases, backend.keys(profile.name), profile.settings.lease, declare)
        self.listeners = events.ListenerQueues(backend.registry.listeners)
        emitter = events.EventEmitter(profile.name, self.listeners, self._on_error)
        make_pool = partial(new_pool, PoolConfig(app_spec_of(backend), profile))
        self._runner = JobRunner(profile, self._session, emitter, make_pool, worker=connections.name, caller=self)
        self.pool = self._runner.executor
        self.inline_executor = InlineExecutor(self._runner)
        # All three are keyed by token. A job stays in the first two until Redis has freed its slot.
        self._jobs: dict[bytes, CallerJob] = {}
        self._in_children: set[bytes] = set()
        self._answer_timers: dict[bytes, asyncio.TimerHandle] = {}
        self._subscribed = False
        self._sweep_at = 0.0
        self._sweep_alarm = Alarm()
        self._loops = [asyncio.create_task(loop()) for loop in (self._runner.run, self._sweep)]

    @classmethod
    def of(cls, backend: Backend, profile: ProfileDef) -> "InlineRunner":
        return backend.connections.service(cls, profile.name, lambda: cls(backend, profile))

    def close_if_idle(self) -> bool:
        if self._runner.jobs:
            return False
        self.pool.close()
        for task in self._loops:
            task.cancel()
        return True

    # Handing a job to the engine

    def adopt(self, job: CallerJob) -> None:
        self._runner.adopt(self._accept(job), self.inline_executor)
        assert job.call
        self.inline_executor.follow(job.claim.token, job.call)

    def start(self, job: CallerJob) -> None:
        self._in_children.add(job.claim.token)
        self._runner.start([self._accept(job)], job.reply.now_ms)
        self._loop.call_later(_SUBSCRIBE_AFTER_SECONDS, self._update_subscription)

    def put_back(self, job: CallerJob) -> None:
        """Does nothing if the engine has had the job already."""
        if not job.handed_over:
            self._runner.put_back([self._accept(job)])

    def _accept(self, job: CallerJob) -> ActiveJob:
        if job.claim.task not in self._runner.tasks:
            # The task was declared after this runner was made, so its children do not know it either.
            self._runner.tasks.update(self._profile.tasks_by_encoded_name())
            self.pool.replace_children(app_spec_of(self._backend))
        self._session.lease = job.lease
        self._jobs[job.claim.token], job.handed_over = job, True
        return self._runner.accept(job.reply, job.sent)[0]

    def _update_subscription(self) -> None:
        if self._subscribed != bool(self._in_children):
            subscriber = self._session.subscriber
            change = subscriber.unsubscribe if self._subscribed else subscriber.subscribe
            change(self._session.keys.wake, self._on_message)
            self._subscribed = not self._subscribed

    def _on_message(self, message: bytes | None) -> None:
        self._runner.on_message(message)

    # Handing the outcome to the caller; see Caller

    def decided(self, job: ActiveJob) -> None:
        """The caller gets its result after a while even if Redis cannot be told."""
        token = job.claim.token
        if token not in self._answer_timers and not self._jobs[token].result.done():
            self._answer_timers[token] = self._loop.call_later(self._seconds_to_wait(job), self._answer, job, True)

    def settled(self, job: ActiveJob, accepted: bool) -> None:
        token = job.claim.token
        # This comes first, so that a caller which has its result finds no settlement to wait for.
        if job.state is SETTLED:
            self._jobs[token].settled.set_result(None)
        self._answer(job, accepted)
        if job.state is SETTLED:
            del self._jobs[token]
            self._in_children.discard(token)
        if self._subscribed:
            self._update_subscription()
        if self._backend.environment.has_passed(self._sweep_at):
            self._sweep_at = math.inf
            self._sweep_alarm.wake()

    def _seconds_to_wait(self, job: ActiveJob) -> float:
        now, timeout = time.monotonic(), self._runner.tasks[job.claim.task].settings.timeout
        limits = (job.expires_at, job.started_at and timeout and job.started_at + timeout)
        return min([self._backend.timeout, *(max(_OVERDUE_WAIT_SECONDS, limit - now) for limit in limits if limit)])

    def _answer(self, job: ActiveJob, accepted: bool) -> None:
        token = job.claim.token
        if timer := self._answer_timers.pop(token, None):
            timer.cancel()
        if not (result := self._jobs[token].result).done():
            went_back = token in self._in_children and not (job.started_at or job.outcome or job.stop_reason)
            no_child = went_back and (self.pool.starting or self.pool.failed_starts > 0)
            info, value = job.outcome or (None, b"")
            result.set_result(RunResult(info, value, accepted, no_child))

    # What a worker would do otherwise

    def report_expired(self, expired: work.Expired) -> list[Future[None]]:
        """Returns the calls of on_error."""
        calls: list[Future[None]] = []

        def on_error(task: TaskDef, copy: bytes, info: JobInfo) -> None:
            calls.append(self._call_hook(task, copy, info, None))

        tasks = self._profile.tasks_by_encoded_name()
        events.report_expired(self._profile.name, expired, tasks, self.listeners, on_error)
        return calls

    def _on_error(self, task: TaskDef, copy: bytes, info: JobInfo) -> None:
        short_id = info.id.partition(":")[2].encode()
        job = next(each for each in self._jobs.values() if each.claim.id == short_id)
        job.error_hook = self._call_hook(task, copy, info, job.raised)

    def _call_hook(self, task: TaskDef, copy: bytes, info: JobInfo, raised: BaseException | None) -> Future[None]:
        on_error = task.settings.on_error
        assert on_error
        # For a group, the hook gets the error that decided the outcome, which only the copy has.
        if isinstance(raised, BaseExceptionGroup):
            raised = None
        return self._error_hooks.call(
            lambda: on_error(failures.rebuild(copy, info) if raised is None else raised, info)
        )

    async def _sweep(self) -> None:
        """Where all work is dispatched, there may be no worker to remove old outcomes.

        It follows a settlement, because before its first job Redis may not know the profile.
        """
        while True:
            await self._sweep_alarm.wait()
            pause = _SWEEP_SECONDS
            try:
                maintained, _ = await self._session.persist(partial(work.maintain, self._session.keys, recover=False))
                pause = min(maintained.next_in, pause)
            except FleetError as error:
                self._session.drop_request(error, "old outcomes were not swept")
            self._sweep_at = time.monotonic() + pause
