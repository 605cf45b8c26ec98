"""A worker inside your own program."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from concurrent.futures import wait as wait_for
from typing import Any, Self, TypeVar

from fleet.api.app import Fleet
from fleet.api.profile import Profile
from fleet.errors import ConfigError, FleetError
from fleet.executor import loading
from fleet.executor.pool_lifecycle import DEFAULT_GRACE, DEFAULT_MAX_IDLE, ChildLimits
from fleet.inline.app_spec import app_spec_of
from fleet.model import job_options
from fleet.model.definitions import ProfileDef
from fleet.util import checks, gpu_devices
from fleet.util.checks import Duration
from fleet.util.host import run_service
from fleet.worker import options as worker_options
from fleet.worker.consumer import Consumer
from fleet.worker.supervisor import Supervisor

T = TypeVar("T")


class Worker:
    """Supervises from a thread, and runs jobs in child processes, as `fleet-worker` does.

    Its methods may be called from any thread. It handles no signals: call `stop`, or use `with`.
    """

    def __init__(
        self,
        app: Fleet,
        *,
        grace: Duration = DEFAULT_GRACE,
        max_jobs_per_child: int | None = None,
        max_memory_per_child: int | None = None,
        max_idle_per_child: Duration = DEFAULT_MAX_IDLE,
        gpus: str | Sequence[int | str] | None = None,
    ) -> None:
        if app.backend.address.in_memory:
            raise ConfigError("memory:// exists in one process only; a worker needs a real Redis")
        if loading.in_child:
            raise ConfigError("importing the app starts a Worker; put that under `if __name__ == '__main__':`")
        if max_jobs_per_child is not None:
            max_jobs_per_child = checks.count("max_jobs_per_child", max_jobs_per_child, 1)
        if max_memory_per_child is not None:
            max_memory_per_child = checks.count("max_memory_per_child", max_memory_per_child, 1, 2**60)
        max_idle = worker_options.max_idle("max_idle_per_child", max_idle_per_child)
        limits = ChildLimits(max_jobs_per_child, max_memory_per_child, max_idle)
        if gpus is not None and not isinstance(gpus, Sequence):
            raise ConfigError(f'gpus lists devices, as in "0,1" or [0, 1], so it cannot be {gpus!r}')
        listed = gpus if gpus is None or isinstance(gpus, str) else ",".join(map(str, gpus))
        devices = None if listed is None else gpu_devices.parse("gpus", listed)
        self._app = app
        self._options = worker_options.WorkerOptions(checks.seconds("grace", grace), limits, gpus=devices)
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, Supervisor] | None = None
        self._ended: Future[None] = Future()
        self._stopped = False

    def start(
        self,
        profile: Profile | str,
        slots: int | None = None,
        poll_interval: Duration | None = None,
        domain: str | None = None,
    ) -> None:
        """Serves a profile. For one that is served in this domain already, it adds slots."""
        chosen, where = self._profile(profile), job_options.domain("the domain", domain)
        count = None if slots is None else checks.count("slots", slots, 1)
        interval = None if poll_interval is None else worker_options.poll_interval(poll_interval)

        def start(supervisor: Supervisor) -> bool:
            # A new consumer would go on claiming jobs, and keep the stop from ending.
            if supervisor.stopping:
                return False
            consumer = next(iter(self._consumers(supervisor, chosen.name, where)), None)
            if consumer is None:
                consumer = supervisor.add(chosen, where, count, interval or worker_options.DEFAULT_POLL_INTERVAL)
                supervisor.announce([consumer])
            else:
                consumer.poll_interval = interval or consumer.poll_interval
                supervisor.apply_instructions(consumer, {"slots": consumer.slots + (count or 1)})
            return True

        with self._lock:
            if not self._stopped:
                self._running = self._running or self._launch()
        if self._stopped or not self._on_loop(start, False):
            raise FleetError("this worker has stopped or is stopping; make a new one")

    def resize(self, profile: Profile | str, slots: int, domain: str | None = None) -> None:
        """Sets the number of slots. Running jobs finish."""
        count = checks.count("slots", slots, 0)
        self._give_instructions(profile, domain, lambda consumer: {"slots": count}, one_domain=True)

    def remove(self, profile: Profile | str, slots: int, domain: str | None = None) -> None:
        """Takes slots away, down to none. Running jobs finish."""
        count = checks.count("slots", slots, 0)
        self._give_instructions(
            profile, domain, lambda consumer: {"slots": max(0, consumer.slots - count)}, one_domain=True
        )

    def pause(self, profile: Profile | str | None = None, domain: str | None = None) -> None:
        """Takes no more jobs of this profile, or of any. Running jobs finish."""
        self._give_instructions(profile, domain, lambda consumer: {"paused": True})

    def resume(self, profile: Profile | str | None = None, domain: str | None = None) -> None:
        self._give_instructions(profile, domain, lambda consumer: {"paused": False})

    def slots(self, profile: Profile | str, domain: str | None = None) -> int:
        return self._on_loop(
            lambda supervisor: sum(consumer.slots for consumer in self._consumers(supervisor, profile, domain)), 0
        )

    @property
    def ready(self) -> bool:
        """Whether it reaches Redis, is not stopping, and has loaded the warm children of all that it serves."""
        return self._on_loop(lambda supervisor: supervisor.ready, False)

    def stop(self, grace: Duration | None = None) -> None:
        """Gives running jobs the grace, puts back those that need longer, and returns when all has ended."""
        seconds = self._options.grace if grace is None else checks.seconds("grace", grace)
        with self._lock:
            self._stopped = True
        if self._running:
            self._on_loop(lambda supervisor: supervisor.stop(seconds), None)
            self._ended.result()

    def wait(self, timeout: Duration | None = None) -> bool:
        """Waits until the worker has stopped, or has no slots and no jobs left. False if time ran out."""
        seconds = None if timeout is None else checks.seconds("timeout", timeout)
        idle: Future[None] = Future()

        async def watch(supervisor: Supervisor) -> None:
            await supervisor.until(
                lambda: all(consumer.runner.quiet and not consumer.slots for consumer in supervisor.consumers)
            )
            idle.set_result(None)

        if watcher := self._on_loop(lambda supervisor: asyncio.ensure_future(watch(supervisor)), None):
            try:
                if not wait_for([idle, self._ended], seconds, FIRST_COMPLETED).done:
                    return False
            finally:
                self._on_loop(lambda _: watcher.cancel(), False)
        if self._ended.done():
            self._ended.result()
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _profile(self, profile: Profile | str) -> ProfileDef:
        return self._app.registry.profiles[profile.name if isinstance(profile, Profile) else profile]

    def _consumers(self, supervisor: Supervisor, profile: Profile | str | None, domain: str | None) -> list[Consumer]:
        chosen = None if profile is None else self._profile(profile)
        return [
            consumer
            for consumer in supervisor.consumers
            if chosen in (None, consumer.profile) and (domain is None or consumer.domain == domain.lower())
        ]

    def _give_instructions(
        self,
        profile: Profile | str | None,
        domain: str | None,
        instructions: Callable[[Consumer], dict[str, object]],
        *,
        one_domain: bool = False,
    ) -> None:
        def give(supervisor: Supervisor) -> bool:
            consumers = self._consumers(supervisor, profile, domain)
            if one_domain and len(consumers) > 1:
                # With no domain given, the default one is meant.
                consumers = [consumer for consumer in consumers if not consumer.domain]
                if not consumers:
                    raise ConfigError("this worker serves that profile in several domains; say which with domain=")
            for consumer in consumers:
                supervisor.apply_instructions(consumer, instructions(consumer))
            return bool(consumers)

        if not self._on_loop(give, False) and profile is not None:
            raise ConfigError(f"this worker does not serve profile {self._profile(profile).name!r}; start it first")

    def _launch(self) -> tuple[asyncio.AbstractEventLoop, Supervisor]:
        started: Future[tuple[asyncio.AbstractEventLoop, Supervisor]] = Future()

        async def supervise() -> None:
            supervisor = Supervisor(self._app.backend, app_spec_of(self._app.backend), self._options)
            started.set_result((asyncio.get_running_loop(), supervisor))
            await supervisor.run()

        def run() -> None:
            try:
                run_service(supervise())
            except BaseException as error:
                (self._ended if started.done() else started).set_exception(error)
            else:
                self._ended.set_result(None)

        threading.Thread(target=run, name="fleet-worker", daemon=True).start()
        return started.result()

    def _on_loop(self, action: Callable[[Supervisor], T], otherwise: T) -> T:
        """Calls `action` on the supervisor's thread. Returns `otherwise` if the supervisor is not running."""
        if self._running is None:
            return otherwise
        loop, supervisor = self._running
        result: Future[T] = Future()

        def act() -> None:
            try:
                result.set_result(action(supervisor))
            except Exception as error:
                result.set_exception(error)

        try:
            loop.call_soon_threadsafe(act)
        except RuntimeError:  # the loop is closed
            return otherwise
        either: list[Future[Any]] = [result, self._ended]
        wait_for(either, return_when=FIRST_COMPLETED)
        return result.result() if result.done() else otherwise
