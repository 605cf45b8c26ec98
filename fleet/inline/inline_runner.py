"""Gives the engine the jobs that callers have leased, and hands each caller its outcome.

The engine renews the lease and settles the job, as it does in a worker, but on the background loop.
"""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from fleet.client.backend import Backend
from fleet.engine import events
from fleet.engine.active_job import SETTLED, ActiveJob
from fleet.engine.job_runner import JobRunner
from fleet.engine.session import Session
from fleet.executor.factory import new_pool
from fleet.executor.inline import InlineCall, InlineExecutor
from fleet.executor.pool_lifecycle import PoolConfig
from fleet.inline import error_hooks
from fleet.inline.app_spec import app_spec_of
from fleet.inline.caller_leases import CallerLeases
from fleet.inline.sweeper import Sweeper
from fleet.model.definitions import ProfileDef, TaskDef
from fleet.model.records import JobInfo
from fleet.store.formats import ClaimReply

# Past a job's deadline or timeout, the caller waits only this long for Redis to accept the settlement.
_OVERDUE_WAIT_SECONDS = 0.15
# A job in a child that lasts this long is worth a subscription, to hear if it is cancelled.
_SUBSCRIBE_AFTER_SECONDS = 0.05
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


class LeasedJob:
    """What a job's caller shares with the InlineRunner, which completes the futures."""

    def __init__(self, reply: ClaimReply, sent: float, lease: float) -> None:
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

    @property
    def raised(self) -> BaseException | None:
        return self.call.error if self.call else None


class InlineRunner:
    """Connects the callers of one profile to its JobRunner. Only the background loop may use it."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile
        self._loop = asyncio.get_running_loop()
        connections, declare = backend.connections, partial(backend.declare, profile, "producer")
        self._connections = connections
        self.session = Session(connections.for_leases, backend.keys(profile.name), profile.settings.lease, declare)
        self.listeners = events.ListenerQueues(backend.registry.listeners, backend.environment.callback_failed)
        emitter = self.emitter = events.EventEmitter(profile.name, self.listeners, self._on_error)
        # Those of the jobs that the engine does not have.
        self.leases = CallerLeases(self.session)
        make_pool = partial(new_pool, PoolConfig(app_spec_of(backend), profile))
        self._runner = JobRunner(profile, self.session, emitter, make_pool, worker=connections.name, caller=self)
        self.pool = self._runner.executor
        self.inline_executor = InlineExecutor(self._runner)
        # All three are keyed by token. A job stays in the first two until Redis has freed its slot.
        self._jobs: dict[bytes, LeasedJob] = {}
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

    def adopt(self, job: LeasedJob) -> None:
        self._runner.adopt(self._accept(job), self.inline_executor, job.started_at)
        if job.call:
            self.inline_executor.follow(job.claim.token, job.call)

    def start(self, *jobs: LeasedJob) -> None:
        """Takes one job, or those of one batch."""
        self._in_children.update(job.claim.token for job in jobs)
        self._runner.start([self._accept(job) for job in jobs], jobs[0].reply.now_ms)
        self._loop.call_later(_SUBSCRIBE_AFTER_SECONDS, self._update_subscription)

    def put_back(self, job: LeasedJob) -> None:
        """Does nothing if the engine has had the job already."""
        if not job.handed_over:
            self._runner.put_back([self._accept(job)])

    def interrupt(self, jobs: Iterable[LeasedJob]) -> None:
        """Stops the work of jobs in a child, and puts them back."""
        self._runner.stopper.interrupt(job.claim.token for job in jobs if job.claim.token in self._jobs)

    def _accept(self, job: LeasedJob) -> ActiveJob:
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
