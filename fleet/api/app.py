"""The app: a Redis server, a namespace in it, and the profiles that this code declares."""

import inspect
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from fleet.admin import narration
from fleet.admin.jobs import Page
from fleet.admin.profiles import read_metrics
from fleet.admin.workers import list_workers
from fleet.api import routing
from fleet.api.catalog import Catalog, own_copy
from fleet.api.import_names import note_declaration
from fleet.api.profile import Hook, Profile, add_hook, profile_name
from fleet.api.search import AsyncSearch, Search
from fleet.client.backend import Backend, Environment
from fleet.client.job import Job, split_id
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.errors import ConfigError
from fleet.model import job_options
from fleet.model.adaptive import Adaptive
from fleet.model.by_profile import ByProfile
from fleet.model.current import CurrentJob
from fleet.model.definitions import App, Registry
from fleet.model.job_options import JobOptions
from fleet.model.job_query import JobFilters, job_query
from fleet.model.metrics import ProfileMetrics, WorkerInfo
from fleet.model.records import EVENTS, JobInfo
from fleet.model.settings import DEFAULT_MAX_PAYLOAD, ProfileOptions, profile_settings
from fleet.model.submissions import Submission
from fleet.transport.address import Provider, check_provider, parse_address
from fleet.util import checks
from fleet.util.checks import Duration
from fleet.util.other_queues import instead

if TYPE_CHECKING:
    from fleet.api.schedules import AsyncSchedules, Schedules

T = TypeVar("T")
Listener = TypeVar("Listener", bound=Callable[[JobInfo], object])
OnSubmit = TypeVar("OnSubmit", bound=Callable[[Submission], object])
AroundJob = TypeVar("AroundJob", bound=Callable[[CurrentJob], Iterator[None] | AsyncIterator[None] | None])

# Redis takes no string over 512 MiB, and a script holds several copies of a payload.
_LARGEST_MAX_PAYLOAD = 256 * 1024 * 1024


def _in_memory() -> Environment:
    # This imports the engine and redis, which `import fleet` must not do.
    from fleet.inline.waiting import InMemory

    return InMemory()


