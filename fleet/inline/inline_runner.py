"""Runs a leased job for a caller of dispatch, run_one or drain, and hands the caller its outcome.

The engine renews the lease and settles the job, as it does in a worker, but on the background loop. The job's code
runs in the caller, unless it has a timeout or a deadline. Then it goes to a child, where it can really be stopped.
A short job that succeeds in its caller does not reach the engine; see direct_settlement.py.
"""

import asyncio
import contextvars
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from fleet.client.backend import Backend
from fleet.client.fallbacks import wait_for_hook
from fleet.client.wait_modes import BLOCKING, WaitMode, background_loop, before_exit, run_blocking
from fleet.engine import events
from fleet.engine.active_job import SETTLED, ActiveJob, set_deadlines
from fleet.engine.job_runner import JobRunner
from fleet.engine.session import Session
from fleet.errors import LeaseLost
from fleet.executor.factory import new_pool
from fleet.executor.inline import InlineCall, InlineExecutor
from fleet.executor.messages import BODY, Report
from fleet.executor.pool_lifecycle import PoolConfig
from fleet.inline import error_hooks, nested_leases
from fleet.inline.app_spec import app_spec_of
from fleet.inline.caller_leases import CallerLease, CallerLeases
from fleet.inline.direct_settlement import DirectSettlement
from fleet.inline.sweeper import Sweeper
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.records import JobInfo
from fleet.store import jobs
from fleet.store.formats import ClaimReply
from fleet.util.log_events import event

# Past a job's deadline or timeout, the caller waits only this long for Redis to accept the settlement.
_OVERDUE_WAIT_SECONDS = 0.15
# A job in a child that lasts this long is worth a subscription, to hear if it is cancelled.
_SUBSCRIBE_AFTER_SECONDS = 0.05
_EXIT_CHECK_SECONDS = 0.05
# A runner that has had no job for this long is closed. The next job makes another.
_IDLE_SECONDS = 30.0


class RunResult(NamedTuple):
    # None if the job went back to the queue, ended with no attempt here, or was settled directly.
    info: JobInfo | None
    value: bytes
    # False if Redis refused the settlement.
    accepted: bool
    # It needed a child, and none was ready in time.
    no_child: bool
    # It succeeded in its caller, who then sent the settlement.
    settled_directly: bool = False


