"""Runs a batch for a caller that stands in for a worker, as in run_one, drain and the test kit."""

import os
import time
from collections.abc import Callable

from fleet.client.backend import Backend
from fleet.client.fallbacks import wait_for_hook
from fleet.client.wait_modes import BLOCKING, WaitMode, before_exit, run_blocking
from fleet.errors import LeaseLost
from fleet.executor.batch_calls import Spec, as_one_job, reports_of
from fleet.executor.inline import InlineCall, InlineExecutor, JobThread, Post
from fleet.executor.messages import KIND, SPLIT, TOKEN, Report
from fleet.inline import nested_leases
from fleet.inline.caller_job import CallerJob
from fleet.inline.inline_runner import InlineRunner, RunResult
from fleet.model.definitions import ProfileDef
from fleet.model.spending import SPENT
from fleet.store import jobs
from fleet.store.formats import ClaimReply


class _Call(InlineCall):
    """It keeps its report, which is for the batch to hand out."""

    def __init__(self, profile: ProfileDef, call: list[Spec], post: Post, deadline: float | None) -> None:
        super().__init__(profile, as_one_job(call), post, callers_own=False, deadline=deadline)
        self.report: Report | None = None
        self._tokens = [job.token for job in call]

    def _post_end(self, report: Report | None) -> None:
        self.report = report
        # An exit counts as a crash only of a job that had the call to itself.
        if isinstance(self.error, SystemExit) and len(self._tokens) == 1:
            super()._post_end(report)
        self.payload = b""

    def _post_progress(self, short_id: bytes, token: bytes, progress: bytes) -> None:
        def tell(executor: InlineExecutor) -> None:
            for each in [token] if progress.startswith(SPENT) else self._tokens:
                executor.progressed(each, progress)

        self._post(tell)


