"""`fleet demo`: fills one profile's queue, keeps asking the other, and kills a worker."""

import os
import random
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fleet import Job, ProfileMetrics, ResultTimeout, TaskFailed
from fleet.demo import files
from fleet.demo.checks import Check, Journal, Kill, RunLog, run_checks
from fleet.demo.sandbox import (
    DemoError,
    ProgramTree,
    Workspace,
    check_signals,
    deferred_signals,
    pause,
    python_module,
    sandbox,
)
from fleet.demo.screen import Frame, Screen, WorkerRow
from fleet.demo.tasks import APP_SPEC, BUDGETS, HEAVY, LEASE, QUICK, CheckedTasks, app_environment
from fleet.util.text import many

_WORKERS = ("worker-1", "worker-2", "worker-3")
_START_SECONDS = 60
_STOP_SECONDS = 3
_TICK_SECONDS = 0.1
# It is counted in ticks, so that a demo that was suspended does not take its workers for stalled.
_STALL_TICKS = 900


def run_demo(folder: Path | None, screen: Screen) -> list[Check]:
    """By the time it returns or raises, all that it started and wrote is gone."""
    with deferred_signals(), ExitStack() as stack:
        selection = files.select(folder)
        screen.show_selection(selection)
        workspace, url = stack.enter_context(sandbox(selection.folder, screen.say))
        tasks = CheckedTasks(workspace, url)
        stack.enter_context(tasks.app)
        workers = stack.enter_context(_running_workers(workspace, tasks))
        pids = ", ".join(str(worker.process.pid) for worker in workers.values())
        screen.say("Workers", f"{len(workers)} fleet-worker processes ({pids})")
        with screen.live():
            return _Scenario(selection, workspace, tasks, workers, screen).run()


@contextmanager
def _running_workers(workspace: Workspace, tasks: CheckedTasks) -> Iterator[dict[str, ProgramTree]]:
    """Starts ordinary `fleet-worker` processes, and gives them by name once each has run a job."""
    workers: dict[str, ProgramTree] = {}
    try:
        command = [*python_module("fleet.cli.worker"), APP_SPEC, "--slots", "1", "--grace", "0s"]
        for name in _WORKERS:
            workers[name] = ProgramTree(name, command, workspace, **app_environment(workspace, tasks.url, name))
        _wait_for_each(workers, tasks)
        yield workers
    finally:
        for worker in workers.values():
            worker.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for worker in workers.values():
            worker.wait_until_gone(deadline)


def _wait_for_each(workers: dict[str, ProgramTree], tasks: CheckedTasks) -> None:
    absent = set(workers)
    deadline = time.monotonic() + _START_SECONDS
    while absent:
        calls = tasks.worker_name.submit_many([()] * len(workers))
        while calls:
            check_signals()
            for name, worker in workers.items():
                if not worker.running or (name in absent and time.monotonic() > deadline):
                    raise DemoError(f"{name} did not start: {worker.last_line()}")
            with suppress(ResultTimeout):
                absent.discard(calls[-1].result(timeout=0.1))
                calls.pop()


class _Scenario:
    def __init__(
        self,
        selection: files.Selection,
        workspace: Workspace,
        tasks: CheckedTasks,
        workers: Mapping[str, ProgramTree],
        screen: Screen,
    ) -> None:
        self._selection = selection
        self._workspace = workspace
        self._tasks = tasks
        self._workers = workers
        self._screen = screen
        self._batches = selection.batches()
        self._journal = Journal(workspace.journal)
        self._log = RunLog(files=len(selection.files), jobs=len(self._batches))
        self._lookups: deque[tuple[int, Job[str | None]]] = deque()
        self._recovered = False

    def run(self) -> list[Check]:
        jobs = self._submit_heavy_jobs()
        progress, stalled = 0, 0
        while True:
            metrics = self._tasks.app.metrics()
            self._journal.catch_up()
            self._screen.show(self._frame(metrics))
            self._watch_for_recovery()
            if metrics[HEAVY].succeeded + metrics[HEAVY].failed < len(jobs):
                self._submit_lookup()
            elif not self._lookups:
                break
            self._kill_when_ready()
            self._collect_answers()
            stalled = stalled + 1 if progress == len(self._journal.files) else 0
            progress = len(self._journal.files)
            if stalled > _STALL_TICKS or not any(worker.running for worker in self._workers.values()):
                logs = "; ".join(f"{name}: {worker.last_line()}" for name, worker in self._workers.items())
                raise DemoError(f"the work has come to a halt. {logs}")
            pause(_TICK_SECONDS)
        if metrics[HEAVY].failed:
            errors = (job.info().error for job in jobs)
            self._log.failures = [f"{error.type}: {error.message}" for error in errors if error]
        self._journal.catch_up()
        return run_checks(self._journal, self._log)

    def _submit_heavy_jobs(self) -> list[Job[None]]:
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

    def _submit_lookup(self) -> None:
        number = random.randrange(self._log.files)
        self._log.lookups += 1
        job = self._tasks.look_up.submit(self._log.lookups, time.monotonic(), number)
        self._lookups.append((number, job))

    def _collect_answers(self) -> None:
        while self._lookups and self._lookups[0][1].status().ended:
            number, job = self._lookups.popleft()
            try:
                self._log.answers.append((number, job.result()))
            except TaskFailed as error:
                self._screen.say("Lookup", f"failed with {error}", "bad")

    def _kill_when_ready(self) -> None:
        if self._log.kill:
            return
        for attempt in self._journal.attempts(HEAVY):
            worker = self._workers[attempt.worker]
            if attempt.holding and worker.runs(attempt.pid):
                self._workspace.kill_marker.touch()
                worker.kill()
                self._log.kill = Kill(attempt, time.monotonic())
                what = f"{worker.name} with SIGKILL, in job {attempt.job}; its lease ends within {LEASE:g} s"
                self._screen.say("Killed", what, "bad")
                return

    def _watch_for_recovery(self) -> None:
        if self._recovered or not (kill := self._log.kill):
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
            files=self._log.files,
            orphaned={HEAVY: int(bool(self._log.kill) and not self._recovered)},
        )

    def _row(self, worker: ProgramTree) -> WorkerRow:
        if not worker.running:
            kill = self._log.kill
            if kill and kill.attempt.worker == worker.name and not self._recovered:
                return WorkerRow(worker.name, "dead", f"job {kill.attempt.job} waits for its lease to end")
            return WorkerRow(worker.name, "dead")
        own = [attempt for attempt in self._journal.attempts(HEAVY) if attempt.worker == worker.name]
        if not own or own[-1].finished or own[-1].file is None:
            return WorkerRow(worker.name, "ready")
        path = os.path.relpath(self._selection.files[own[-1].file].path, self._selection.folder)
        return WorkerRow(worker.name, "busy", f"job {own[-1].job}: {path}")
