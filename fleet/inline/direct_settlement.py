"""Lets the caller of a short job record its success, which saves two hops to the background loop.

The engine settles every other job: one that does not succeed, has a large result, reports progress, or lasts until its
lease needs renewal.
"""

from collections.abc import Callable
from functools import partial

from fleet.client.backend import Backend
from fleet.client.wait_modes import WaitMode, start_in_background
from fleet.engine.active_job import ActiveJob
from fleet.engine.events import EventEmitter
from fleet.engine.session import Session
from fleet.engine.settlements import Settlements
from fleet.errors import FleetError
from fleet.executor.messages import BODY, KIND, SUCCEEDED, Report
from fleet.model.definitions import ProfileDef
from fleet.model.histogram import Timings
from fleet.store import blobs, successes
from fleet.store.calls import Sender
from fleet.store.formats import ClaimReply
from fleet.transport.plans import Plan


class DirectSettlement:
    def __init__(
        self,
        backend: Backend,
        profile: ProfileDef,
        session: Session,
        emitter: EventEmitter,
        reply: ClaimReply,
        on_answer: Callable[[], None],
    ) -> None:
        self._backend = backend
        self._profile = profile
        self._session = session
        self._emitter = emitter
        self._reply = reply
        self._on_answer = on_answer
        # Its one entry is the report if the caller settles the job, and None if the engine does. `setdefault` decides
        # that in one step, which no other thread and no interrupt can split.
        self._choice: dict[None, Report | None] = {}
        # Every send has the same request number, so that a lost reply does not look like a lost lease.
        self._plan: Callable[[], Plan[bool]]
        # Set from `take` until Redis has answered.
        self._sender: Sender | None = None

    @property
    def report(self) -> Report | None:
        """Set once it is certain that the caller settles the job. It must then `send`, or `send_in_background`."""
        return self._choice.get(None)

    def leave_to_engine(self) -> bool:
        """False if it is too late for that."""
        return self._choice.setdefault(None, None) is None

    def take(self, report: Report) -> bool:
        """Returns whether the caller settles the job, which has ended with this report."""
        # The caller must not wait for an upload that outlasts its timeout.
        if report[KIND] != SUCCEEDED or len(report[BODY]) > blobs.MAX_INLINE or self._choice:
            return False
        [claim], timings = self._reply.claims, Timings()
        if claim.attempt == 1:
            timings.waits_ms.append(claim.waited_ms(self._reply.now_ms))
        tasks = {claim.task: self._profile.tasks_and_aliases[claim.task.decode()]}
        settlement, _ = Settlements(tasks, self._emitter, timings, has_caller=False).finished(ActiveJob(claim), report)
        self._sender = self._backend.sender()
        self._plan = partial(
            successes.record,
            self._session.keys,
            self._sender.next(),
            settlement,
            worker=self._backend.connections.name,
            timings=timings.take(),
            likely_plain=claim.slot == b"plain" and not self._profile.settings.breaker,
        )
        if self._choice.setdefault(None, report) is not report:
            return False
        # The arguments may be large, and nothing reads them any more.
        claim.payload = b""
        return True

    async def send(self, waits: WaitMode) -> bool:
        """False if Redis refused it. If Redis does not take it in time, the background loop goes on trying."""
        try:
            accepted = await waits.plan(self._backend, self._backend.declaring(self._profile.name, self._plan))
        except FleetError:
            self.send_in_background()
            return True
        self._answered(accepted=accepted)
        return accepted

    def send_in_background(self) -> None:
        """The caller may have been interrupted at any point of `send`."""
        start_in_background(self._persist())

    async def _persist(self) -> None:
        accepted = True
        try:
            if self._sender:
                accepted, _ = await self._session.persist(self._plan)
        except FleetError as error:
            self._session.drop_request(error, "a job whose outcome was not recorded runs again after its lease")
        self._answered(accepted=accepted)

    def _answered(self, *, accepted: bool) -> None:
        sender, self._sender = self._sender, None
        if sender:
            sender.__exit__()
        if not accepted:
            self._emitter.outcome_refused(self._reply.claims[0])
        self._on_answer()