class Fleet(App):
    """Opens no connection until it is used. It is safe across threads, and after a fork.

    `url` defaults to $FLEET_URL, and then to Redis on this host. `namespace` defaults to $FLEET_NAMESPACE, and
    then to "fleet". `timeout` is how long a call waits for Redis to answer before it raises Unavailable.
    `max_payload` bounds arguments and results, in bytes. `credential_provider` is one of redis-py's, and takes
    the place of the URL's user and password.
    """

    backend: Backend

    def __init__(
        self,
        url: str | None = None,
        namespace: str | None = None,
        *,
        timeout: Duration = 4,
        max_payload: int = DEFAULT_MAX_PAYLOAD,
        catalog: Catalog | None = None,
        credential_provider: Provider | None = None,
        **unknown: Any,
    ) -> None:
        known = ["url", "namespace", "timeout", "max_payload", "catalog", "credential_provider"]
        checks.known_options("Fleet", unknown, known)
        # This comes first, because the namespace's error would show a URL, with its password, given in its place.
        address = parse_address(url)
        if credential_provider is not None:
            address = replace(address, provider=check_provider("credential_provider", credential_provider))
        if namespace is None:
            namespace = os.environ.get("FLEET_NAMESPACE") or "fleet"
        self.namespace = checks.exact_name("the namespace", namespace)
        self.max_payload = checks.count("max_payload", max_payload, 64, _LARGEST_MAX_PAYLOAD)
        timeout = checks.seconds("timeout", timeout, 0.01)
        super().__init__(Backend(address, namespace, timeout, Registry(self.max_payload), _in_memory))
        self._catalog = Catalog.standard() if catalog is None else own_copy(catalog)
        self._profiles: dict[str, Profile] = {}
        self.profiles = ByProfile[Profile](self._profiles)
        self._drain_turn = 0
        note_declaration(self.registry)

    @property
    def aio(self) -> "AsyncFleet":
        return AsyncFleet(self)

    @property
    def schedules(self) -> "Schedules":
        """Puts, gets, deletes and lists the schedules that are made at run time."""
        # Every child imports the app, and few use this.
        from fleet.api.schedules import Schedules

        return Schedules(self.backend)

    # Declaring

    def profile(self, name: str, budget: int | Adaptive | None = None, **options: Unpack[ProfileOptions]) -> Profile:
        """Declares a profile. `budget` is how many of its jobs may run at once in the whole fleet, by weight."""
        name = checks.name("a profile's name", name)
        if name in self._profiles:
            raise ConfigError(f"profile {name!r} is declared twice; get the first as app.profiles[{name!r}]")
        definition = self.registry.add_profile(name, profile_settings(name, budget, options))
        profile = self._profiles[name] = Profile(self, definition)
        note_declaration(self.registry)
        return profile

    @property
    def catalog(self) -> Catalog:
        return self._catalog

    @catalog.setter
    def catalog(self, catalog: Catalog) -> None:
        self._catalog = own_copy(catalog)

    def add_facet(self, name: str, budget: int | Adaptive | None = None, **options: Unpack[ProfileOptions]) -> Profile:
        """Declares a profile with the name and the capabilities of a facet in the catalog."""
        facet = self._catalog[name]
        options["capabilities"] = (*facet.capabilities, *checks.names("a capability", options.get("capabilities", ())))
        profile = self.profile(facet.name, budget, **options)
        profile.facet = facet
        return profile

    def add_all_facets(self, budget: int | Adaptive | None = None, **options: Unpack[ProfileOptions]) -> list[Profile]:
        """Declares a profile for each facet that has none yet, and returns those."""
        return [self.add_facet(name, budget, **options) for name in self._catalog if name not in self._profiles]

    def register(
        self,
        cls: type[T],
        name: str | None = None,
        *,
        encode: Callable[[T], object] | None = None,
        decode: Callable[[Any], T] | None = None,
        subclasses: bool = False,
    ) -> type[T]:
        """Makes a class serializable in any task. Works as a decorator.

        An enum, dataclass, named tuple or Pydantic model needs nothing more. For any other class, `encode` turns an
        instance into a serializable value, and `decode` turns that back. With `subclasses`, the same goes for every
        subclass of it.
        """
        self.registry.classes.register(cls, name, encode=encode, decode=decode, subclasses=subclasses)
        note_declaration(self.registry)
        return cls

    @overload
    def on(self, event: str, listener: Listener) -> Listener: ...
    @overload
    def on(self, event: str) -> Callable[[Listener], Listener]: ...

    def on(self, event: str, listener: Any = None) -> Any:
        """Calls `listener(job_info)` when a job has started, succeeded, failed or been retried in this process."""
        if event not in EVENTS:
            raise ConfigError(f"there is no event {event!r}{checks.suggestion(str(event), EVENTS)}")
        if listener is None:
            return lambda listener: self.on(event, listener)
        checks.function("a listener", listener)
        self.registry.listeners.setdefault(event, []).append(listener)
        return listener

    def on_submit(self, hook: OnSubmit) -> OnSubmit:
        """Calls `hook(submission)` in the producer, before each job or window item is sent. It may set headers.

        If it is a generator, it goes on from its yield once Redis has answered, with the error if there was one.
        """
        if inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(hook):
            raise ConfigError("an on_submit hook cannot be async, since it also runs in blocking calls")
        return add_hook(self.registry, self.registry.submit_hooks, hook)

    def around_job(self, hook: AroundJob, *, outermost: bool = False) -> AroundJob:
        """Runs each task at the yield of `hook(job)`, a plain or async generator.

        The yield gives the task's value, or raises its exception. A hook runs inside those that were added before it,
        unless it is `outermost`.
        """
        if inspect.iscoroutinefunction(hook):
            raise ConfigError("an around_job hook must have a yield, at which the task runs")
        add_hook(self.registry, hooks := self.registry.job_hooks, hook)
        if outermost:
            hooks.insert(0, hooks.pop())
        return hook

    def on_child_start(self, hook: Hook) -> Hook:
        """Runs in every child, of any profile, before its first job."""
        return add_hook(self.registry, self.registry.child_starts, hook)

    def on_child_stop(self, hook: Hook) -> Hook:
        return add_hook(self.registry, self.registry.child_stops, hook)

    # Using

    def submit(
        self,
        profile: str | None = None,
        task: str | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        capability: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """Queues a job by name, without the task's code.

        With `capability` it goes to the profile that has that, and `task` defaults to the same word.
        """
        return run_blocking(routing.submit(BLOCKING, self.backend, profile, task, args, kwargs, capability, options))

    def job(self, job_id: str) -> Job[Any]:
        profile, short_id = split_id(job_id)
        return Job(self.backend, self.backend.keys(profile), short_id)

    def profile_for(self, capability: str) -> Profile | None:
        """The first profile with this capability: of this app's, or else of those in Redis."""
        return run_blocking(self._profile_for(BLOCKING, capability))

    def run_one(self, profile: Profile | str | None = None, domain: str | None = None) -> Job[Any] | None:
        """Runs one queued job in this process, if one may start now, and returns it."""
        return run_blocking(self._run_one(BLOCKING, profile, domain))

    def drain(self, profile: Profile | str | None = None, domain: str | None = None) -> int:
        """Runs queued jobs in this process until none may start, and returns how many ran."""
        return run_blocking(self._drain(BLOCKING, profile, domain))

    def metrics(self) -> Mapping[str, ProfileMetrics]:
        """Every profile in Redis or in this app, by name."""
        return self.backend.run(read_metrics(self.backend))

    def narrate(self) -> str:
        """A line for each profile: what it is doing, and what holds it back."""
        return "\n".join(map(narration.narrate, self.metrics().values()))

    def workers(self) -> list[WorkerInfo]:
        return self.backend.run(list_workers(self.backend))

    def results(self, profile: Profile | str, limit: int = 50, cursor: str | None = None) -> Page[JobInfo]:
        """Outcomes that are still kept, newest first. `app.job(info.id).result()` gives a value."""
        return self.jobs(profile, "ended", limit, cursor)

    def jobs(
        self,
        profile: Profile | str,
        which: str = "dead",
        limit: int = 50,
        cursor: str | None = None,
        **filters: Unpack[JobFilters],
    ) -> Page[JobInfo]:
        """One page of what `search` finds."""
        return self.search(profile, which, **filters).page(limit, cursor)

    def search(self, profile: Profile | str, which: str = "dead", **filters: Unpack[JobFilters]) -> Search:
        """The jobs in one list, such as "dead", "queued", "ended" or "all", that pass every filter."""
        return Search(self.backend, job_query(profile_name(profile), which, **filters))

    def close(self) -> None:
        """Closes idle connections and ends waits. The app reconnects if it is used again."""
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    if not TYPE_CHECKING:
        task = instead("task", 'a profile, as in @app.profile("default", budget=4).task')

    def __repr__(self) -> str:
        return f"<Fleet {self.namespace} at {self.backend.address}>"

    # The logic that the blocking calls share with their `.aio` twins

    async def _profile_for(self, waits: WaitMode, capability: str) -> Profile | None:
        found = await routing.profile_for(waits, self.backend, capability)
        return None if found is None else self._profiles.get(found.name) or Profile(self, found)

    async def _run_one(
        self, waits: WaitMode, profile: Profile | str | None, domain: str | None, ran: list[bytes] | None = None
    ) -> Job[Any] | None:
        # This imports the engine and redis, which a worker's children rarely need.
        from fleet.inline.drain import run_next

        where, declared = job_options.domain("the domain", domain), self.registry.profiles
        chosen = list(declared.values()) if profile is None else [declared[profile_name(profile)]]
        # Profiles take turns, so that one backlog does not keep the others waiting.
        relayed: list[str] = []
        for count, turn in enumerate(range(self._drain_turn, self._drain_turn + 2 * len(chosen) - 1)):
            # Messages that were relayed may have queued steps in a profile that has had its turn, so it gets a second.
            if count == len(chosen) and not relayed:
                break
            candidate = chosen[turn % len(chosen)]
            if candidate.tasks and (job := await run_next(waits, self.backend, candidate, where, None, relayed, ran)):
                self._drain_turn = turn + 1
                return job
        return None

    async def _drain(self, waits: WaitMode, profile: Profile | str | None, domain: str | None) -> int:
        count = 0
        while await self._run_one(waits, profile, domain, ran := list[bytes]()):
            count += len(ran)
        return count


class AsyncFleet:
    """`app.aio`: the same calls, to await."""

    def __init__(self, app: Fleet) -> None:
        self._app = app

    @property
    def schedules(self) -> "AsyncSchedules":
        return self._app.schedules.aio

    async def submit(
        self,
        profile: str | None = None,
        task: str | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *,
        capability: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        return await routing.submit(AWAITING, self._app.backend, profile, task, args, kwargs, capability, options)

    async def profile_for(self, capability: str) -> Profile | None:
        return await self._app._profile_for(AWAITING, capability)

    async def run_one(self, profile: Profile | str | None = None, domain: str | None = None) -> Job[Any] | None:
        return await self._app._run_one(AWAITING, profile, domain)

    async def drain(self, profile: Profile | str | None = None, domain: str | None = None) -> int:
        return await self._app._drain(AWAITING, profile, domain)

    async def metrics(self) -> Mapping[str, ProfileMetrics]:
        return await AWAITING.plan(self._app.backend, read_metrics(self._app.backend))

    async def narrate(self) -> str:
        return "\n".join(map(narration.narrate, (await self.metrics()).values()))

    async def workers(self) -> list[WorkerInfo]:
        return await AWAITING.plan(self._app.backend, list_workers(self._app.backend))

    async def results(self, profile: Profile | str, limit: int = 50, cursor: str | None = None) -> Page[JobInfo]:
        return await self.jobs(profile, "ended", limit, cursor)

    async def jobs(
        self,
        profile: Profile | str,
        which: str = "dead",
        limit: int = 50,
        cursor: str | None = None,
        **filters: Unpack[JobFilters],
    ) -> Page[JobInfo]:
        return await self.search(profile, which, **filters).page(limit, cursor)

    def search(self, profile: Profile | str, which: str = "dead", **filters: Unpack[JobFilters]) -> AsyncSearch:
        return self._app.search(profile, which, **filters).aio
