"""Stops a JobRunner's jobs: on request, when Redis has ended them, or when their leases are lost."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence

from fleet.engine.active_job import ActiveJob
from fleet.engine.downloads import Downloads
from fleet.engine.events import EventEmitter
from fleet.engine.handovers import Handovers
from fleet.executor.base import JobExecutor, StopReason

# Redis may see a deadline pass a moment before this process does.
_DEADLINE_SKEW = 0.25


class Stopper:
    def __init__(
        self,
        jobs: Mapping[bytes, ActiveJob],
        executors: Sequence[JobExecutor],
        downloads: Downloads,
        handovers: Handovers,
        emitter: EventEmitter,
        *,
        finishes_without_lease: bool,
    ) -> None:
        """The runner goes on changing `jobs` and `executors`."""
        self.finishes_without_lease = finishes_without_lease
        self._jobs = jobs
        self._executors = executors
        self._downloads = downloads
        self._handovers = handovers
        self._emitter = emitter

    def interrupt(self, tokens: Iterable[bytes]) -> None:
        """Stops the work of these jobs. They go back to the queue, and it does not count as an attempt."""
        tokens = list(tokens)
        self._downloads.drop(tokens)
        for executor in self._executors:
            executor.interrupt(tokens)

    def stop(self, tokens: Iterable[bytes], reason: StopReason) -> None:
        """Gives these jobs the chance to unwind."""
        tokens = list(tokens)
        self._downloads.drop(tokens)
        for executor in self._executors:
            for token in tokens:
                executor.stop(token, reason)

    # What the leases ask and say; see LeaseHolder

    def describe_lease(self, token: bytes) -> tuple[bytes, bytes]:
        claim = self._jobs[token].claim
        return claim.id, claim.progress

    def job_ended(self, token: bytes) -> None:
        expires_at = self._jobs[token].expires_at
        expired = expires_at is not None and expires_at < time.monotonic() + _DEADLINE_SKEW
        self.stop([token], StopReason.DEADLINE if expired else StopReason.CANCELLED)

    def leases_lost(self, tokens: list[bytes], reason: str) -> None:
        jobs = self._handovers.using(set(tokens))
        if all(job.lease_lost for job in jobs):
            return
        for executor in self._executors:
            executor.withdraw_reserved()
        jobs = self._handovers.note_lost(jobs)
        to_stop = []
        for job in jobs:
            job.lease_lost = True
            if self.finishes_without_lease and job.started_at:
                self._emitter.log(logging.WARNING, "lease_lost", job.claim, f"runs on, though {reason}")
            else:
                self._emitter.log(logging.WARNING, "lease_lost", job.claim, f"is being stopped: {reason}")
                to_stop.append(job.claim.token)
        self.interrupt(to_stop)
