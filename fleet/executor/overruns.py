"""Stops jobs that pass their timeout or deadline or are cancelled, at the least cost to other jobs."""

import asyncio
from collections.abc import Callable
from functools import partial

from fleet.engine.active_job import ActiveJob, Overrun
from fleet.executor import messages
from fleet.executor.child_state import Child, Stall
from fleet.executor.pool import Pool
from fleet.model.definitions import TaskDef

# The outcome waits this long for the work to stop, and is then reported with the slot still held.
_REPORT_SECONDS = 0.3
# After that, a cancelled coroutine has this long to finish cleaning up.
_CLEAN_UP_SECONDS = 1.0


class Overruns:
    def __init__(
        self, pool: Pool, tasks: dict[bytes, TaskDef], grace: float, report_early: Callable[[ActiveJob], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._pool = pool
        self._tasks = tasks
        self._grace = grace
        self._report_early = report_early

    def _at(self, when: float, job: ActiveJob, action: Callable[[], None]) -> None:
        """The pool cancels a job's timers when its work has stopped."""
        job.timers = (
            *(timer for timer in job.timers if timer.when() > self._loop.time()),
            self._loop.call_at(when, action),
        )

    def watch_deadline(self, job: ActiveJob) -> None:
        if job.expires_at is not None:
            self._at(job.expires_at, job, partial(self.stop, job, Overrun.DEADLINE))

    def watch_timeout(self, job: ActiveJob) -> None:
        if timeout := self._tasks[job.claim.task].settings.timeout:
            self._at(self._loop.time() + timeout, job, partial(self.stop, job, Overrun.TIMEOUT))

    def stop(self, job: ActiveJob, reason: Overrun) -> None:
        if not job.running or job.overrun:
            return
        self._pool.end_streaks()
        child = job.child
        if child and job.claim.token not in child.jobs:
            # It has returned, and only its programs linger.
            child.process.send([messages.instruction(messages.CANCEL, job.claim.token)])
        elif child and child.shared and reason is Overrun.TIMEOUT:
            child.probe(partial(self._judge_timeout, job, child, self._loop.time()))
        else:
            self._stop(job, reason, self._loop.time())

    def _judge_timeout(self, job: ActiveJob, child: Child, since: float, stall: Stall | None) -> None:
        """A job may be late only because another holds the GIL, or blocks the loop that they share."""
        if job.child is not child or job.overrun or child.killed:
            return
        if stall is None:
            self._stop(job, Overrun.TIMEOUT, since)
        elif stall.blocker is job:
            self._stop(job, Overrun.TIMEOUT, since)
            self._pool.kill(child)
        elif stall.blocker is None or (job.excused and not self._tasks[stall.blocker.claim.task].settings.timeout):
            for suspect in child.jobs.values():
                suspect.wants_own_child = True
            self._pool.kill(child)
        else:
            job.excused = True
            self.watch_timeout(job)
            self._replace(child, stall.blocker)

    def _stop(self, job: ActiveJob, reason: Overrun, since: float) -> None:
        job.overrun = reason
        child, is_async = job.child, self._tasks[job.claim.task].is_async
        if child:
            self._at(since + _REPORT_SECONDS, job, partial(self._still_running, job, child, is_async))
        if child and (child.shared or is_async):
            child.process.send([messages.instruction(messages.CANCEL, job.claim.token)])
        else:
            self._pool.stop([job])

    def _still_running(self, job: ActiveJob, child: Child, is_async: bool) -> None:
        self._report_early(job)
        self._replace(child, job)

        def give_up() -> None:
            child.stuck.add(job.claim.token)
            self._pool.retire(child)

        self._at(self._loop.time() + (_CLEAN_UP_SECONDS if is_async else 0), job, give_up)

    def _replace(self, child: Child, culprit: ActiveJob) -> None:
        """Its other jobs get the grace, unless the culprit's work stops by itself first."""

        def out_of_grace() -> None:
            # They would meet the same fate again beside the next job that hangs.
            for job in child.jobs.values():
                job.wants_own_child = True
            self._pool.kill(child)

        self._at(self._loop.time() + max(self._grace, _CLEAN_UP_SECONDS), culprit, out_of_grace)
        self._pool.retire(child)
