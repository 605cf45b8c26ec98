"""Plans that look at the whole fleet, or change it for an operator."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import overload

from fleet.client.backend import Backend
from fleet.errors import ConfigError, Unavailable, UnknownProfile
from fleet.model.by_profile import ByProfile
from fleet.model.definitions import ProfileDef
from fleet.model.records import JobInfo, ProfileMetrics, WorkerInfo
from fleet.model.settings import ProfileSettings
from fleet.store import jobs, profiles, workers
from fleet.store.keys import Keys
from fleet.transport.plans import Plan
from fleet.util import checks

LISTS = ("dead", "ended", "expired", "running", "queued", "delayed", "benched", "unknown")


@dataclass(frozen=True)
class Page(Sequence[JobInfo]):
    """Some jobs. Pass `cursor` back for the next page; it is None on the last."""

    items: list[JobInfo]
    cursor: str | None

    @overload
    def __getitem__(self, index: int) -> JobInfo: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobInfo]: ...
    def __getitem__(self, index: int | slice) -> JobInfo | list[JobInfo]:
        return self.items[index]

    def __iter__(self) -> Iterator[JobInfo]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


def _keys(backend: Backend, profile: str) -> Keys:
    return backend.keys(checks.name("a profile's name", profile))


def metrics(backend: Backend) -> Plan[Mapping[str, ProfileMetrics]]:
    found: dict[str, ProfileMetrics | Unavailable] = {}
    for name in sorted({*(yield from profiles.names(backend.namespace)), *backend.registry.profiles}):
        try:
            found[name] = yield from profiles.snapshot(backend.keys(name))
        except UnknownProfile:
            pass
        except Unavailable as error:
            if backend.address.topology != "cluster":
                raise
            found[name] = error
        if name not in found and name in backend.registry.profiles:
            declared = backend.registry.profiles[name].settings
            found[name] = ProfileMetrics(
                name,
                declared.budget,
                declared.max_queue,
                declared.lease,
                capabilities=declared.capabilities,
                key_budget=declared.key_budget,
                rate=declared.rate,
                breaker="closed" if declared.breaker else None,
            )
    return ByProfile(found)


def roster(backend: Backend) -> Plan[list[WorkerInfo]]:
    found = []
    for name in (yield from profiles.names(backend.namespace)):
        with contextlib.suppress(UnknownProfile):
            found += yield from workers.roster(backend.keys(name))
    return sorted(found, key=lambda worker: (worker.name, worker.profile, worker.domain or ""))


def page(backend: Backend, profile: str, which: str, limit: int, cursor: str | None) -> Plan[Page]:
    if which not in LISTS:
        raise ConfigError(f"there is no list of {which!r} jobs{checks.suggestion(which, LISTS)}")
    keys, limit = _keys(backend, profile), checks.count("limit", limit, 1, jobs.MAX_PAGE)
    ids, cursor = yield from backend.declaring(keys.profile, lambda: jobs.page(keys, which, limit, cursor))
    items = []
    for short_id in ids:
        if info := (yield from jobs.inspect(keys, short_id)):
            items.append(info)
    return Page(items, cursor)


def profile_for(backend: Backend, capability: str) -> Plan[ProfileDef | None]:
    """Of the profiles in Redis, the one that was declared first."""
    found = []
    for name in (yield from profiles.names(backend.namespace)):
        declared_at, capabilities = yield from profiles.capabilities(backend.keys(name))
        if capability in capabilities and name not in backend.registry.profiles:
            found.append((declared_at, name))
    return (yield from stored_profile(backend, min(found)[1])) if found else None


def stored_profile(backend: Backend, name: str) -> Plan[ProfileDef]:
    """A profile that only Redis knows, for holding its slots and submitting by name."""
    keys = _keys(backend, name)
    stored = yield from backend.declaring(keys.profile, lambda: profiles.snapshot(keys))
    settings = ProfileSettings(stored.budget, stored.max_queue, stored.lease, capabilities=stored.capabilities)
    return ProfileDef(backend.registry, stored.name, settings)


def override(
    backend: Backend, profile: str, changes: Mapping[str, object], reset: Iterable[str]
) -> Plan[ProfileMetrics]:
    keys = _keys(backend, profile)
    yield from backend.declaring(keys.profile, lambda: profiles.override(keys, changes, reset))
    return (yield from profiles.snapshot(keys))


def order(backend: Backend, worker: WorkerInfo, orders: Mapping[str, object]) -> Plan[bool]:
    return workers.order(backend.keys(worker.profile), worker, orders)
