"""Runs a worker: a consumer and its background loops for each profile, and the steps of a graceful stop."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from fleet.client.backend import Backend
from fleet.engine.events import ListenerQueues
from fleet.engine.session import SharedConnections
from fleet.errors import AccessDenied, ConfigError, FleetError, Unavailable, UnsafeServer
from fleet.executor.child_process import EXIT_SECONDS, AppSpec
from fleet.executor.gpu_locks import GpuLocks
from fleet.executor.gpus import Gpus, GpuUser
from fleet.inline import nested_leases
from fleet.model.definitions import ProfileDef
from fleet.transport.server import Server
from fleet.util import gpu_devices
from fleet.util.checks import show_duration
from fleet.util.ids import process_name
from fleet.util.log_events import event
from fleet.util.text import many
from fleet.worker.consumer import Consumer
from fleet.worker.heartbeat import Heartbeat
from fleet.worker.options import WorkerOptions
from fleet.worker.profile_listing import keep_listed
from fleet.worker.relay import Relay
from fleet.worker.reloading import Reloader
from fleet.worker.scheduler import Scheduler

# These waits come after the grace. Together they stay under the 30 s after which Kubernetes sends SIGKILL.
_PUT_BACK_SECONDS = 3.0
_CALLBACK_SECONDS = 5.0
_BURST_FAILED_STARTS = 3
_CATCH_UP_SECONDS = 1.0


class Supervisor:
    """Make it, and call it, on the loop that runs it."""

    def __init__(self, backend: Backend, app_spec: AppSpec, options: WorkerOptions) -> None:
        self.name = process_name()
        self.consumers: dict[Consumer, Heartbeat] = {}
        if any(profile.settings.gpus for profile in backend.registry.profiles.values()):
            # Only the children that are given devices may see any.
            app_spec = app_spec._replace(gpus="")
        self._reloader = Reloader(app_spec, self.consumers)
        self._app_spec = app_spec._replace(free_leases=nested_leases.free, versions=self._reloader.versions)
        self._options = options
        self._locks_gpus = True
        self._backend = backend
        self._listeners = ListenerQueues(backend.registry.listeners)
        self._connections = SharedConnections(Server(backend.address))
        self._changed = asyncio.Event()
        self._relay = Relay(backend, self._connections.pool, self._changed.set)
        self._told_to_stop = asyncio.Event()
        self._loops = [asyncio.create_task(self._reloader.run())]
        self._failure: BaseException | None = None
        self._failed_consumers: set[Consumer] = set()
        self._schedulers: list[Scheduler] = []
        # When running jobs are stopped: never while draining, and at once after a second request.
        self._stop_by = float("inf")
        # When those that have not unwound by then are killed.
        self._kill_at = float("inf")

    @property
    def stopping(self) -> bool:
        return self._told_to_stop.is_set()

    @property
    def ready(self) -> bool:
        """Whether Redis lists it for all its profiles, and their warm children have loaded."""
        is_ready = (
            heartbeat.has_beaten and each.session.down_since is None and each.pool.ready >= each.sizing.warm
            for each, heartbeat in self.consumers.items()
        )
        return bool(self.consumers) and not self.stopping and all(is_ready)

    @cached_property
    def _gpus(self) -> Gpus:
        devices = self._options.gpus or gpu_devices.visible()
        gpus = Gpus(devices, GpuLocks(devices) if self._locks_gpus and devices.names else None)
        gpus.look_at_host()
        self._loops.append(asyncio.create_task(gpus.watch_host()))
        return gpus

    def add(self, profile: ProfileDef, domain: str, slots: int | None, poll_interval: float) -> Consumer:
        """Raises ConfigError if its children would not fit on the GPUs."""
        name, size = f"profile {profile.name}{domain and ' in domain '}{domain}", profile.settings.gpus
        if size:
            self._gpus.check_size(profile.name, size)
        consumer = Consumer(
            profile,
            domain,
            backend=self._backend,
            worker=self.name,
            connections=self._connections,
            app_spec=self._app_spec,
            listeners=self._listeners,
            options=self._options,
            relay=self._relay,
            on_change=self._changed.set,
            slots=slots,
            gpus=GpuUser(self._gpus, name, size) if size else None,
        )
        consumer.poll_interval = poll_interval
        self.consumers[consumer] = Heartbeat(consumer, self._follow_operator)
        consumer.on_news = self.consumers[consumer].beat_now
        self._reloader.follow(consumer)
        self._loops.append(asyncio.create_task(self._serve(consumer)))
        return consumer

    def announce(self, consumers: list[Consumer]) -> None:
        for consumer in self.consumers:
            consumer.sizing.update()
        serving = ", ".join(map(_describe, consumers))
        message = f"worker {self.name} serves {serving} from {self._connections.address}"
        event(logging.INFO, "worker_started", message, worker=self.name)
        for task in (task for consumer in consumers for task in consumer.profile.tasks.values() if task.missing_tool):
            message = f"{task.missing_tool} is not on PATH, so this worker takes no jobs of task {task.name}"
            event(logging.WARNING, "tool_missing", message, profile=task.profile, task=task.name)

    def apply_instructions(self, consumer: Consumer, instructions: dict[str, Any]) -> None:
        """Carries out what an operator has asked of one consumer, through `fleet workers` or a `Worker`."""
        if "slots" in instructions:
            consumer.resize(instructions["slots"])
        consumer.paused = instructions.get("paused", consumer.paused)
        told = ", ".join(f"{name}={value}" for name, value in instructions.items())
        event(logging.INFO, "worker_ordered", f"profile {consumer.profile.name} on this worker: {told}", **instructions)
        if instructions.get("drain"):
            self.stop(float("inf"))
        consumer.wake()
        self.consumers[consumer].beat_now()

    def _follow_operator(self, consumer: Consumer, instructions: dict[str, Any]) -> None:
        """The operator is on another host, so only the log can say that the slots would not fit."""
        try:
            self.apply_instructions(consumer, instructions)
        except ConfigError as error:
            name = consumer.profile.name
            event(logging.ERROR, "resize_refused", f"profile {name} keeps its slots, as {error}", profile=name)
            if others := {what: value for what, value in instructions.items() if what != "slots"}:
                self.apply_instructions(consumer, others)

    def stop(self, grace: float) -> None:
        """Claims no more. Jobs that still run after `grace` are stopped and put back."""
        self._told_to_stop.set()
        self._stop_by = min(self._stop_by, time.monotonic() + grace)
        for consumer, heartbeat in self.consumers.items():
            consumer.stop_claiming()
            heartbeat.beat_now()
        self._changed.set()

    def on_signal(self) -> None:
        self._kill_at = 0
        self.stop(self._options.grace if self._stop_by == float("inf") else 0)

    async def run(self) -> None:
        try:
            await (self._until_drained() if self._options.burst else self._told_to_stop.wait())
            await self._finish_jobs()
        finally:
            await self._close()
        if self._failure:
            raise self._failure
        event(logging.INFO, "worker_stopped", f"worker {self.name} has stopped", worker=self.name)

    async def until(self, done: Callable[[], bool], by: Callable[[], float] = lambda: float("inf")) -> None:
        """Waits until `done`, or until the time that `by` gives, which may change meanwhile."""
        while not done() and (left := by() - time.monotonic()) > 0:
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                # Children and callbacks that end during the stop do not set `_changed`, so it polls then.
                async with asyncio.timeout(min(left, 0.02 if self.stopping else 3600)):
                    await self._changed.wait()

    async def _serve(self, consumer: Consumer) -> None:
        heartbeat = self.consumers[consumer]
        scheduler = Scheduler(
            self._backend, consumer.profile, consumer.session, self._told_to_stop.is_set, self._changed.set
        )
        self._schedulers.append(scheduler)
        try:
            consumer.update_children()
            # A worker may start before Redis does, and waits for it. A `--burst` worker must not wait for ever.
            await consumer.session.declare(
                give_up_on=(Unavailable,) if self._options.burst else (AccessDenied, UnsafeServer)
            )
            consumer.session.subscriber.subscribe(consumer.session.keys.wake, heartbeat.on_message)
            consumer.session.subscriber.subscribe(
                consumer.session.keys.wake_token(consumer.domain, self.name), consumer.take_wake_token
            )
            async with asyncio.TaskGroup() as group:
                # A slow on_submit hook may hold up the ticks, but no job.
                catching_up = group.create_task(scheduler.catch_up())
                await asyncio.wait([catching_up], timeout=_CATCH_UP_SECONDS)
                await heartbeat.beat()
                group.create_task(consumer.runner.run())
                group.create_task(heartbeat.run())
                group.create_task(keep_listed(consumer.session))
                await catching_up
                await scheduler.run()
        except Exception as error:
            self._failure = self._failure or _first_error(error)
            # Nothing renews this consumer's leases any more. The other consumers' jobs may still finish.
            self._failed_consumers.add(consumer)
            consumer.interrupt()
            self.stop(self._options.grace)

    async def _until_drained(self) -> None:
        """For `--burst`. It takes a round in which no job is claimed, no tick is taken and no message is relayed.

        A job may submit to a profile that was empty, and a tick may have been waiting for room in the queue.
        """
        progress = -1
        while not self.stopping:
            await self.until(lambda: self.stopping or self._all_drained())
            ticks = sum(scheduler.taken for scheduler in self._schedulers)
            claimed = sum(consumer.claimed for consumer in self.consumers)
            if progress == (progress := ticks + claimed + self._relay.wakes):
                self.stop(self._options.grace)
            for consumer in self.consumers:
                consumer.wake()
            for scheduler in self._schedulers:
                scheduler.wake()

    def _all_drained(self) -> bool:
        for consumer in self.consumers:
            if consumer.pool.failed_starts >= _BURST_FAILED_STARTS:
                self._failure = FleetError(f"the children of profile {consumer.profile.name} cannot start")
                self.stop(self._options.grace)
                return True
        is_drained = all(each.drained for each in self.consumers)
        return is_drained and self._relay.idle and all(each.idle for each in self._schedulers)

    async def _finish_jobs(self) -> None:
        """Waits out the grace, and then stops the jobs that still run and puts them back."""
        consumers = self.consumers
        if running := sum(consumer.runner.busy for consumer in consumers):
            left = self._stop_by - time.monotonic()
            allowed = (
                "may finish first" if left == float("inf") else f"may run for {show_duration(round(max(left, 0), 1))}"
            )
            message = f"stopping: {many(running, 'running job')} {allowed}; signal again to stop them now"
            event(logging.INFO, "worker_stopping", message, worker=self.name, running=running)
        await self.until(
            lambda: not any(consumer.runner.jobs for consumer in consumers.keys() - self._failed_consumers),
            lambda: self._stop_by,
        )
        if running := sum(consumer.runner.busy for consumer in consumers):
            event(logging.WARNING, "jobs_put_back", f"putting {many(running, 'running job')} back", count=running)
            await self._let_jobs_unwind()
        for consumer in consumers:
            consumer.interrupt()
        by = time.monotonic() + _PUT_BACK_SECONDS

        def settled(consumer: Consumer) -> bool:
            return consumer.runner.quiet or (not consumer.runner.jobs and consumer.session.down_since is not None)

        await self.until(lambda: all(map(settled, consumers.keys() - self._failed_consumers)), lambda: by)
        # Its last jobs may have been steps, and their profile may have no other worker.
        await self.until(lambda: self._relay.idle, lambda: by)
        if unsettled := sum(len(consumer.runner.jobs) for consumer in consumers):
            message = f"{unsettled} jobs could not be handed back to Redis; they run again after their lease"
            event(logging.WARNING, "jobs_unsettled", message, count=unsettled)

    async def _let_jobs_unwind(self) -> None:
        """A further signal ends the wait."""
        self._kill_at = time.monotonic() + max(consumer.stop_jobs() for consumer in self.consumers)
        await self.until(lambda: not any(consumer.runner.busy for consumer in self.consumers), lambda: self._kill_at)

    async def _close(self) -> None:
        """Ends the loops, leaves the list of workers, gives callbacks and children time to end, and kills the rest."""
        consumers, started = self.consumers, time.monotonic()
        self._told_to_stop.set()
        for task in self._loops:
            task.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        await self._relay.close()
        for consumer in consumers:
            consumer.interrupt()
            consumer.pool.close()
        reachable = [consumer for consumer in consumers if consumer.session.down_since is None]
        await asyncio.gather(*(consumers[consumer].leave() for consumer in reachable))

        def within(seconds: float) -> Callable[[], float]:
            """Hooks get their time out of the grace, and a second once that is over."""
            return lambda: min(started + seconds, max(self._stop_by, started + 1))

        def callbacks_done() -> bool:
            return self._listeners.caught_up and all(consumer.error_hooks.idle for consumer in consumers)

        await self.until(callbacks_done, within(_CALLBACK_SECONDS))
        await self.until(lambda: all(consumer.pool.empty for consumer in consumers), within(EXIT_SECONDS))
        for consumer in consumers:
            consumer.error_hooks.close()
            consumer.pool.close(now=True)
        by = time.monotonic() + _PUT_BACK_SECONDS
        await self.until(
            lambda: all(consumer.pool.empty and consumer.error_hooks.gone for consumer in consumers), lambda: by
        )
        await self._connections.close()


def _describe(consumer: Consumer) -> str:
    where = f" in {consumer.domain}" if consumer.domain else ""
    warm = f", {consumer.sizing.warm} warm" if consumer.sizing.warm else ""
    gpus = f", GPU {','.join(consumer.gpus.device_names)}" if consumer.gpus and consumer.gpus.placements else ""
    slots = many(consumer.slots, f"{consumer.profile.executor} slot")
    return f"{consumer.profile.name} ({slots}{where}{warm}{gpus})"


def _first_error(error: BaseException) -> BaseException:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
