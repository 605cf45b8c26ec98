"""Plans that read the profiles in Redis, and change their settings for an operator."""

from collections.abc import Iterable, Mapping

from fleet.client.backend import Backend
from fleet.errors import Unavailable, UnknownProfile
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


def read_metrics(backend: Backend) -> Plan[Mapping[str, ProfileMetrics]]:
    """Of every profile in Redis or in the app. On a Cluster, one whose shard is down raises when it is looked up."""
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
                declared.adaptive.min if declared.adaptive else declared.budget,
                declared.max_queue,
                declared.lease,
                capabilities=declared.capabilities,
                key_budget=declared.key_budget,
                rate=declared.rate,
                breaker="closed" if declared.breaker else None,
            )
    return ByProfile(found)


def profile_with_capability(backend: Backend, capability: str) -> Plan[ProfileDef | None]:
    """Looks among the profiles that only Redis knows, and takes the one that was declared first."""
    found = []
    for name in (yield from profiles.names(backend.namespace)):
        declared_at, capabilities = yield from profiles.capabilities(backend.keys(name))
        if capability in capabilities and name not in backend.registry.profiles:
            found.append((declared_at, name))
    return (yield from stored_profile(backend, min(found)[1])) if found else None


def read_profile(backend: Backend, name: str) -> Plan[ProfileMetrics]:
    """For a name that a user has typed. It refuses a profile that Redis lacks, or holds in another format."""
    keys = checked_keys(backend, name)
    return backend.declaring(keys.profile, lambda: profiles.snapshot(keys))


def stored_profile(backend: Backend, name: str) -> Plan[ProfileDef]:
    """A profile that only Redis knows, for holding its slots and submitting by name."""
    stored = yield from read_profile(backend, name)
    settings = ProfileSettings(stored.budget, stored.max_queue, stored.lease, capabilities=stored.capabilities)
    return ProfileDef(backend.registry, stored.name, settings)


def override_settings(
    backend: Backend, profile: str, changes: Mapping[str, object], reset: Iterable[str]
) -> Plan[ProfileMetrics]:
    keys = checked_keys(backend, profile)
    yield from backend.declaring(keys.profile, lambda: profiles.override(keys, changes, reset))
    return (yield from profiles.snapshot(keys))
