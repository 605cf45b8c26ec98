"""Runs a leased job for a caller of dispatch, run_one or drain.

The job's code runs in the caller, unless it has a timeout or a deadline. Then it goes to a child, where it can really
be stopped. A short job that succeeds in its caller does not reach the engine; see direct_settlement.py. Any other job
goes to the InlineRunner.
"""

import contextvars
import logging
import os
import threading
import time
from collections.abc import Callable
from functools import partial

from fleet.client.backend import Backend
from fleet.client.fallbacks import wait_for_hook
from fleet.client.wait_modes import BLOCKING, WaitMode, background_loop, before_exit, run_blocking
from fleet.engine.active_job import ActiveJob, set_deadlines
from fleet.errors import LeaseLost
from fleet.executor.inline import InlineCall, InlineExecutor
from fleet.executor.messages import BODY, Report
from fleet.inline import nested_leases
from fleet.inline.caller_leases import CallerLease, CallerLeases
from fleet.inline.direct_settlement import DirectSettlement
from fleet.inline.inline_runner import InlineRunner, LeasedJob, RunResult
from fleet.model.definitions import ProfileDef
from fleet.store import jobs
from fleet.store.formats import ClaimReply
from fleet.util.log_events import event

_EXIT_CHECK_SECONDS = 0.05


class CallerJob(LeasedJob):
    """A job that a caller has leased. Its methods run in the caller."""

    def __init__(
        self, backend: Backend, profile: ProfileDef, reply: ClaimReply, sent: float, lease: float, *, callers_own: bool
    ) -> None:
        super().__init__(reply, sent, lease)
        self._backend = backend
        self._profile = profile
        self._callers_own = callers_own
        self._pid = os.getpid()
        self._is_in_child = False
        # These are set if the job begins without the engine.
        self._leases: CallerLeases | None = None
        self._direct: DirectSettlement | None = None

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

    def _post(self, action: Callable[[InlineRunner], object]) -> None:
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