class CallerBatch(CallerJob):
    """It stands for its first job, and has a CallerJob for each."""

    def __init__(
        self, backend: Backend, profile: ProfileDef, reply: ClaimReply, sent: float, lease: float, *, callers_own: bool
    ) -> None:
        replies = [
            ClaimReply([claim], reply.now_ms, reply.trial if reply.trial == claim.token else None)
            for claim in reply.claims
        ]
        super().__init__(backend, profile, replies[0], sent, lease, callers_own=callers_own)
        self.jobs = [CallerJob(backend, profile, each, sent, lease, callers_own=callers_own) for each in replies]
        self.claims, self.settled = reply.claims, self.jobs[-1].settled
        self._task = profile.tasks_and_aliases[self.claim.task.decode()]
        # The tokens of the jobs that run in the caller, until each has been reported.
        self._unreported: set[bytes] = set()
        self._call: _Call | None = None

    async def run(self, waits: WaitMode) -> RunResult:
        try:
            await self._begin(waits)
            results = [await waits.future(job.result) for job in self.jobs]
        except BaseException as error:
            self._leave(error)
            raise
        self._hold_exit(self._wait_until_settled)
        for hook in [job.error_hook for job in self.jobs if job.error_hook][-1:]:
            await wait_for_hook(waits, hook)
        if self._call:
            self._backend.environment.job_ran(self._call.error)
        # Its caller looks at whether the job has gone back to the queue, so that is what counts if any has.
        return next((result for result in results if not result.info), results[0])

    def deadline(self) -> float | None:
        """A call may last until the latest deadline among its jobs."""
        deadlines = [job.deadline() for job in self.jobs]
        return None if None in deadlines else max(filter(None, deadlines))

    def put_back(self) -> None:
        self.put_back_unless_begun()
        before_exit(self._wait_until_settled)

    def put_back_unless_begun(self) -> None:
        for job in self.jobs:
            job.put_back_unless_begun()

    def _parts(self) -> list[CallerJob]:
        return self.jobs

    def _is_settled(self) -> bool:
        return all(job.settled.done() for job in self.jobs)

    async def _begin(self, waits: WaitMode) -> None:
        backend, environment = self._backend, self._backend.environment
        for job in self.jobs:
            job.settled.add_done_callback(self._note_lease(job))
        if environment.has_passed(self.sent + self.lease / 2):
            self.put_back()
        elif any(environment.needs_child(self._task, claim.option(b"deadline")) for claim in self.claims):
            self._start_in_child()
        else:
            # The engine ends the others without running them.
            gives_up_after = self._task.settings.gives_up_after
            here = [job for job in self.jobs if not (job.claim.job_ended or gives_up_after(job.claim.crashes))]
            specs = [Spec.of(job.claim) for job in here]
            try:
                self._unreported = {spec.token for spec in specs}
                self._post(lambda runner: self._hand_over_all(runner, here))
                for at, job in enumerate(here):
                    if job.claim.lacks_payload:
                        plan = jobs.payload(backend.keys(self._profile.name), job.claim.id.decode())
                        payload = await waits.plan(backend, plan)
                        specs[at] = specs[at]._replace(payload=payload or b"")
            except BaseException:
                self._put_back_unreported()
                raise
            if waits.blocking or self._task.is_async:
                await self._make_call(waits, specs)
            else:
                self._make_call_on_thread(specs)

    def _hand_over_all(self, runner: InlineRunner, here: list[CallerJob]) -> None:
        for job in here:
            job.started_at = time.monotonic()
            runner.adopt(job)
        if others := [job for job in self.jobs if not job.handed_over]:
            runner.start(*others)

    def _note_lease(self, job: CallerJob) -> Callable[[object], None]:
        claim = job.claim
        discard_note = nested_leases.note(self._backend, self._profile, claim.id.decode(), token=claim.token.decode())
        return lambda _: discard_note()

    async def _make_call(self, waits: WaitMode, specs: list[Spec]) -> None:
        if not specs:
            return
        try:
            call = self._call = _Call(self._profile, specs, self._tell_executor, self.deadline())
            if waits.blocking:
                call.run_here()
            else:
                await call.run_from_loop(before_thread_ends=lambda: None)
            call.raise_if_interrupted()
            if os.getpid() != self._pid:
                raise LeaseLost("the task has forked, and its jobs belong to the parent process")
            assert call.report
            reports = {report[TOKEN]: report for report in reports_of([job.token for job in specs], call.report)}
            # A job that goes back to be split is not yet counted among those that have run.
            split = {token for token, report in reports.items() if report[KIND] == SPLIT}
            self.claims = [claim for claim in self.claims if claim.token not in split]
            self._end(reports)
        except SystemExit:
            # As in a child that has crashed, none of them may share a call again.
            self._put_back_unreported(isolate=True)
            raise
        finally:
            self._put_back_unreported()

    def _make_call_on_thread(self, specs: list[Spec]) -> None:
        """The caller may leave before the thread ends, and then only that thread keeps the process alive."""

        def run() -> None:
            run_blocking(self._make_call(BLOCKING, specs))
            self._wait_until_settled()

        thread = JobThread()
        try:
            thread.start(run)
        except BaseException:
            if thread.withdraw():
                self._put_back_unreported()
            raise

    def _end(self, reports: dict[bytes, Report]) -> None:
        def tell(executor: InlineExecutor) -> None:
            for token, report in reports.items():
                executor.ended(token, report, None, callers_own=False)

        self._tell_executor(tell)
        self._unreported = self._unreported - reports.keys()

    def _put_back_unreported(self, *, isolate: bool = False) -> None:
        tokens, self._unreported = self._unreported, set()
        if tokens:
            self._tell_executor(lambda executor: executor.put_back(tokens, isolate=isolate))

    def _tell_executor(self, action: Callable[[InlineExecutor], None]) -> None:
        self._post(lambda runner: action(runner.inline_executor))

    def _wait_until_settled(self) -> bool:
        return all(job._wait_until_settled() for job in self.jobs)
