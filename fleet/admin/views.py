"""Plans that look at the whole fleet, or change it for an operator."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, overload

from fleet.api.profile import Profile
from fleet.errors import ConfigError, Unavailable, UnknownProfile
from fleet.model.by_profile import ByProfile
from fleet.model.records import JobInfo, ProfileMetrics, WorkerInfo
from fleet.model.settings import ProfileSettings
from fleet.store import jobs, profiles, workers
from fleet.transport.plans import Plan
from fleet.util import checks

if TYPE_CHECKING:
    from fleet.api.app import Fleet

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


def profile_name(profile: Profile | str) -> str:
    return profile.name if isinstance(profile, Profile) else checks.name("a profile's name", profile)


def explain_unknown(app: "Fleet", profile: str) -> Plan[UnknownProfile]:
    known = set((yield from profiles.names(app.namespace))) - {profile}
    hint = checks.suggestion(profile, known) or "; start a worker that declares it"
    return UnknownProfile(
        f"Redis at {app.backend.address} has no profile {profile!r} in namespace {app.namespace!r}{hint}"
    )


def metrics(app: "Fleet") -> Plan[Mapping[str, ProfileMetrics]]:
    found: dict[str, ProfileMetrics | Unavailable] = {}
    for name in sorted({*(yield from profiles.names(app.namespace)), *app.profiles}):
        try:
            found[name] = yield from profiles.snapshot(app.backend.other_keys(name))
        except UnknownProfile:
            pass
        except Unavailable as error:
            if app.backend.address.topology != "cluster":
                raise
            found[name] = error
        if name not in found and name in app.profiles:
            declared = app.profiles[name].settings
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


def roster(app: "Fleet") -> Plan[list[WorkerInfo]]:
    found = []
    for name in (yield from profiles.names(app.namespace)):
        with contextlib.suppress(UnknownProfile):
            found += yield from workers.roster(app.backend.other_keys(name))
    return sorted(found, key=lambda worker: (worker.name, worker.profile, worker.domain or ""))


def page(app: "Fleet", profile: Profile | str, which: str, limit: int, cursor: str | None) -> Plan[Page]:
    if which not in LISTS:
        raise ConfigError(f"there is no list of {which!r} jobs{checks.suggestion(which, LISTS)}")
    keys, limit = app.backend.other_keys(profile_name(profile)), checks.count("limit", limit, 1, jobs.MAX_PAGE)
    ids, cursor = yield from app.declaring(keys.profile, lambda: jobs.page(keys, which, limit, cursor))
    items = []
    for short_id in ids:
        if info := (yield from jobs.inspect(keys, short_id)):
            items.append(info)
    return Page(items, cursor)


def profile_for(app: "Fleet", capability: str) -> Plan[Profile | None]:
    """Of the profiles in Redis, the one that was declared first."""
    found = []
    for name in (yield from profiles.names(app.namespace)):
        declared_at, capabilities = yield from profiles.capabilities(app.backend.other_keys(name))
        if capability in capabilities and name not in app.profiles:
            found.append((declared_at, name))
    return (yield from stored_profile(app, min(found)[1])) if found else None


def stored_profile(app: "Fleet", name: str) -> Plan[Profile]:
    """A profile that only Redis knows, for holding its slots and submitting by name."""
    keys = app.backend.other_keys(profile_name(name))
    stored = yield from app.declaring(keys.profile, lambda: profiles.snapshot(keys))
    settings = ProfileSettings(stored.budget, stored.max_queue, stored.lease, capabilities=stored.capabilities)
    return Profile(app, stored.name, settings)


def override(app: "Fleet", profile: str, changes: Mapping[str, object], reset: Iterable[str]) -> Plan[ProfileMetrics]:
    keys = app.backend.other_keys(profile_name(profile))
    yield from app.declaring(keys.profile, lambda: profiles.override(keys, changes, reset))
    return (yield from profiles.snapshot(keys))


def order(app: "Fleet", worker: WorkerInfo, orders: Mapping[str, object]) -> Plan[bool]:
    return workers.order(app.backend.other_keys(worker.profile), worker, orders)
