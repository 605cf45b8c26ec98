"""What an app is to the layers below the API: its declarations, and its connections to Redis."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Literal, Protocol, TypeVar, cast

from fleet.client.deadlocks.monitor import DeadlockMonitor
from fleet.client.deadlocks.waits import JobIds
from fleet.client.read_ahead import ReadAhead
from fleet.client.read_marks import ReadMarks
from fleet.client.result_watcher import ResultWatcher
from fleet.client.wait_modes import WaitMode, start_from_finaliser, start_in_background
from fleet.client.waiters import Answer
from fleet.errors import Unavailable, UnknownProfile
from fleet.executor.callbacks import Callbacks, OnFailure
from fleet.model.current import current_job
from fleet.model.definitions import ProfileDef, Registry, TaskDef
from fleet.model.spending import SPENT
from fleet.store import formats, profiles, work
from fleet.store.calls import Sender
from fleet.store.keys import Keys
from fleet.transport.address import Address, parse_address
from fleet.transport.plans import Plan, T
from fleet.transport.scripts import Replacements
from fleet.util import checks
from fleet.util.ids import process_name

# Profile names can come from outside, as in job ids, so the cache of their keys needs a bound.
_MAX_CACHED_KEYS = 1000

_backends: "weakref.WeakSet[Backend]" = weakref.WeakSet()
# A forked process keeps its parent's connections for good. Finalising them could write to the parent's sockets.
_inherited: "list[Connections]" = []

# Waits for up to so many seconds, or with None for ever, and returns whether there is news. With 0 it asks Redis.
Look = Callable[[WaitMode, float | None], Awaitable[bool]]


class Service(Protocol):
    """Something that runs on the background loop for one profile, such as the holder of its slots."""

    def close_if_idle(self) -> bool: ...


S = TypeVar("S", bound=Service)


class Connections:
    """Everything that one app has open in one process."""

    def __init__(self, address: Address, timeout: float, keys: Callable[[str], Keys], on_failure: OnFailure) -> None:
        # These import redis, which takes a fifth of a second that a worker's children rarely need to spend.
        from fleet.engine import session
        from fleet.transport.borrowing_pool import BorrowingPool
        from fleet.transport.connection_pools import AsyncPool, BlockingPool
        from fleet.transport.server import Server

        self.name = process_name()
        self.server = Server(address)
        self.blocking = BlockingPool(self.server)
        self.read_marks = ReadMarks(self.blocking, timeout)
        self.error_hooks = Callbacks("on_error", threads=32, on_failure=on_failure)
        # The on_child_start hooks that a caller has begun, each with whether it succeeded.
        self.started_hooks: dict[object, Future[bool]] = {}
        self._services: dict[tuple[type, str], Service] = {}
        # Only the background loop may use these two.
        self.on_loop = AsyncPool(self.server)
        self.for_leases = session.SharedConnections(self.server, in_caller=True)
        self.borrowing = BorrowingPool(self.server, self.blocking, self.on_loop, start_in_background)
        self.results = ResultWatcher(self.on_loop, self.for_leases.subscriber, timeout)
        self.deadlocks = DeadlockMonitor(self.on_loop, keys, timeout)
        # The loop holds on to its sockets, so they would outlive an app that is dropped without being closed.
        for pool in (self.on_loop, self.for_leases.pool):
            weakref.finalize(self, start_from_finaliser, pool.close).atexit = False

    def service(self, kind: type[S], profile: str, make: Callable[[], S]) -> S:
        """The profile's service of this kind, which is made on first use and closed with the connections.

        Any thread may ask for it.
        """
        return cast(S, self._services.get((kind, profile)) or self._services.setdefault((kind, profile), make()))

    def find_service(self, kind: type[S], profile: str) -> S | None:
        return cast("S | None", self._services.get((kind, profile)))

    def close_service(self, kind: type, profile: str) -> None:
        """A service that still holds a lease stays, and goes on renewing it. Only the background loop may call this."""
        if self._services[kind, profile].close_if_idle():
            del self._services[kind, profile]

    def close(self) -> None:
        async def close_on_loop() -> None:
            await self.results.close()
            await self.deadlocks.close()
            for kind, profile in list(self._services):
                self.close_service(kind, profile)
            await self.on_loop.close()
            await self.for_leases.close()

        self.blocking.close()
        start_in_background(close_on_loop()).result()


class Environment:
    """How a caller tells the time, waits, and limits a job's running time. The test kit supplies its own."""

    # Lua modules that the scripts use in place of the usual ones.
    lua_modules: Replacements = ()
    # Whether a caller that waits runs queued jobs itself, and whether it blocks its thread even when it is awaited.
    runs_jobs = False
    always_blocks = False

    def has_passed(self, moment: float) -> bool:
        """Takes a time from `time.monotonic()`."""
        return time.monotonic() > moment

    async def sleep(self, waits: WaitMode, seconds: float) -> bool:
        """Returns whether Redis's clock has moved on meanwhile, so that it is worth asking again."""
        with contextlib.suppress(TimeoutError):
            await waits.future(Future(), seconds)
        return True

    def waiting_for(
        self, waits: WaitMode, backend: "Backend", job_ids: JobIds, timeout: float | None
    ) -> AbstractContextManager[WaitMode]:
        """Surrounds a wait for any of these jobs, and gives the mode to sleep through, which may raise Deadlock."""
        if backend.may_deadlock(timeout):
            return backend.connections.deadlocks.watching(waits, job_ids)
        return contextlib.nullcontext(waits)

    async def wait_for_any(
        self, waits: WaitMode, backend: "Backend", job_ids: JobIds, look: Look, timeout: float | None
    ) -> bool:
        """For a caller that can go on once any of several jobs has ended. False at the timeout."""
        with self.waiting_for(waits, backend, job_ids, timeout) as waits:
            return await look(waits, timeout)

    async def wait_for_outcome(
        self,
        waits: WaitMode,
        backend: "Backend",
        keys: Keys,
        short_id: str,
        timeout: float | None,
        expires_at: float | None,
        ahead: ReadAhead | None = None,
    ) -> Answer:
        results = backend.connections.results
        if expires_at is not None or not backend.may_deadlock(timeout):
            return await results.outcome(waits, keys, short_id, timeout, expires_at, ahead)
        with self.waiting_for(waits, backend, lambda: [formats.job_id(keys.profile, short_id)], None) as waits:
            return await results.outcome(waits, keys, short_id, None, None, ahead)

    def needs_child(self, task: TaskDef, deadline: object = None) -> bool:
        """Whether a caller runs this job in a child process, which is the only place where it can be stopped."""
        return bool(task.settings.timeout or task.settings.deadline or deadline)

    def needs_worker(self, profile: ProfileDef) -> bool:
        """Whether `dispatch` leaves this profile's jobs to a worker. A caller would use a GPU that is a child's."""
        return bool(profile.settings.gpus) and not self.runs_jobs

    def job_ran(self, error: BaseException | None) -> None:
        """Called after each job that a caller has run, with what its task raised. It may raise in that caller."""

    def callback_failed(self, error: BaseException) -> None:
        """Called on the thread of a listener or an on_error hook in a caller, once its error has been logged."""


