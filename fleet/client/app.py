"""The app: a Redis, a namespace in it, and the profiles that this code declares."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack

from fleet import checks
from fleet.address import parse_address
from fleet.checks import Duration
from fleet.client.backend import Backend
from fleet.client.by_profile import ByProfile
from fleet.client.job import Job, split_id
from fleet.client.profile import Profile
from fleet.client.target import Target
from fleet.codec import Classes
from fleet.errors import BadArguments, ConfigError, UnknownProfile
from fleet.records import ProfileMetrics
from fleet.settings import DEFAULT_MAX_PAYLOAD, ProfileOptions, profile_settings
from fleet.store import profiles
from fleet.store.plans import Plan

C = TypeVar("C", bound=type)

# Redis takes no string over 512 MiB, and a script holds several copies of a payload.
_LARGEST_MAX_PAYLOAD = 256 * 1024 * 1024


class Fleet:
    """Opens no connection until it is used. It is safe across threads, and after a fork.

    `url` defaults to $FLEET_URL, and then to Redis on this host. `timeout` is how long a call tries to
    reach Redis before it raises Unavailable. `max_payload` bounds arguments and results, in bytes.
    """

    def __init__(
        self,
        url: str | None = None,
        namespace: str = "fleet",
        *,
        timeout: Duration = 4,
        max_payload: int = DEFAULT_MAX_PAYLOAD,
        **unknown: Any,
    ) -> None:
        checks.known_options("Fleet", unknown, ["url", "namespace", "timeout", "max_payload"])
        self.namespace = checks.exact_name("the namespace", namespace)
        self.max_payload = checks.count("max_payload", max_payload, 64, _LARGEST_MAX_PAYLOAD)
        self.backend = Backend(parse_address(url), namespace, checks.seconds("timeout", timeout, 0.01))
        self.classes = Classes()
        self._profiles: dict[str, Profile] = {}
        self.profiles = ByProfile(self._profiles)

    @property
    def aio(self) -> "AsyncFleet":
        return AsyncFleet(self)

    def profile(self, name: str, budget: int | None = None, **options: Unpack[ProfileOptions]) -> Profile:
        """Declares a profile. `budget` is how many of its jobs may run at once in the whole fleet."""
        name = checks.name("a profile's name", name)
        if name in self._profiles:
            raise ConfigError(f"profile {name!r} is declared twice; get the first as app.profiles[{name!r}]")
        profile = self._profiles[name] = Profile(self, name, profile_settings(name, budget, options))
        return profile

    def register(self, cls: C, name: str | None = None) -> C:
        """Lets an enum, dataclass, named tuple or Pydantic model cross in any task. Works as a decorator."""
        self.classes.register(cls, name)
        return cls

    def submit(
        self, profile: str, task: str, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Job[Any]:
        """Queues a job by name, without the task's code."""
        return self.backend.run(self._submit(profile, task, args, kwargs))[0]

    def job(self, job_id: str) -> Job[Any]:
        profile, short_id = split_id(job_id)
        return Job(self, self.backend.keys(profile), short_id)

    def metrics(self) -> Mapping[str, ProfileMetrics]:
        """Every profile in Redis or in this app, by name."""
        return self.backend.run(self._metrics())

    def close(self) -> None:
        """Closes idle connections and ends waits. The app reconnects if it is used again."""
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Fleet {self.namespace} at {self.backend.address}>"

    def target(self, profile: str, task: str) -> Target:
        if profile in self._profiles and (known := self._profiles[profile].tasks.get(task)):
            return known.target
        return Target(self, profile, task)

    def explain_unknown(self, profile: str, error: UnknownProfile) -> Plan[UnknownProfile]:
        known = set((yield from profiles.names(self.namespace))) - {profile}
        hint = checks.suggestion(profile, known) or "; start a worker that declares it"
        return UnknownProfile(f"{error} in namespace {self.namespace!r}{hint}")

    def override(
        self, profile: str, changes: Mapping[str, object], reset: Iterable[str]
    ) -> Plan[ProfileMetrics]:
        keys = self.backend.keys(checks.name("a profile's name", profile))
        try:
            yield from profiles.override(keys, changes, reset)
            return (yield from profiles.snapshot(keys))
        except UnknownProfile as error:
            raise (yield from self.explain_unknown(keys.profile, error)) from None

    def _submit(
        self, profile: str, task: str, args: Sequence[Any], kwargs: Mapping[str, Any] | None
    ) -> Plan[list[Job[Any]]]:
        target = self.target(
            checks.name("a profile's name", profile), checks.exact_name("a task's name", task)
        )
        if not isinstance(args, tuple | list):
            raise BadArguments(f"args must be a tuple, such as (x,), not a {type(args).__name__}")
        kwargs = {} if kwargs is None else kwargs
        if not isinstance(kwargs, Mapping) or not all(type(name) is str for name in kwargs):
            raise BadArguments("kwargs must be a dict from names to values")
        return target.submit([target.encode(args, kwargs)])

    def _metrics(self) -> Plan[Mapping[str, ProfileMetrics]]:
        found = {}
        for name in sorted({*(yield from profiles.names(self.namespace)), *self._profiles}):
            with contextlib.suppress(UnknownProfile):
                found[name] = yield from profiles.snapshot(self.backend.keys(name))
            if name not in found and name in self._profiles:
                declared = self._profiles[name].settings
                found[name] = ProfileMetrics(
                    name,
                    declared.budget,
                    declared.max_queue,
                    declared.lease,
                    capabilities=declared.capabilities,
                )
        return ByProfile(found)


class AsyncFleet:
    """`app.aio`: the same calls, to await."""

    def __init__(self, app: Fleet) -> None:
        self._app = app

    async def submit(
        self, profile: str, task: str, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Job[Any]:
        return (await self._app.backend.arun(self._app._submit(profile, task, args, kwargs)))[0]

    async def metrics(self) -> Mapping[str, ProfileMetrics]:
        return await self._app.backend.arun(self._app._metrics())
