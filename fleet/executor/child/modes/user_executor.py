"""Hands each job to the `fleet.Executor` that the user gave the profile."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from fleet.executor import messages
from fleet.executor.attempts import Attempts
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel, send_progress
from fleet.executor.child.job_programs import SharedPrograms
from fleet.executor.child.modes.threads import no_thread_report
from fleet.executor.loading import load_for_child
from fleet.executor.messages import TOKEN, Instruction, Report, Setup
from fleet.model.current import READ_TIME_LEFT
from fleet.model.policies import Executor
from fleet.util.log_events import event

# A global, because a call that the executor sends to another process cannot take it along.
_attempts: Attempts | None = None
_child_pid = 0
# In another process, the tokens of the running jobs that have read their `time_left`.
_read_time_left: set[bytes] = set()


def _run_job(setup: Setup, job: Instruction) -> list[Report]:
    """Runs in the child, or in a process of the user's executor, which may not have loaded the app yet."""
    global _attempts
    if _attempts is None:
        app, profile = load_for_child(setup, None)
        _attempts = Attempts(profile, SharedPrograms(), partial(send_progress, app, profile.name, None))
    if os.getpid() != _child_pid:
        # Such a process has no channel, so the notice goes with the report.
        _attempts.note_time_read = _note_time_read
    report = _attempts.run(job)
    if job[TOKEN] not in _read_time_left:
        return [report]
    _read_time_left.remove(job[TOKEN])
    return [messages.report(messages.PROGRESS, job[TOKEN], READ_TIME_LEFT), report]


def _note_time_read(short_id: bytes, token: bytes) -> None:
    _read_time_left.add(token)


class _Call:
    """One job, as the user's executor gets it. It can be pickled, for an executor that has processes of its own."""

    def __init__(self, run: Callable[[], list[Report]]) -> None:
        self._run = run
        self._begun = threading.Lock()
        self.ended: Future[list[Report]] = Future()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, (self._run,)

    def __call__(self) -> list[Report]:
        if not self._begun.acquire(blocking=False):
            raise CancelledError
        self.ended.set_result(reports := self._run())
        return reports

    def withdraw(self) -> bool:
        """Keeps the call from ever running. Returns False if a thread has begun it already."""
        return self._begun.acquire(blocking=False)


def serve(
    channel: Channel, attempts: CancellableAttempts, executor: Executor, setup: Setup, ready: Callable[[], None]
) -> None:
    global _attempts, _child_pid
    _attempts, _child_pid = attempts, os.getpid()

    def deliver(future: Future[list[Report]]) -> None:
        try:
            channel.send(*future.result())
        except BaseException as error:
            # A call never raises, so the executor has broken. That counts as a crash of this child.
            event(logging.ERROR, "executor_broken", f"the executor failed: {error!r}")
            os._exit(1)

    def start(job: Instruction) -> None:
        call = _Call(partial(_run_job, setup, job))
        try:
            executor.submit(call).add_done_callback(deliver)
        except RuntimeError as error:
            if "can't start new thread" not in str(error):
                raise
            # A thread pool has queued the call by now, so one of its other threads could still run it.
            if call.withdraw():
                channel.send(no_thread_report(job, threading.active_count() - threads_before))
            else:
                call.ended.add_done_callback(deliver)

    threads_before = threading.active_count()
    ready()
    while attempts.obey_next(start):
        pass
