"""Plans that read the profiles in Redis, and change their settings for an operator."""

from collections.abc import Iterable, Mapping

from fleet.admin.listing import Unreadable, one_of_many
from fleet.client.backend import Backend
from fleet.errors import Unavailable
from fleet.model.by_profile import ByProfile
from fleet.model.definitions import ProfileDef
from fleet.model.metrics import ProfileMetrics
from fleet.model.settings import ProfileSettings
from fleet.store import profiles
from fleet.store.keys import Keys
from fleet.transport.plans import Plan
from fleet.util import checks


def checked_keys(backend: Backend, profile: str) -> Keys:
    """For a name that a user has typed."""
    return backend.keys(checks.name("a profile's name", profile))


def readable_metrics(backend: Backend, unreadable: Unreadable) -> Plan[dict[str, ProfileMetrics]]:
    """Of the profiles in Redis or in the app, by name."""
    found, declared = {}, backend.registry.profiles
    for name in sorted({*(yield from profiles.names(backend.namespace)), *declared}):
        if metrics := (yield from one_of_many(name, profiles.snapshot(backend.keys(name)), unreadable)):
            found[name] = metrics
        elif name in declared and name not in unreadable:
            found[name] = _before_first_use(name, declared[name].settings)
    return found


def _before_first_use(name: str, declared: ProfileSettings) -> ProfileMetrics:
    return ProfileMetrics(
        name,
        declared.adaptive.min if declared.adaptive else declared.budget,
        declared.max_queue,
        declared.lease,
        capabilities=declared.capabilities,
        key_budget=declared.key_budget,
        rate=declared.rate,
        breaker="closed" if declared.breaker else None,
    )


def read_metrics(backend: Backend) -> Plan[Mapping[str, ProfileMetrics]]:
    """For `app.metrics()`. A profile whose shard is down, or that is not upgraded, raises only when it is looked up."""
    unreadable: Unreadable = {}
    found: dict[str, ProfileMetrics | Unavailable] = {**(yield from readable_metrics(backend, unreadable))}
    for name, error in unreadable.items():
        if not isinstance(error, Unavailable):
            raise error
        found[name] = error
    return ByProfile(dict(sorted(found.items())))


def profile_with_capability(backend: Backend, capability: str, *, for_work: bool) -> Plan[ProfileDef | None]:
    """Looks among the profiles that only Redis knows, and takes the one that was declared first."""
    found = []
    for name in (yield from profiles.names(backend.namespace)):
        declared_at, capabilities = yield from profiles.capabilities(backend.keys(name))
        if capability in capabilities and name not in backend.registry.profiles:
            found.append((declared_at, name))
    return (yield from stored_profile(backend, min(found)[1], for_work=for_work)) if found else None


def read_profile(backend: Backend, name: str, *, for_work: bool = False) -> Plan[ProfileMetrics]:
    """For a name that a user has typed. It refuses a profile that Redis lacks, or holds in another format.

    With `for_work`, a submit or a slot follows, so a profile in an older format is upgraded instead.
    """
    keys = checked_keys(backend, name)
    return backend.declaring(keys.profile, lambda: profiles.snapshot(keys, takes_over=for_work))


def stored_profile(backend: Backend, name: str, *, for_work: bool) -> Plan[ProfileDef]:
    """A profile that only Redis knows, for holding its slots and submitting by name."""
    stored = yield from read_profile(backend, name, for_work=for_work)
    settings = ProfileSettings(stored.budget, stored.max_queue, stored.lease, capabilities=stored.capabilities)
    return ProfileDef(backend.registry, stored.name, settings)


def override_settings(
    backend: Backend, profile: str, changes: Mapping[str, object], reset: Iterable[str]
) -> Plan[ProfileMetrics]:
    keys = checked_keys(backend, profile)
    yield from backend.declaring(keys.profile, lambda: profiles.override(keys, changes, reset))
    return (yield from profiles.snapshot(keys))