class CallerJob:
    """A job that a caller has leased. Its methods run in the caller, and the InlineRunner completes its futures."""

    def __init__(
        self, backend: Backend, profile: ProfileDef, reply: ClaimReply, sent: float, lease: float, *, callers_own: bool
    ) -> None:
        self.reply = reply
        [self.claim] = self.claims = reply.claims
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
        self.started_at = 0.0
        # The call of the task's on_error, if the attempt failed.
        self.error_hook: Future[None] | None = None
        self._backend = backend
        self._profile = profile
        self._callers_own = callers_own
        self._pid = os.getpid()
        self._is_in_child = False
        # These are set if the job begins without the engine.
        self._leases: CallerLeases | None = None
        self._direct: DirectSettlement | None = None

    @property
    def raised(self) -> BaseException | None:
        return self.call.error if self.call else None

    def deadline(self) -> float | None:
        """A monotonic time, for a job that starts now."""
        claim = self.claim
        task = self._profile.tasks_and_aliases[claim.task.decode()]
        if not (claim.has_options or task.settings.deadline):
            return None
        set_deadlines([job := ActiveJob(claim)], {claim.task: task}, self.reply.now_ms)
        return job.expires_at

    async def run(self, waits: WaitMode) -> RunResult:
        try:
            result = await self._begin(waits)
            if self.call and os.getpid() != self._pid:
                self.call.raise_if_interrupted()
                raise LeaseLost("the task has forked, and its job belongs to the parent process")
            result = result or await waits.future(self.result)
        except BaseException as error:
            self._leave(error)
            raise
        self._hold_exit(self._wait_until_settled)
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

    def put_back_unless_begun(self) -> None:
        """An interrupt may land before the engine has the job, whose slot would then stay taken for a whole lease."""
        if not self.call:
            self._post(lambda runner: runner.put_back(self))

    def _parts(self) -> list["CallerJob"]:
        """The jobs that it stands for."""
        return [self]

    def _is_settled(self) -> bool:
        return self.settled.done()

    def _hold_exit(self, wait: Callable[[], object]) -> None:
        """If the process exited before Redis had a settlement, that job would run again, and only after its lease."""
        if not self._is_settled() and os.getpid() == self._pid:
            before_exit(wait)

    def _leave(self, error: BaseException) -> None:
        """For a caller that no longer waits for the result."""
        self.put_back_unless_begun()
        if self._is_in_child:
            ends_job = isinstance(error, SystemExit if self._callers_own else (SystemExit, KeyboardInterrupt))
            self._hold_exit(partial(self._take_from_child, at_once=ends_job))
        else:
            self._hold_exit(self._wait_until_settled)

    def _take_from_child(self, *, at_once: bool) -> None:
        """Puts the job back, at the latest as the process exits. To die with it would count as a crash."""
        while not (at_once or self._is_settled()) and threading.main_thread().is_alive():
            time.sleep(_EXIT_CHECK_SECONDS)
        if not self._is_settled():
            self._post(lambda runner: runner.interrupt(self._parts()))
            self._wait_until_settled()

    def _start_in_child(self) -> None:
        self._is_in_child = True
        self._post(lambda runner: runner.start(*self._parts()))

    async def _begin(self, waits: WaitMode) -> RunResult | None:
        """Returns the result if the caller has settled the job already."""
        backend, claim = self._backend, self.claim
        task = self._profile.tasks_and_aliases[claim.task.decode()]
        discard_note = nested_leases.note(backend, self._profile, claim.id.decode(), token=claim.token.decode())
        self.settled.add_done_callback(lambda _: discard_note())
        needs_child = backend.environment.needs_child(task, claim.option(b"deadline"))
        if claim.job_ended or backend.environment.has_passed(self.sent + self.lease / 2):
            self.put_back()
        # A job that has crashed too often is left to the engine, which fails it without running it.
        elif needs_child or task.settings.gives_up_after(claim.crashes):
            self._start_in_child()
        else:
            return await self._run_in_caller(waits)
        return None

    async def _run_in_caller(self, waits: WaitMode) -> RunResult | None:
        backend, claim = self._backend, self.claim
        try:
            self.started_at = time.monotonic()
            call = self.call = InlineCall(
                self._profile,
                claim,
                self._tell_executor,
                callers_own=self._callers_own,
                deadline=self.deadline(),
                keep_report=self._keep_report,
            )
            self._keep_lease()
            if claim.lacks_payload:
                payload = await waits.plan(backend, jobs.payload(backend.keys(self._profile.name), claim.id.decode()))
                call.payload = payload or b""
            if waits.blocking:
                call.run_here()
            elif not await call.run_from_loop(before_thread_ends=self._end_on_thread):
                return None
            return await self._settle_directly(waits)
        except BaseException:
            # An interrupt can land anywhere, and the lease would be renewed for ever.
            if self._direct and self._direct.report:
                self._direct.send_in_background()
            elif self.call:
                self.call.abandon()
            raise

    def _end_on_thread(self) -> None:
        """The caller may leave before the job's thread ends, and then only that thread keeps the process alive."""
        if result := run_blocking(self._settle_directly(BLOCKING)):
            self.result.set_result(result)
        self._wait_until_settled()

    def _keep_lease(self) -> None:
        """The engine gets the job now, or else once it turns out that the caller will not settle it."""
        backend, claim = self._backend, self.claim
        runner = backend.connections.find_service(InlineRunner, self._profile.name)
        if not (runner and runner.lets_callers_settle):
            self._post(lambda runner: self._hand_over())
            return
        self._leases = runner.leases
        self._direct = DirectSettlement(
            backend, self._profile, runner.session, runner.emitter, self.reply, self._note_settled
        )
        self._leases.add(CallerLease(claim.id, claim.token, self.sent, self.lease, hand_over=self._hand_over))

    def _keep_report(self, report: Report) -> bool:
        return bool(self._direct and os.getpid() == self._pid and self._direct.take(report))

    async def _settle_directly(self, waits: WaitMode) -> RunResult | None:
        if not (self._direct and (report := self._direct.report)):
            return None
        return RunResult(None, report[BODY], await self._direct.send(waits), no_child=False, settled_directly=True)

    def _note_settled(self) -> None:
        assert self._leases
        self._leases.remove(self.claim.token)
        if not self.settled.done():
            self.settled.set_result(None)

    def _engine_settles(self) -> bool:
        return not self._direct or self._direct.leave_to_engine()

    def _hand_over(self) -> bool:
        """Gives the job to the engine, unless its caller is settling it. Only the background loop may call it."""
        if not self.handed_over and self._engine_settles():
            InlineRunner.of(self._backend, self._profile).adopt(self)
            if self._leases:
                self._leases.remove(self.claim.token)
        return self.handed_over

    def _tell_executor(self, action: Callable[[InlineExecutor], None]) -> None:
        def tell(runner: InlineRunner) -> None:
            self._hand_over()
            action(runner.inline_executor)

        if self._engine_settles():
            self._post(tell)

    def _post(self, action: Callable[["InlineRunner"], object]) -> None:
        """A task may fork, and the copy must leave its parent's job alone."""
        if os.getpid() == self._pid:
            background_loop().call_soon_threadsafe(
                lambda: action(InlineRunner.of(self._backend, self._profile)), context=contextvars.Context()
            )

    def _wait_until_settled(self) -> bool:
        try:
            self.settled.result(self.lease)
        except TimeoutError:
            message = f"Redis has not yet taken the outcome of a job of task {self.claim.task.decode()}"
            event(logging.WARNING, "jobs_unsettled", f"{message}; if this process ends first, it runs again", count=1)
        return self.settled.done()