class Backend:
    """Connects on first use, and again in a forked process."""

    def __init__(
        self,
        address: Address,
        namespace: str,
        timeout: float,
        registry: Registry,
        in_memory: Callable[[], Environment] = Environment,
    ) -> None:
        self.address = address
        self.namespace = namespace
        self.timeout = timeout
        self.registry = registry
        # Makes the environment for memory://, which runs jobs, and so is in a layer above this one.
        self._in_memory = in_memory
        self.environment = self._environment_for(address)
        self._spare_senders: list[Sender] = []
        self._keys: dict[str, Keys] = {}
        self._lock = threading.Lock()
        self._connections: Connections | None = None
        _backends.add(self)

    @property
    def connections(self) -> Connections:
        if self._connections is None:
            with self._lock:
                self._connections = self._connections or Connections(
                    self.address, self.timeout, self.keys, self.environment.callback_failed
                )
        return self._connections

    def keys(self, profile: str) -> Keys:
        if (keys := self._keys.get(profile)) is None:
            keys = Keys(self.namespace, profile, self.environment.lua_modules)
            if len(self._keys) < _MAX_CACHED_KEYS or profile in self.registry.profiles:
                self._keys[profile] = keys
        return keys

    def sender(self) -> Sender:
        """For a `with` block. Senders are reused, because Redis keeps a cached reply for each."""
        try:
            return self._spare_senders.pop()
        except IndexError:
            return Sender(self._spare_senders)

    def may_deadlock(self, timeout: float | None) -> bool:
        """Whether a wait that begins here has no end of its own, and may keep a slot taken."""
        return timeout is None and bool(current_job() or self.connections.deadlocks.slots)

    # Running plans

    def run(self, plan: Plan[T]) -> T:
        return self.connections.blocking.run(plan, self.timeout)

    def run_awaited(self, plan: Plan[T], timeout: float | None = None) -> Awaitable[T]:
        return self.connections.borrowing.run(plan, timeout or self.timeout)

    async def run_within(self, waits: WaitMode, plan: Plan[T], seconds: float) -> T:
        """Gives up after `seconds`, though the plan may go on."""
        connections = self.connections
        future = start_in_background(connections.on_loop.run(plan, min(seconds, self.timeout)))
        try:
            return await waits.future(future, seconds)
        except TimeoutError:
            raise connections.server.unavailable("it did not answer by the deadline") from None

    def report_progress(self, profile: str, short_id: bytes, token: bytes, progress: bytes) -> None:
        if progress.startswith(SPENT):
            with self.sender() as sender:
                self.run(work.correct(self.keys(profile), sender.next(), progress.removeprefix(SPENT).decode()))
        else:
            self.run(work.renew(self.keys(profile), [(short_id, token, progress)]))

    # Declaring profiles

    def declare(self, profile: ProfileDef, role: Literal["worker", "producer"]) -> Plan[None]:
        """Writes the profile's settings and schedules to Redis."""
        if self.registry.find_profile(profile.name) is not profile:
            raise Unavailable(f"Redis has lost profile {profile.name!r}, which only a worker can declare again")
        schedules = [task.schedule_name for task in profile.scheduled_tasks]
        tasks = [task.settings for task in profile.tasks.values()]
        yield from profiles.declare(self.keys(profile.name), profile.settings, role, schedules, tasks)

    def declaring(self, profile: str, plan: Callable[[], Plan[T]]) -> Plan[T]:
        """Runs a plan. If Redis does not know the profile, it declares the profile and runs the plan again."""
        try:
            return (yield from plan())
        except UnknownProfile:
            if (declared := self.registry.find_profile(profile)) is None:
                raise (yield from self._unknown_profile(profile)) from None
        yield from self.declare(declared, "producer")
        return (yield from plan())

    def _unknown_profile(self, profile: str) -> Plan[UnknownProfile]:
        known = set((yield from profiles.names(self.namespace))) - {profile}
        hint = checks.suggestion(profile, known) or "; start a worker that declares it"
        return UnknownProfile(
            f"Redis at {self.address} has no profile {profile!r} in namespace {self.namespace!r}{hint}"
        )

    # Moving and closing

    def point_at(self, url: str) -> None:
        if (address := parse_address(url)) != self.address:
            self.move_to(address, self._environment_for(address))

    def _environment_for(self, address: Address) -> Environment:
        return self._in_memory() if address.in_memory else Environment()

    def url_for_child(self) -> str:
        """A Redis in this process's memory starts to listen on loopback, so that the child's jobs can use it too."""
        is_here = self.address.in_memory and not self.address.node_url
        return self.connections.server.share_memory() if is_here else self.address.url

    def move_to(self, address: Address, environment: Environment) -> None:
        """Closes the connections. The next use makes new ones, with the same credential provider."""
        self.close()
        self.address = replace(address, provider=self.address.provider)
        self.environment, self._connections, self._keys = environment, None, {}

    def close(self) -> None:
        if self._connections is not None:
            self._connections.close()

    def forget_parent(self) -> None:
        if self._connections is not None:
            _inherited.append(self._connections)
        self._lock, self._connections, self._spare_senders = threading.Lock(), None, []


def backend_at(address: str, namespace: str) -> Backend | None:
    """A backend of this process for the Redis that is shown as `address`; if possible, one for this namespace."""
    found = [backend for backend in _backends if str(backend.address) == address]
    return max(found, key=lambda backend: backend.namespace == namespace, default=None)


def _after_fork() -> None:
    for backend in _backends:
        backend.forget_parent()


os.register_at_fork(after_in_child=_after_fork)
