"""The request by which a dispatch may get a lease. If its caller does not hear the answer, it is withdrawn."""

import contextlib
import time
from concurrent.futures import Future
from functools import partial

from fleet.client.backend import Backend
from fleet.client.wait_modes import before_exit, start_in_background
from fleet.errors import CircuitOpen, FleetError, QueueFull
from fleet.inline.inline_runner import CallerJob
from fleet.model.definitions import ProfileDef
from fleet.model.records import NewJob
from fleet.store import jobs
from fleet.util.host import wait_for_future


class LeaseRequest:
    def __init__(self, backend: Backend, profile: ProfileDef, task: str, short_id: str) -> None:
        self._backend = backend
        self._profile = profile
        self._task = task
        self._short_id = short_id
        self._sent = time.monotonic()
        self._sender = backend.sender()
        self.request = self._sender.next()
        self._job: CallerJob | None = None
        self._is_answered = False

    def answered(self, reply: jobs.Submitted) -> CallerJob | None:
        """Returns the job if it was leased."""
        if reply.claim_reply and reply.claim_reply.claims:
            self._job = CallerJob(
                self._backend, self._profile, reply.claim_reply, self._sent, reply.lease, callers_own=True
            )
        self._is_answered = True
        self._sender.__exit__()
        return self._job

    def failed(self, error: BaseException) -> None:
        """Frees any slot that Redis has granted, without waiting. The job then goes to the queue."""
        if self._is_answered:
            if self._job:
                self._job.put_back()
        elif isinstance(error, QueueFull | CircuitOpen):
            self._sender.__exit__()
        else:
            withdrawn = start_in_background(self._withdraw())
            # A Redis that has just failed to answer must not hold up the exit too.
            if not isinstance(error, FleetError):
                before_exit(partial(self._wait_until_back, withdrawn))

    def _wait_until_back(self, withdrawn: Future[None]) -> None:
        if wait_for_future(withdrawn, self._backend.timeout) and self._job:
            wait_for_future(self._job.settled, self._backend.timeout)

    async def _withdraw(self) -> None:
        backend, reply = self._backend, jobs.Submitted()
        keys, empty = backend.keys(self._profile.name), [NewJob(self._short_id, b"", "")]
        plan = jobs.submit(keys, self.request, task=self._task, jobs=empty, options={"withdrawn": True})
        # If Redis cannot be told, the lease runs out.
        with contextlib.suppress(FleetError):
            reply = await backend.connections.on_loop.run(plan, backend.timeout)
        if job := self.answered(reply):
            job.put_back()