class InlineRunner:
    """Connects the callers of one profile to its JobRunner. Only the background loop may use it."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile
        self._loop = asyncio.get_running_loop()
        connections, declare = backend.connections, partial(backend.declare, profile, "producer")
        self._connections = connections
        self.session = Session(connections.for_leases, backend.keys(profile.name), profile.settings.lease, declare)
        self.listeners = events.ListenerQueues(backend.registry.listeners)
        emitter = self.emitter = events.EventEmitter(profile.name, self.listeners, self._on_error)
        # Those of the jobs that the engine does not have.
        self.leases = CallerLeases(self.session)
        make_pool = partial(new_pool, PoolConfig(app_spec_of(backend), profile))
        self._runner = JobRunner(profile, self.session, emitter, make_pool, worker=connections.name, caller=self)
        self.pool = self._runner.executor
        self.inline_executor = InlineExecutor(self._runner)
        # All three are keyed by token. A job stays in the first two until Redis has freed its slot.
        self._jobs: dict[bytes, CallerJob] = {}
        self._in_children: set[bytes] = set()
        self._answer_timers: dict[bytes, asyncio.TimerHandle] = {}
        self._subscribed = False
        self._sweeper = Sweeper(self.session)
        self._running = asyncio.create_task(self._runner.run())
        # Idle tasks are referenced only from here. Without the timer, they would be collected with the app, unfinished.
        self._idle_timer = self._loop.call_later(_IDLE_SECONDS, self._close_if_unused)
        self._was_used = True

    @classmethod
    def of(cls, backend: Backend, profile: ProfileDef) -> "InlineRunner":
        return backend.connections.service(cls, profile.name, lambda: cls(backend, profile))

    @property
    def lets_callers_settle(self) -> bool:
        """Listeners hear of a job from the engine, and a sweep follows a settlement that the engine has sent."""
        return not (self.listeners.by_event or self._backend.environment.has_passed(self._sweeper.due_at))

    @property
    def has_jobs(self) -> bool:
        return bool(self._runner.jobs or self.leases.held)

    def close_if_idle(self) -> bool:
        if self.has_jobs:
            return False
        self.pool.close()
        self._sweeper.close()
        self._running.cancel()
        self._idle_timer.cancel()
        return True

    def _close_if_unused(self) -> None:
        was_used, self._was_used = self._was_used, False
        self._idle_timer = self._loop.call_later(_IDLE_SECONDS, self._close_if_unused)
        if not was_used and self.pool.empty and self.listeners.caught_up:
            self._connections.close_service(InlineRunner, self._profile.name)

    # Handing a job to the engine

    def adopt(self, job: CallerJob) -> None:
        self._runner.adopt(self._accept(job), self.inline_executor, job.started_at)
        if job.call:
            self.inline_executor.follow(job.claim.token, job.call)

    def start(self, *jobs: CallerJob) -> None:
        """Takes one job, or those of one batch."""
        self._in_children.update(job.claim.token for job in jobs)
        self._runner.start([self._accept(job) for job in jobs], jobs[0].reply.now_ms)
        self._loop.call_later(_SUBSCRIBE_AFTER_SECONDS, self._update_subscription)

    def put_back(self, job: CallerJob) -> None:
        """Does nothing if the engine has had the job already."""
        if not job.handed_over:
            self._runner.put_back([self._accept(job)])

    def interrupt(self, jobs: list[CallerJob]) -> None:
        """Stops the work of jobs in a child, and puts them back."""
        self._runner.stopper.interrupt(job.claim.token for job in jobs if job.claim.token in self._jobs)

    def _accept(self, job: CallerJob) -> ActiveJob:
        if job.claim.task not in self._runner.tasks:
            # The task was declared after this runner was made, so its children do not know it either.
            self._runner.tasks.update(self._profile.tasks_by_encoded_name())
            self._runner.tasks_changed()
            self.pool.replace_children(app_spec_of(self._backend))
        self.session.lease, self._was_used = job.lease, True
        self._jobs[job.claim.token], job.handed_over = job, True
        return self._runner.accept(job.reply, job.sent)[0]

    def _update_subscription(self) -> None:
        if self._subscribed != bool(self._in_children):
            subscriber = self.session.subscriber
            change = subscriber.unsubscribe if self._subscribed else subscriber.subscribe
            change(self.session.keys.wake, self._on_message)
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
        if self._backend.environment.has_passed(self._sweeper.due_at):
            self._sweeper.start()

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

    def _on_error(self, task: TaskDef, copy: bytes, info: JobInfo) -> None:
        short_id = info.id.partition(":")[2].encode()
        job = next(each for each in self._jobs.values() if each.claim.id == short_id)
        job.error_hook = error_hooks.call(self._connections.error_hooks, task, copy, info, job.raised)
