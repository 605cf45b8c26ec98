"""Decides what becomes of a job whose work has stopped, and logs it."""

import logging
import re
from collections import deque

from fleet.client.profile import Profile
from fleet.records import ErrorInfo
from fleet.store import formats, work
from fleet.store.formats import Claim, Settlement
from fleet.store.jobs import MAX_BYTES
from fleet.worker import logs, messages
from fleet.worker.leases import Held

_FRAME = re.compile(r'File "(?:[^"\n]*/)?([^"\n/]+)", line (\d+)')


class Verdicts:
    def __init__(self, profile: Profile) -> None:
        self.pending: deque[Settlement] = deque()
        self._profile = profile.name
        self._tasks = {name.encode(): task.settings for name, task in profile.tasks.items()}
        self.known_tasks = " ".join(profile.tasks)

    def next_batch(self) -> list[Settlement]:
        batch: list[Settlement] = []
        size = 0
        while self.pending and len(batch) < work.MAX_EXCHANGE and size < MAX_BYTES:
            batch.append(self.pending.popleft())
            size += len(batch[-1][3])
        return batch

    def log(self, level: int, name: str, claim: Claim, what: str, **fields: object) -> None:
        job, task = formats.job_id(self._profile, claim.id.decode()), claim.task.decode()
        logs.event(
            level, name, f"job {job} ({task}) {what}", profile=self._profile, task=task, job=job, **fields
        )

    def may_start(self, job: Held) -> bool:
        """Redis counts the leases that a job lost, but only the task's code says how many are too many."""
        claim = job.claim
        if claim.crashes < self._tasks[claim.task].max_crashes:
            return True
        error = ErrorInfo("WorkerCrashed", f"the job was lost with its worker {claim.crashes} times")
        self._fail(claim, error, 0, ran=False)
        return False

    def reported(self, job: Held, report: messages.Report) -> None:
        kind, _, call_us, body, left_running = report
        claim = job.claim
        if left_running:
            what = (
                "left a program running, which was stopped; wait for it, or start it when the app is imported"
            )
            self.log(logging.WARNING, "program_stopped", claim, what)
        if kind == messages.SUCCEEDED:
            self.pending.append(claim.succeeded(self._tasks[claim.task].keep_result, call_us, body))
            if logs.log.isEnabledFor(logging.DEBUG):
                self.log(logging.DEBUG, "job_succeeded", claim, f"succeeded in {call_us / 1e6:.3f}s")
        elif kind == messages.FAILED:
            self._fail(claim, ErrorInfo.from_bytes(body), call_us)
        else:
            self.known_tasks = " ".join(set(self.known_tasks.split()) - {claim.task.decode()})
            self.log(
                logging.WARNING, "task_gone", claim, "is left for another worker: the code here has changed"
            )
            self.interrupted(job)

    def interrupted(self, job: Held) -> None:
        self.pending.append(job.claim.put_back(formats.RELEASED))

    def crashed(self, jobs: list[Held], cause: str) -> None:
        if len(jobs) > 1:
            message = (
                f"a child of profile {self._profile} {cause}; its {len(jobs)} jobs run again, one to a child"
            )
            logs.event(logging.WARNING, "child_crashed", message, profile=self._profile)
            self.pending.extend(job.claim.put_back(formats.SUSPECTED) for job in jobs)
            return
        claim = jobs[0].claim
        crashes, limit = claim.crashes + 1, self._tasks[claim.task].max_crashes
        message = f"its process {cause} (crash {crashes} of {limit})"
        if crashes >= limit:
            self._fail(claim, ErrorInfo("WorkerCrashed", message), 0)
        else:
            self.log(logging.WARNING, "job_crashed", claim, f"will run again: {message}")
            self.pending.append(claim.put_back(formats.CRASHED))

    def _fail(self, claim: Claim, error: ErrorInfo, call_us: int, *, ran: bool = True) -> None:
        self.pending.append(claim.failed(error, call_us, ran=ran))
        frames = _FRAME.findall(error.traceback)
        where = " (at {}:{})".format(*frames[-1]) if frames else ""
        what = f"failed: {error.type}: {error.message[:500]}{where}"
        self.log(logging.ERROR, "job_failed", claim, what, error=error.type, traceback=error.traceback)
