"""Hands each job to the `fleet.Executor` that the user gave the profile."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from fleet.executor.attempts import Attempts
from fleet.executor.child.cancelling import CancellableAttempts
from fleet.executor.child.channel import Channel, send_progress
from fleet.executor.child.job_programs import SharedPrograms
from fleet.executor.child.modes.threads import no_thread_report
from fleet.executor.loading import load_for_child
from fleet.executor.messages import Instruction, Report, Setup
from fleet.model.policies import Executor
from fleet.util.log_events import event

# A global, because a call that the executor sends to another process cannot take it along.
_attempts: Attempts | None = None


def _run_job(setup: Setup, job: Instruction) -> Report:
    """Runs in the child, or in a process of the user's executor, which may not have loaded the app yet."""
    global _attempts
    if _attempts is None:
        app, profile = load_for_child(setup, None)
        _attempts = Attempts(profile, SharedPrograms(), partial(send_progress, app, profile.name, None))
    return _attempts.run(job)


class _Call:
    """One job, as the user's executor gets it. It can be pickled, for an executor that has processes of its own."""

    def __init__(self, run: Callable[[], Report]) -> None:
        self._run = run
        self._begun = threading.Lock()
        self.ended: Future[Report] = Future()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, (self._run,)

    def __call__(self) -> Report:
        if not self._begun.acquire(blocking=False):
            raise CancelledError
        self.ended.set_result(report := self._run())
        return report

    def withdraw(self) -> bool:
        """Keeps the call from ever running. Returns False if a thread has begun it already."""
        return self._begun.acquire(blocking=False)


def serve(
    channel: Channel, attempts: CancellableAttempts, executor: Executor, setup: Setup, ready: Callable[[], None]
) -> None:
    global _attempts
    _attempts = attempts

    def deliver(future: Future[Report]) -> None:
        try:
            channel.send(future.result())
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
