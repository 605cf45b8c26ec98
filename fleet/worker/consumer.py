"""One profile in one domain on one worker: decides when to claim jobs, and how many. Its JobRunner does the rest."""

import math
import time
from collections.abc import Callable
from functools import partial

from fleet.client.backend import Backend
from fleet.engine.events import EventEmitter, ListenerQueues
from fleet.engine.exchange import Claimant, Demand
from fleet.engine.job_runner import JobRunner
from fleet.engine.session import Session, SharedConnections
from fleet.executor.base import StopReason
from fleet.executor.child_process import AppSpec
from fleet.executor.factory import new_pool
from fleet.executor.gpus import GpuUser
from fleet.executor.pool_lifecycle import PoolConfig
from fleet.model.definitions import ProfileDef
from fleet.store import work
from fleet.worker.error_hooks import ErrorHooks
from fleet.worker.options import DEFAULT_POLL_INTERVAL, WorkerOptions
from fleet.worker.relay import Relay
from fleet.worker.sizing import Sizing

_LEAST_FOR_HALVES = 16
# Fewer reserved jobs than this are not worth a second exchange.
_LEAST_FOR_SECOND = 4
# How often a worker that holds the wake token asks again while it waits for a child.
_LOADING_ASK_SECONDS = 0.05


class Consumer(Claimant):
    relays = True

    def __init__(
        self,
        profile: ProfileDef,
        domain: str,
        *,
        backend: Backend,
        worker: str,
        connections: SharedConnections,
        app_spec: AppSpec,
        listeners: ListenerQueues,
        options: WorkerOptions,
        relay: Relay,
        on_change: Callable[[], None],
        slots: int | None = None,
        gpus: GpuUser | None = None,
    ) -> None:
        self.sizing = Sizing(profile, gpus, slots)
        self.gpus = gpus
        self.profile = profile
        self.domain = domain
        self.worker = worker
        self.poll_interval = DEFAULT_POLL_INTERVAL
        self.paused = False
        self.stopping = False
        self.claimed = 0
        # A burst worker would find the queue empty, and exit, while a batch waited to fill.
        self.waits_for_batches = not options.burst
        # The names of the tasks whose jobs it claims, with spaces between them.
        self.known_tasks = " ".join(profile.runnable_task_names)
        self.listeners = listeners
        self.relay = relay
        self.error_hooks = ErrorHooks(app_spec, profile.name)
        declare = partial(backend.declare, profile, "worker")
        self.session = Session(connections, backend.keys(profile.name), profile.settings.lease, declare)
        emitter = EventEmitter(profile.name, listeners, self.error_hooks.call)
        config = PoolConfig(
            app_spec,
            profile,
            options.grace,
            options.limits,
            reserves=True,
            gpus=gpus,
            on_children_changed=self.update_children,
        )
        make_pool = partial(new_pool, config)
        self.runner = JobRunner(profile, self.session, emitter, make_pool, worker=worker, claimant=self)
        self.pool = self.runner.executor
        self._on_change = on_change
        # Called when its slots, or what its children are doing, may have changed.
        self.on_news: Callable[[], None] = lambda: None
        # What Redis last said.
        self._first_reply_ms = 0
        self._queued = 0
        self._startable = 0
        # The reasons to ask Redis again.
        self._woken = True
        self._has_wake_token = False
        self._ask_at: float | None = None
        # How many jobs the exchanges that are under way have asked for.
        self._asked_for = self._asked_to_reserve = 0
        # How many it wanted to have reserved when it last asked, and whether it had any after the last reply.
        self._reservable = 0
        self._is_reserving = False
        self._maintenance_pending = False

    @property
    def slots(self) -> int:
        return self.sizing.slots

    @property
    def accepting(self) -> bool:
        return not self.paused and not self.stopping and self.sizing.chosen != 0

    @property
    def drained(self) -> bool:
        more = self._woken or self._queued or self._maintenance_pending or self.pool.expects_job
        return self.runner.quiet and not (self.accepting and more)

    def resize(self, slots: int) -> None:
        """Raises ConfigError, and changes nothing, if so many would not fit on the GPUs."""
        self.sizing.resize(slots)
        self.update_children()

    def update_children(self) -> None:
        """Has the warm children loaded. It asks Redis again, as a child may have gone and left room."""
        self.sizing.update()
        self.pool.allow(self.sizing.children, self.sizing.warm)
        self.wake()
        self.on_news()

    def wake(self) -> None:
        """There may be new jobs, or this consumer's settings may have changed."""
        self._woken = True
        if not self.may_start_reserved:
            self.pool.withdraw_reserved()
        self.runner.wake()

    def on_message(self, message: bytes | None) -> None:
        """Takes a message from the profile's wake channel, or None if some may have been missed."""
        if not self.runner.on_message(message):
            self.wake()

    def take_wake_token(self, message: bytes | None) -> None:
        """Only this consumer was told of new jobs. So even if it is full, it must go to Redis to pass that on.

        The same channel tells it of an outbox that nobody else is going to deliver.
        """
        if message and message.startswith(b"outbox "):
            self.relay.wake(self.profile.name, message.decode().split()[1:])
            return
        self._has_wake_token = self._has_wake_token or message is not None
        self.wake()

    def expect_maintenance(self, pending: bool) -> None:
        """While maintenance is about to put jobs back or to report some, the consumer is not drained."""
        if self._maintenance_pending and not pending:
            self.wake()
        self._maintenance_pending = pending

    def stop_claiming(self) -> None:
        """From now on, its jobs see `stopping`."""
        self.stopping = True
        self.pool.announce_stop()
        self.wake()

    def stop_jobs(self) -> float:
        """Asks every job to stop, as `interrupt` does by force. Returns how long the slowest may take to unwind."""
        runner = self.runner
        graces = [runner.tasks[job.claim.task].settings.stop_grace for job in runner.jobs.values() if job.has_work]
        runner.stopper.stop(runner.jobs, StopReason.SHUTDOWN)
        return max(graces, default=0)

    def interrupt(self) -> None:
        """Stops every job. They go back to the queue, and it does not count as an attempt."""
        self.runner.stopper.interrupt(self.runner.jobs)

    # What the exchange asks; see Claimant

    @property
    def lets_results_wait(self) -> bool:
        """A result that stayed in a worker that is stopping would be lost."""
        return not self.stopping

    @property
    def may_start_reserved(self) -> bool:
        return self.accepting and self.runner.busy <= self.slots

    def free_slots(self) -> int:
        return max(0, self.slots - self.runner.busy) if self.accepting else 0

    def demand(self, *, settling: bool) -> Demand | None:
        if self._ask_at is not None and self._ask_at <= time.monotonic():
            self._woken, self._ask_at = True, None
        idle = frozenset(self.runner.idle_holders if self._is_reserving and self._asked_to_reserve else ())
        # Otherwise jobs that make results faster than Redis takes them would fill this process's memory.
        excess = self.runner.excess_results
        free_slots = max(0, self.free_slots() - len(idle) - excess)
        free = max(0, self.runner.capacity(free_slots) - self._asked_for)
        if not (settling or (self._startable and free) or (self._woken and self._has_reason_to_ask())):
            return None
        self._reservable = self.runner.reservable() if self._queued and self.may_start_reserved else 0
        lacking = self._reservable - self.pool.reserved - self._asked_to_reserve
        reserve = max(0, min(lacking - excess, work.MAX_EXCHANGE))
        short_tasks = self.runner.forecast.short_tasks() if reserve else b""
        if not self._is_reserving and self._queued > self.slots >= _LEAST_FOR_HALVES:
            # Behind a backlog the slots work in two halves, so that Redis serves one while the other runs.
            free = min(free, (self.slots + 1) // 2)
        free = min(free, work.MAX_EXCHANGE)
        slots = 0 if self.pool.trouble else free_slots - self._asked_for
        more_follow = self._queued > work.MAX_EXCHANGE and self.accepting
        has_token, version = self._has_wake_token, self.version_for(self.pool.code_version)
        tasks, reservation = self.known_tasks, (reserve, self._reservable, short_tasks, idle)
        demand = Demand(self.domain, tasks, free, slots, has_token, True, more_follow, version, *reservation)
        self._woken = self._has_wake_token = False
        self._asked_for += free
        self._asked_to_reserve += reserve
        return demand

    def version_for(self, code: str) -> str:
        """lua/queue/lib/unknown.lua gives the form."""
        return f"{code}@{self._first_reply_ms}" if code and self._first_reply_ms else ""

    def _has_reason_to_ask(self) -> bool:
        """A worker that is full has nothing to ask, unless a new budget may have given it more slots."""
        return self._has_wake_token or (self.accepting and self.runner.busy < self.sizing.most_slots)

    def wants_second_exchange(self) -> bool:
        """Only behind a backlog, and for a good share of the jobs. Fewer wait for the first exchange to return."""
        if self._is_reserving:
            lacking = self._reservable - self.pool.reserved - self._asked_to_reserve
            return self._queued > self._reservable and lacking >= max(self._reservable / 3, _LEAST_FOR_SECOND)
        slots = self.slots
        least = slots / 4 if slots >= _LEAST_FOR_HALVES else slots / 2
        return self._queued > slots and slots - self.runner.busy - self._asked_for >= least

    def answered(self, demand: Demand, reply: work.Exchanged) -> None:
        self.relay.wake(self.profile.name, reply.outbox)
        self._asked_for -= demand.free
        self._asked_to_reserve -= demand.reserve
        self._first_reply_ms = self._first_reply_ms or reply.claim_reply.now_ms
        self.claimed += len(reply.claim_reply.claims)
        self._has_wake_token = self._has_wake_token or reply.keeps_wake_token
        self._queued = reply.queued
        if self.sizing.follow(reply.budget):
            self.pool.allow(self.sizing.children, self.sizing.warm)
        # A worker that asked for nothing has not been turned away yet, so it asks as soon as it could start a job.
        self._startable = reply.startable if demand.free else reply.ready

    def prepare(self, demand: Demand, reply: work.Exchanged) -> None:
        self._is_reserving = self.pool.reserved > 0
        waits = [] if reply.ask_again_in is None else [reply.ask_again_in]
        self.pool.note_queue(math.ceil(reply.ready / self.runner.largest_batch))
        if reply.ready:
            # Redis keeps a share of the budget only for a worker that can use it at once, and that keeps asking.
            wanted = reply.startable or int(self._wants_spare_child(reply.budget))
            self.runner.prepare_for(min(wanted, self.free_slots()))
            # While it holds the wake token and waits for a child, new jobs wake no other worker.
            loading = reply.keeps_wake_token and not demand.free
            waits.append(_LOADING_ASK_SECONDS if loading else work.ASK_AGAIN_SECONDS)
        self._ask_at = time.monotonic() + min(waits) if waits else None

    def _wants_spare_child(self, budget: int) -> bool:
        """No job may start now. A worker that holds half the budget has its share, so another load would not help."""
        if not self.pool.loads_are_costly:
            return True
        return 2 * sum(job.claim.weight for job in self.runner.jobs.values() if job.has_work) < budget

    def idle(self) -> float | None:
        self.pool.shrink_to(self.slots)
        self._on_change()
        return self._ask_at
