"""The executor that gives each job a child of its own, for profiles with `executor="process"`.

Waking a child costs several times more than a brief job does. So a series of brief jobs goes to one child as a bundle,
which it runs in turn, while an idle child is still kept for each of them. After the first job, the child must take a
permit from a pipe for each one. The supervisor can empty that pipe at any time, and the permits that it gets are the
jobs that will never start there. It gives those to the idle children.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import islice, takewhile
from typing import NamedTuple

from fleet.executor import messages
from fleet.executor.base import ExecutorOwner, StopReason
from fleet.executor.child_process import ChildProcess
from fleet.executor.messages import FAILED, TOKEN, Report
from fleet.executor.pool import ChildPool, run_instructions
from fleet.executor.pool_children import Child, PooledJob
from fleet.executor.pool_lifecycle import PoolConfig
from fleet.model.definitions import TaskDef

# Permits cost two descriptors a child, and a supervisor cannot keep more children than this busy with brief jobs.
_CHILDREN_WITH_PERMITS = 4
BRIEF_US = 100
_SMALLEST_BUNDLE, _LARGEST_BUNDLE = 3, 32
# The jobs of a bundle that have not started after this long are taken back.
BUNDLE_SECONDS = 0.003
_SIGNAL_AGAIN_SECONDS = 0.02


class _Bundle(NamedTuple):
    # The jobs that are not known to have started, in order.
    unconfirmed: deque[PooledJob]
    timer: asyncio.TimerHandle


class ExclusiveExecutor(ChildPool):
    def __init__(self, config: PoolConfig, tasks: Mapping[bytes, TaskDef], owner: ExecutorOwner) -> None:
        super().__init__(config, tasks, owner)
        self._bundles: dict[Child, _Bundle] = {}
        # How many jobs all the bundles have that are not known to have started.
        self._unconfirmed = 0
        # The tasks whose last job was brief.
        self._brief_tasks: set[bytes] = set()
        # After a recall, a child is left out until it has noticed. Otherwise it would use new permits for the old jobs.
        self._take_bundles: set[Child] = set()

    def capacity(self, wanted: int) -> int:
        return max(0, min(wanted, len(self._open) - self._unconfirmed - len(self._waiting)))

    def prepare_for(self, jobs: int) -> None:
        # A child with a bundle may be between two jobs, and needs no other to stand in for it.
        self._children.have_starting(jobs + self._unconfirmed - len(self._bundles) - len(self._open))

    def shrink_to(self, slots: int) -> None:
        living = self._children.living
        if len(living) > slots:
            spare = max(0, slots - sum(bool(child.jobs) or child in self._bundles for child in living))
            for child in sorted(self._open, key=lambda child: child.process.permits is None)[spare:]:
                self._retire(child)

    def _launch(self, child: Child) -> ChildProcess:
        # A child with a bundle would run past its limits.
        most = 0 if self._limits.jobs or self._limits.memory else _CHILDREN_WITH_PERMITS
        having = sum(each.process.permits is not None for each in self._children.living)
        return self._new_process(child, with_permits=having < most)

    def _assign(self) -> list[PooledJob]:
        while self._waiting and self._open:
            if len(self._waiting) < _SMALLEST_BUNDLE or not self._send_bundle():
                self._send(self._open.pop(), [self._waiting.popleft()])
        return list(self._waiting)

    def _reopen(self, child: Child) -> None:
        if child not in self._bundles:
            self._open.append(child)

    def _cancel(self, job: PooledJob, child: Child, reason: StopReason) -> None:
        """The signal is repeated, since it may come before the task has begun, or while that saves a checkpoint."""

        def signal(again_in: float) -> None:
            child.process.send_stop_signal()
            self._at(self._loop.time() + again_in, job, lambda: signal(2 * again_in))

        super()._cancel(job, child, reason)
        signal(_SIGNAL_AGAIN_SECONDS)

    # Bundles

    def _send_bundle(self) -> bool:
        """Sends the first waiting jobs as a bundle, if enough of them are brief and a child can take one."""
        first = islice(self._waiting, _LARGEST_BUNDLE)
        size = sum(1 for _ in takewhile(lambda job: job.spec.task in self._brief_tasks, first))
        if size < _SMALLEST_BUNDLE:
            return False
        if (child := next((each for each in reversed(self._open) if each in self._take_bundles), None)) is None:
            return False
        assert child.process.permits
        self._open.remove(child)
        jobs = [self._waiting.popleft() for _ in range(size)]
        child.process.permits.issue(size - 1)
        child.process.send([(messages.BUNDLE, run_instructions(jobs))])
        self._bundles[child] = _Bundle(deque(jobs[1:]), self._loop.call_later(BUNDLE_SECONDS, self._recall, child))
        self._unconfirmed += size - 1
        self._note_started(child, jobs[:1])
        return True

    def _on_reports(self, child: Child, reports: Iterable[Report]) -> None:
        reports, brief = list(reports), self._brief_tasks
        if child in self._bundles:
            self._follow_bundle(child, reports)
        for kind, token, call_us, _, left_running in reports:
            if kind <= FAILED and not left_running:
                (brief.add if call_us < BRIEF_US else brief.discard)(child.jobs[token].spec.task)
            elif kind == messages.BUNDLE_CUT or (kind == messages.READY and child.process.permits):
                self._take_bundles.add(child)
        super()._on_reports(child, reports)

    def _follow_bundle(self, child: Child, reports: list[Report]) -> None:
        """The first word from a job of a bundle shows that it has started."""
        unconfirmed, started = self._bundles[child].unconfirmed, []
        for report in reports:
            if unconfirmed and report[TOKEN] == unconfirmed[0].spec.token:
                started.append(unconfirmed.popleft())
        if not unconfirmed:
            self._bundles.pop(child).timer.cancel()
        if started:
            self._unconfirmed -= len(started)
            self._note_started(child, started)

    def confirm_starts(self) -> None:
        for child in list(self._bundles):
            self._recall(child)

    def _recall(self, child: Child) -> None:
        if (bundle := self._bundles.pop(child, None)) is None:
            return
        assert child.process.permits
        bundle.timer.cancel()
        jobs = list(bundle.unconfirmed)
        bundle.unconfirmed.clear()
        self._unconfirmed -= len(jobs)
        started = len(jobs) - child.process.permits.withdraw()
        if started < len(jobs):
            self._take_bundles.discard(child)
        self._note_started(child, jobs[:started])
        self._waiting.extendleft(reversed(jobs[started:]))
        self._brief_tasks.clear()
        if not child.jobs and not child.retiring:
            self._open.append(child)
        # They are not assigned at once, because the caller may be about to stop some of them.
        self._loop.call_soon(self._assign_waiting)
        self._owner.changed()

    def _has_returned(self, job: PooledJob, child: Child) -> bool:
        """In a bundle, a job has returned if a later one has started."""
        return job is not next(reversed(child.jobs.values()), job)

    def _on_gone(self, child: Child, cause: str) -> None:
        self._take_bundles.discard(child)
        super()._on_gone(child, cause)
