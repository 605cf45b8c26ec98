"""The demo from start to end: floods one profile, keeps asking the other, and kills a worker."""

import os
import random
import time
from collections import deque
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from fleet import Job, ProfileMetrics, TaskFailed
from fleet.demo import files, signals
from fleet.demo.errors import DemoError
from fleet.demo.journal import Journal
from fleet.demo.report import Finding, Kill, Ledger, findings
from fleet.demo.screen import Frame, Screen, WorkerRow
from fleet.demo.stage import stage
from fleet.demo.tasks import BUDGETS, HEAVY, LEASE, QUICK, Tasks
from fleet.demo.worker_group import Worker, crew
from fleet.demo.workspace import Workspace
from fleet.util.text import many

_TICK_SECONDS = 0.1
# In ticks, so that time for which the demo was suspended is not held against the workers.
_STALL_TICKS = 900


def run_demo(folder: Path | None, screen: Screen) -> list[Finding]:
    """By the time it returns or raises, all that it started and wrote is gone."""
    with signals.deferred(), ExitStack() as stack:
        selection, workspace, url = stack.enter_context(stage(folder, screen))
        tasks = Tasks(workspace, url)
        stack.enter_context(tasks.app)
        workers = stack.enter_context(crew(workspace, tasks))
        pids = ", ".join(str(worker.process.pid) for worker in workers.values())
        screen.say("Workers", f"{len(workers)} fleet-worker processes ({pids})")
        with screen.live():
            return _Run(selection, workspace, tasks, workers, screen).play()


class _Run:
    def __init__(
        self,
        selection: files.Selection,
        workspace: Workspace,
        tasks: Tasks,
        workers: Mapping[str, Worker],
        screen: Screen,
    ) -> None:
        self._selection = selection
        self._workspace = workspace
        self._tasks = tasks
        self._workers = workers
        self._screen = screen
        self._batches = selection.batches()
        self._journal = Journal(workspace.journal)
        self._ledger = Ledger(files=len(selection.files), jobs=len(self._batches))
        self._lookups: deque[tuple[int, Job[str | None]]] = deque()
        self._recovered = False

    def play(self) -> list[Finding]:
        jobs = self._flood()
        progress, stalled = 0, 0
        while True:
            metrics = self._tasks.app.metrics()
            self._journal.catch_up()
            self._screen.show(self._frame(metrics))
            self._watch_for_recovery()
            if metrics[HEAVY].succeeded + metrics[HEAVY].failed < len(jobs):
                self._ask()
            elif not self._lookups:
                break
            self._kill_when_ready()
            self._collect_answers()
            stalled = stalled + 1 if progress == len(self._journal.files) else 0
            progress = len(self._journal.files)
            if stalled > _STALL_TICKS or not any(worker.running for worker in self._workers.values()):
                logs = "; ".join(f"{name}: {worker.last_words()}" for name, worker in self._workers.items())
                raise DemoError(f"the work has come to a halt. {logs}")
            signals.pause(_TICK_SECONDS)
        if metrics[HEAVY].failed:
            errors = (job.info().error for job in jobs)
            self._ledger.failures = [f"{error.type}: {error.message}" for error in errors if error]
        self._journal.catch_up()
        return findings(self._journal, self._ledger)

    def _flood(self) -> list[Job[None]]:
        midway, now = len(self._batches) // 2 + 1, time.monotonic()
        jobs = self._tasks.compress.submit_many(
            (job, now, [(file.number, os.fsencode(file.path)) for file in batch], job == midway)
            for job, batch in enumerate(self._batches, 1)
        )
        self._screen.say(
            "Work",
            f"{HEAVY} compresses and checksums them in {many(len(jobs), 'job')}, {BUDGETS[HEAVY]} at once",
        )
        self._screen.say("", f"{QUICK} looks checksums up meanwhile")
        return jobs

    def _ask(self) -> None:
        number = random.randrange(self._ledger.files)
        self._ledger.lookups += 1
        job = self._tasks.look_up.submit(self._ledger.lookups, time.monotonic(), number)
        self._lookups.append((number, job))

    def _collect_answers(self) -> None:
        while self._lookups and self._lookups[0][1].status().ended:
            number, job = self._lookups.popleft()
            try:
                self._ledger.answers.append((number, job.result()))
            except TaskFailed as error:
                self._screen.say("Lookup", f"failed with {error}", "bad")

    def _kill_when_ready(self) -> None:
        if self._ledger.kill:
            return
        for attempt in self._journal.attempts(HEAVY):
            worker = self._workers[attempt.worker]
            if attempt.holding and worker.runs(attempt.pid):
                self._workspace.kill_marker.touch()
                worker.kill()
                self._ledger.kill = Kill(attempt, time.monotonic())
                what = f"{worker.name} with SIGKILL, in job {attempt.job}; its lease ends within {LEASE:g} s"
                self._screen.say("Killed", what, "bad")
                return

    def _watch_for_recovery(self) -> None:
        if self._recovered or not (kill := self._ledger.kill):
            return
        for attempt in self._journal.attempts(HEAVY):
            if attempt.job == kill.attempt.job and attempt.started > kill.attempt.started:
                self._recovered = True
                self._screen.say("Recovered", f"{attempt.worker} has taken job {attempt.job} over", "good")
                return

    def _frame(self, metrics: Mapping[str, ProfileMetrics]) -> Frame:
        finished = {(a.profile, a.job) for a in self._journal.attempts() if a.finished}
        return Frame(
            profiles=[metrics[name] for name in BUDGETS],
            done={name: sum(profile == name for profile, _ in finished) for name in BUDGETS},
            workers=[self._row(worker) for worker in self._workers.values()],
            files_done=len(self._journal.files),
            files=self._ledger.files,
            stranded={HEAVY: int(bool(self._ledger.kill) and not self._recovered)},
        )

    def _row(self, worker: Worker) -> WorkerRow:
        if not worker.running:
            kill = self._ledger.kill
            if kill and kill.attempt.worker == worker.name and not self._recovered:
                return WorkerRow(worker.name, "dead", f"job {kill.attempt.job} waits for its lease to end")
            return WorkerRow(worker.name, "dead")
        own = [attempt for attempt in self._journal.attempts(HEAVY) if attempt.worker == worker.name]
        if not own or own[-1].finished or own[-1].file is None:
            return WorkerRow(worker.name, "ready")
        path = os.path.relpath(self._selection.files[own[-1].file].path, self._selection.folder)
        return WorkerRow(worker.name, "busy", f"job {own[-1].job}: {path}")
