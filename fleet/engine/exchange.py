"""The loop that sends one profile's settlements to Redis, and claims new jobs in the same round trip."""

import asyncio
import time
from collections import deque
from collections.abc import Set
from functools import partial
from typing import NamedTuple, Protocol

from fleet.engine.corrections import Corrections
from fleet.engine.session import Session
from fleet.engine.slot_weights import SlotWeights
from fleet.engine.time_needed import TimeNeeded
from fleet.engine.waiting_results import WaitingResults
from fleet.errors import FleetError
from fleet.model.flows import is_step
from fleet.model.histogram import Timings
from fleet.store import blobs, work
from fleet.store.calls import Sender
from fleet.store.formats import KEEP_LEASE, Claim, ClaimReply, Settlement
from fleet.util.alarm import Alarm

# A worker hears that memory is short only in a reply, so it must not send much at once.
_BATCH_BYTES = 2 * 1024 * 1024
# The script copies the report of a step several more times, to tell its flow.
_STEP_COPIES, _LONG_REPORT = 8, 1024
_TIMINGS_SECONDS = 0.25
# After a slow reply, claims come without their payloads for this long.
_SLOW_CONNECTION_SECONDS = 60


class Demand(NamedTuple):
    """What one exchange asks for."""

    domain: str = ""
    # The names of the tasks that it can run, with spaces between them.
    tasks: str = ""
    # How many jobs could start now, and how many once the children for them have started.
    free: int = 0
    slots: int = 0
    has_wake_token: bool = False
    # Whether Redis should keep a share of the budget for it, if it is turned away.
    waits: bool = False
    # Whether more exchanges are certain to follow at once.
    more_follow: bool = False
    code_version: str = ""
    # How many more jobs it would reserve, how many in all, and of which tasks.
    reserve: int = 0
    reservable: int = 0
    short_tasks: bytes = b""
    # The tokens of leases not to settle yet, because reserved jobs that are on their way can start in their slots.
    not_to_settle: Set[bytes] = frozenset()


class Claimant:
    """Decides when to claim jobs, and how many. This base class claims none, so its exchanges only settle."""

    # Whether it delivers the outbox that a reply tells of. If not, Redis tells a worker.
    relays = False
    # Whether a batch that is not full may wait for more jobs.
    waits_for_batches = True

    @property
    def lets_results_wait(self) -> bool:
        """Whether large results may stay in this process while Redis is short of memory."""
        return False

    @property
    def may_start_reserved(self) -> bool:
        return False

    def demand(self, *, settling: bool) -> Demand | None:
        """Returns None if no exchange is needed. With `settling`, settlements are waiting, so one is."""
        return Demand() if settling else None

    def version_for(self, code: str) -> str:
        """How Redis knows this process while its children run that code, or "" if it goes by its name."""
        return ""

    def wants_second_exchange(self) -> bool:
        return False

    def answered(self, demand: Demand, reply: work.Exchanged) -> None:
        """Called for each demand, before the reply's jobs are started."""

    def free_slots(self) -> int:
        """How many of a reply's jobs may start. The rest go back to the queue."""
        return 0

    def prepare(self, demand: Demand, reply: work.Exchanged) -> None:
        """Called after the reply's jobs have started."""

    def idle(self) -> float | None:
        """Called when the loop has nothing to send. Returns the monotonic time at which to ask for a demand again."""
        return None


class ExchangeOwner(Protocol):
    """Gets what each reply says: first of the settlements that were sent, and then of the jobs that were claimed."""

    batches: str
    tasks_with_cost: list[bytes]
    corrections: Corrections
    slot_weights: SlotWeights

    def settled(self, batch: list[Settlement], refused: list[bytes]) -> None: ...
    def claimed(self, reply: ClaimReply, sent: float, free_slots: int, ended: set[bytes | None]) -> None: ...
    def result_may_wait(self, settlement: Settlement) -> bool: ...

    def hand_over(self, batch: list[Settlement]) -> list[tuple[Claim, Claim]]:
        """Called just before the batch is sent. Returns the handovers that must go with it."""

    def handed_over(self, tokens: list[bytes], refused: list[bytes], sent: float) -> None:
        """Redis has answered the handovers to these jobs. Those in `refused` did not get their slots."""


def keeps_lease(settlement: Settlement) -> bool:
    """Whether it records an outcome but leaves the slot taken. In a batch, only the last settlement can do that."""
    return settlement[2].endswith(KEEP_LEASE)


