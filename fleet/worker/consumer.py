"""One profile in one domain on one worker. Its exchange loop settles finished jobs and claims new ones."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from fleet.client.backend import Backend
from fleet.engine.active_job import ActiveJob
from fleet.engine.event_emitter import Audience, EventEmitter
from fleet.engine.job_runner import JobRunner
from fleet.engine.kept_results import KeptResults
from fleet.engine.session import Connections, Session
from fleet.executor.child_process import AppSpec
from fleet.model.definitions import ProfileDef
from fleet.store import work
from fleet.store.calls import Sender
from fleet.store.formats import KEEP_LEASE, Settlement
from fleet.util.alarm import Alarm
from fleet.util.host import cpu_count
from fleet.worker.error_hooks import ErrorHooks
from fleet.worker.options import DEFAULT_POLL_INTERVAL, WorkerOptions

_SHARED_SLOTS = 32
_LEAST_FOR_HALVES = 16
_TIMINGS_SECONDS = 0.25
_COLD_WAKE_TOKEN_SECONDS = 0.05
_SLOW_LINK_SECONDS = 60


class Consumer:
    def __init__(
        self,
        profile: ProfileDef,
        domain: str,
        *,
        backend: Backend,
        worker: str,
        connections: Connections,
        app_spec: AppSpec,
        audience: Audience,
        options: WorkerOptions,
        on_change: Callable[[], None],
    ) -> None:
        self.profile = profile
        self.domain = domain
        self.worker = worker
        self.poll_interval = DEFAULT_POLL_INTERVAL
        self.paused = False
        self.stopping = False
        self.claimed = 0
        self.session = Session(
            connections, backend.keys(profile.name), profile.settings.lease, partial(backend.declare, profile, "worker")
        )
        self.error_hooks = ErrorHooks(app_spec, profile.name)
        self._alarm = Alarm()
        self.audience = audience
        emitter = EventEmitter(profile.name, audience, self.error_hooks.call)
        self.runner = JobRunner(
            profile, self.session, app_spec, emitter, self._nudge, grace=options.grace, limits=options.limits
        )
        self.pool = self.runner.pool
        self._results = KeptResults(self.runner, self.session, self._nudge)
        self._on_change = on_change
        # None follows the budget, up to what suits the executor.
        self._slots: int | None = None
        own = getattr(profile.own_executor, "slots", _SHARED_SLOTS)
        self._most_slots: int = cpu_count() if profile.executor == "process" else own
        self._budget = profile.settings.budget
        self._poked = True
        self._wake_token = False
        # Exchanges under way, the seats that they have asked jobs for, and whether one must go alone.
        self._exchanging = 0
        self._promised = 0
        self._exclusive = False
        self._queued = 0
        self._startable = 0
        self._timings_at = 0.0
        self._ask_at: float | None = None
        # What each exchange that is under way may have been overtaken by: messages about jobs that Redis has ended.
        self._overtaking: dict[Sender, set[bytes | None]] = {}
        self._upkeep_pending = False
        self._slow_until = 0.0

    @property
    def slots(self) -> int:
        return min(self._budget, self._most_slots) if self._slots is None else self._slots

    @property
    def accepting(self) -> bool:
        return not self.paused and not self.stopping and self._slots != 0

    @property
    def quiet(self) -> bool:
        return not self.runner.leases.held and not self._exchanging

    @property
    def drained(self) -> bool:
        more = self._poked or self._queued or self._upkeep_pending or self.pool.expects_job
        return self.quiet and not (self.accepting and more)

    def resize(self, slots: int) -> None:
        self._slots = slots
        self.poke()

    def poke(self) -> None:
        """There may be work, or this lane may have changed."""
        self._poked = True
        self._alarm.wake()

    def on_message(self, message: bytes | None) -> None:
        """One from the profile's wake channel, or None if some may have been missed."""
        is_stop = message is not None and message.startswith(b"stop ")
        if is_stop or message in (None, b"renew"):
            self.runner.on_message(message)
            for heard in self._overtaking.values():
                heard.add(message if is_stop else None)
        if not is_stop:
            self.poke()

    def expect_maintenance(self, pending: bool) -> None:
        """Upkeep is about to put jobs back, or to report some, so the lane is not drained yet."""
        if self._upkeep_pending and not pending:
            self.poke()
        self._upkeep_pending = pending

    def take_wake_token(self, message: bytes | None) -> None:
        """This lane alone was told of new jobs. Even if it is full, it must go and pass that on."""
        self._wake_token = self._wake_token or message is not None
        self.poke()

    def interrupt(self) -> None:
        """Stops every job, to be put back uncharged."""
        self.runner.stop(self.runner.leases.held.values())

    def _free_slots(self) -> int:
        return max(0, self.slots - self.runner.busy) if self.accepting else 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for loop in (
                self._exchange_loop,
                self._exchange_loop,
                self.runner.leases.renew,
                self.runner.leases.guard,
                self._results.run,
            ):
                group.create_task(loop())

    def _in_halves(self) -> bool:
        """Behind a backlog the slots work in two halves, so that Redis serves one while the other runs."""
        return self._queued > self.slots >= _LEAST_FOR_HALVES

    def _may_exchange(self) -> bool:
        """A second exchange pays only with a batch worth its round trip. Less waits for the first to return."""
        if not self._exchanging:
            return True
        if self._exchanging > 1 or self._exclusive or not self._in_halves():
            return False
        return self.runner.busy + self._promised <= self.slots * 3 // 4

    def _nudge(self) -> None:
        """An exchange that is under way looks again when it returns."""
        if self._may_exchange():
            self._alarm.wake()

    async def _exchange_loop(self) -> None:
        sender = Sender()
        while True:
            if self._ask_at is not None and self._ask_at <= time.monotonic():
                self._poked, self._ask_at = True, None
            if self.stopping:
                self._results.release_all()
            slots = self.slots
            if self._may_exchange():
                seats = max(0, self.runner.seats(self._free_slots()) - self._promised)
                if self.runner.verdicts.pending or (self._startable and seats) or (self._poked and self._listens()):
                    await self._exchange(sender, min(seats, (slots + 1) // 2 if self._in_halves() else seats))
                    continue
            self.pool.shrink_to(slots)
            if self._ask_at is not None:
                self._alarm.wake_by(self._ask_at)
            self._on_change()
            await self._alarm.wait()

    def _listens(self) -> bool:
        """A worker that is full has nothing to ask, unless a new budget may have given it more slots."""
        return self._wake_token or (self.accepting and self.runner.busy < (self._slots or self._most_slots))

    def _timings(self, batch: list[Settlement]) -> str:
        """Under load they are reported a few times a second. Otherwise none is kept back."""
        now = time.monotonic()
        if batch and self._queued > work.MAX_EXCHANGE and self.accepting and now < self._timings_at:
            return ""
        self._timings_at = now + _TIMINGS_SECONDS
        return self.runner.verdicts.timings.take()

    def _without_ended(self, jobs: list[ActiveJob], messages: set[bytes | None]) -> list[ActiveJob]:
        """Messages travel apart from replies, so one can say that a job has ended before its claim has arrived."""
        if None in messages:
            self.runner.on_message(None)
        ended = [job for job in jobs if b"stop " + job.claim.id in messages]
        for job in ended:
            self.runner.interrupted(job)
        return [job for job in jobs if job not in ended]

    async def _exchange(self, sender: Sender, free: int) -> None:
        runner, free = self.runner, min(free, work.MAX_EXCHANGE)
        batch = self._results.sendable(runner.verdicts.next_batch())
        plan = partial(
            work.exchange,
            self.session.keys,
            sender.next(),
            worker=self.worker,
            domain=self.domain,
            tasks=runner.known_tasks,
            free=free,
            slots=0 if self.pool.trouble else self._free_slots() - self._promised,
            wake_token=self._wake_token,
            settle=batch,
            timings=self._timings(batch),
            payload_kib=0 if time.monotonic() < self._slow_until else work.PAYLOAD_KIB,
        )
        # The release that follows an early verdict must not overtake it.
        exclusive = bool(batch) and batch[-1][2].endswith(KEEP_LEASE)
        self._poked, self._wake_token, self._exclusive = False, False, self._exclusive or exclusive
        self._exchanging, self._promised = self._exchanging + 1, self._promised + free
        self._nudge()
        self._overtaking[sender] = set()
        reply, sent = await self.session.persist(plan)
        overtaking = self._overtaking.pop(sender)
        self._exchanging, self._promised = self._exchanging - 1, self._promised - free
        self._exclusive = self._exclusive and not exclusive
        self._wake_token = self._wake_token or reply.keeps_wake_token
        self.session.lease, self._budget, self._results.room = reply.lease, reply.budget, reply.result_space
        # A worker that asked for nothing has not been turned away yet, and asks as soon as it has a seat.
        self._queued, self._startable = reply.queued, reply.startable if free else reply.ready

        runner.settled(batch, reply.refused)
        if claims := reply.claim_reply.claims:
            self.claimed += len(claims)
            # Payloads may be what took so long. Fetched apart, they travel while their leases are renewed.
            if time.monotonic() > sent + reply.lease / 4:
                self._slow_until = time.monotonic() + _SLOW_LINK_SECONDS
            jobs, room = runner.hold(reply.claim_reply, sent), self._free_slots()
            if overtaking:
                jobs = self._without_ended(jobs, overtaking)
            # Slots may have been taken away while the request was under way.
            for job in jobs[room:]:
                runner.interrupted(job)
            if room and jobs:
                runner.start(jobs[:room], reply.claim_reply.now_ms)
        waits = [] if reply.ask_again_in is None else [reply.ask_again_in]
        if reply.ready:
            # Redis keeps a share of the budget only for a worker that can use it at once, and that keeps asking.
            self.runner.prepare_for(min(max(reply.startable, 1), self._free_slots()))
            # While it waits for a child, more jobs may come, and they wake nobody else.
            waits.append(_COLD_WAKE_TOKEN_SECONDS if reply.keeps_wake_token and not free else work.ASK_AGAIN_SECONDS)
        self._ask_at = time.monotonic() + min(waits) if waits else None
