"""A request by which a caller may get a job's lease. If the caller does not hear the answer, it is withdrawn."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from fleet.client.backend import Backend
from fleet.client.wait_modes import before_exit, start_in_background
from fleet.errors import CircuitOpen, FleetError, QueueFull
from fleet.inline.caller_batch import CallerBatch
from fleet.inline.caller_job import CallerJob
from fleet.model.definitions import ProfileDef
from fleet.store import jobs, work
from fleet.store.calls import Request
from fleet.transport.plans import Plan
from fleet.util.host import wait_for_future

Reply = jobs.Submitted | work.Exchanged


class LeaseRequest:
    def __init__(
        self, backend: Backend, profile: ProfileDef, withdrawal: Callable[[Request], Plan[Reply]], *, callers_own: bool
    ) -> None:
        """`withdrawal` asks the same script for nothing. Sent under the number of the request, it either brings that
        request's answer, or keeps it from being carried out.
        """
        self._backend = backend
        self._profile = profile
        self._withdrawal = withdrawal
        self._callers_own = callers_own
        # The app may move to another Redis before the withdrawal is sent, as it does when the test kit is left.
        self._pool = backend.connections.on_loop
        self._sent = time.monotonic()
        self._sender = backend.sender()
        self.request = self._sender.next()
        self._job: CallerJob | None = None
        self._is_answered = False

    def answered(self, reply: Reply) -> CallerJob | None:
        """Returns the job if it was leased."""
        if reply.claim_reply and reply.claim_reply.claims:
            kind = CallerJob if len(reply.claim_reply.claims) == 1 else CallerBatch
            self._job = kind(
                self._backend, self._profile, reply.claim_reply, self._sent, reply.lease, callers_own=self._callers_own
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
        reply: Reply = jobs.Submitted()
        # If Redis cannot be told, the lease runs out.
        with contextlib.suppress(FleetError):
            reply = await self._pool.run(self._withdrawal(self.request), self._backend.timeout)
        if job := self.answered(reply):
            job.put_back()