class Exchange:
    def __init__(
        self, session: Session, worker: str, claimant: Claimant, owner: ExchangeOwner, time_needed: TimeNeeded
    ) -> None:
        # Whoever appends to this must then call `wake_if_free`.
        self.pending: deque[Settlement] = deque()
        # About how many of those are too large to fit in the next request.
        self.excess_results = 0
        self.timings = Timings()
        # For each request that is under way, the ids that `note_ended` has been given since it was sent.
        self._under_way: dict[Sender, set[bytes | None]] = {}
        self._session = session
        self._worker = worker
        self._claimant = claimant
        self._owner = owner
        self._time_needed = time_needed
        self._results = WaitingResults(session, owner.result_may_wait, self._resend)
        self._alarm = Alarm()
        # The tokens of leases that a request under way will change and not free. What frees them must not overtake it.
        # Both requests may change one lease, as by recording its outcome and by handing it a slot.
        self._changes: dict[Sender, set[bytes]] = {}
        self._changing: set[bytes] = set()
        self._timings_at = 0.0
        self._slow_until = 0.0

    @property
    def in_progress(self) -> bool:
        return bool(self._under_way)

    def wake(self) -> None:
        self._alarm.wake()

    def wake_if_free(self) -> None:
        """If no request may be sent now, the loop looks again anyway when the one that is under way returns."""
        if self._may_send():
            self._alarm.wake()

    def note_ended(self, short_id: bytes | None) -> None:
        """Redis has ended this job; None stands for any job. That message can overtake the reply with its claim."""
        for ended in self._under_way.values():
            ended.add(short_id)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            # Each of the two loops has one request under way at most.
            for loop in (self._loop, self._loop, self._results.run):
                group.create_task(loop())

    def _may_send(self) -> bool:
        if not self._under_way:
            return True
        return len(self._under_way) == 1 and self._claimant.wants_second_exchange()

    def _has_settlements(self) -> bool:
        return (
            any(settlement[1] not in self._changing for settlement in self.pending)
            or bool(self._owner.corrections)
            or self._owner.slot_weights.has_shrunk(self._changing)
        )

    def _resend(self, settlement: Settlement) -> None:
        self.pending.append(settlement)
        self.wake_if_free()

    async def _loop(self) -> None:
        sender, claimant = Sender(), self._claimant
        while True:
            if not claimant.lets_results_wait:
                self._results.release_all()
            may_send = self._may_send()
            if may_send and (demand := claimant.demand(settling=self._has_settlements())):
                await self._exchange(sender, demand)
                continue
            if (ask_at := claimant.idle()) is not None and may_send:
                self._alarm.wake_by(ask_at)
            await self._alarm.wait()

    def _next_batch(self, not_yet: Set[bytes]) -> list[Settlement]:
        """A batch ends after a settlement that keeps its lease, so that it never has two for one job."""
        batch: list[Settlement] = []
        later: list[Settlement] = []
        size, pending, results = 0, self.pending, self._results
        for _ in range(min(len(pending), work.MAX_EXCHANGE + len(not_yet))):
            short_id, token, action, report = settlement = pending.popleft()
            if token in not_yet:
                later.append(settlement)
                continue
            batch.append(settlement)
            size += len(report)
            if len(report) > _LONG_REPORT and is_step(short_id.decode()):
                size += _STEP_COPIES * min(len(report), 2 * blobs.MAX_INLINE)
            if size >= _BATCH_BYTES or action.endswith(KEEP_LEASE) or len(batch) == work.MAX_EXCHANGE:
                break
        self.excess_results = max(0, len(pending) - len(batch)) if size >= _BATCH_BYTES else 0
        pending.extendleft(reversed(later))
        return batch if results.space is None and not results.released else results.sendable(batch)

    def _take_timings(self, *, may_wait: bool) -> str:
        """Under load, timings are sent a few times a second. Otherwise none is kept back."""
        now = time.monotonic()
        if may_wait and now < self._timings_at:
            return ""
        self._timings_at = now + _TIMINGS_SECONDS
        return self.timings.take()

    async def _exchange(self, sender: Sender, demand: Demand) -> None:
        batch = self._next_batch(self._changing | demand.not_to_settle)
        handovers, weights = self._owner.hand_over(batch), self._owner.slot_weights
        padded_weight = weights.wanted(demand.slots + len(demand.not_to_settle)) if demand.reservable else 1
        weights.hand_over(handovers, padded_weight)
        plan = partial(
            work.exchange,
            self._session.keys,
            sender.next(),
            worker=self._worker,
            domain=demand.domain,
            tasks=demand.tasks,
            tasks_with_cost=self._owner.tasks_with_cost,
            code_version=demand.code_version,
            free=demand.free,
            slots=demand.slots,
            reserve=demand.reserve,
            reservable=demand.reservable,
            short_tasks=demand.short_tasks,
            lightest_slot=weights.lightest() if demand.reservable else 0,
            padded_weight=padded_weight,
            shrunk_slots=weights.take_shrunk(self._changing),
            batches=self._owner.batches,
            corrections=self._owner.corrections.take() if self._owner.corrections else "",
            time_needed=self._time_needed.for_claim(time.monotonic()) if demand.free or demand.reserve else b"",
            handovers=handovers,
            wake_token=demand.has_wake_token,
            waits=demand.waits,
            relays=self._claimant.relays,
            settle=batch,
            timings=self._take_timings(may_wait=bool(batch) and demand.more_follow),
            payload_kib=0 if time.monotonic() < self._slow_until else work.PAYLOAD_KIB,
        )
        changing = {new.token for _, new in handovers} | {each[1] for each in batch[-1:] if keeps_lease(each)}
        self._changes[sender] = changing
        self._changing |= changing
        ended = self._under_way[sender] = set()
        self.wake_if_free()
        first_sent = time.monotonic()
        try:
            reply, sent = await self._session.persist(plan)
        except FleetError as error:
            self._session.drop_request(error, "jobs whose outcome was not recorded run again after their lease")
            reply = None
        del self._under_way[sender], self._changes[sender]
        self._changing = set().union(*self._changes.values())
        if reply is None:
            self._owner.settled(batch, [])
            return

        self._session.lease, self._results.space = reply.lease, reply.result_space
        self._time_needed.jobs_wait = reply.ready > 0
        self._claimant.answered(demand, reply)
        self._owner.settled(batch, reply.refused)
        if handovers:
            # A resend does not hand over again, so these leases count from the first send.
            self._owner.handed_over([new.token for _, new in handovers], reply.refused, first_sent)
        if reply.claim_reply.claims:
            if padded_weight > 1:
                weights.granted(reply.claim_reply.claims)
            # The payloads may be what took so long. If they are fetched apart, their leases are renewed meanwhile.
            if time.monotonic() > sent + reply.lease / 4:
                self._slow_until = time.monotonic() + _SLOW_CONNECTION_SECONDS
            self._owner.claimed(reply.claim_reply, sent, self._claimant.free_slots(), ended)
        self._claimant.prepare(demand, reply)
