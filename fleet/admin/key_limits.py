"""Plans that change and read the limits of single keys, and that end a wait which Throttled began."""

from collections.abc import Iterable, Mapping
from functools import partial

from fleet.admin.jobs import Page
from fleet.admin.listing import scan_cursor
from fleet.admin.profiles import checked_keys
from fleet.client.backend import Backend
from fleet.errors import ConfigError
from fleet.model.job_options import label
from fleet.model.key_limits import KEY_CHECKS, KeyInfo
from fleet.store import key_limits, throttles
from fleet.transport.plans import Plan
from fleet.util import checks


def set_key(backend: Backend, profile: str, key: object, limits: Mapping[str, object]) -> Plan[None]:
    if not limits:
        raise ConfigError("set_key needs at least one of budget=, rate= and max_queue=; reset_key removes them")
    return _change(backend, profile, key, checks.options("set_key", limits, KEY_CHECKS), ())


def reset_key(backend: Backend, profile: str, key: object, limits: Iterable[str]) -> Plan[None]:
    checks.known_options("a key", limits, KEY_CHECKS)
    return _change(backend, profile, key, {}, limits or KEY_CHECKS)


def _change(
    backend: Backend, profile: str, key: object, changes: Mapping[str, float | None], reset: Iterable[str]
) -> Plan[None]:
    keys = checked_keys(backend, profile)
    return backend.declaring(keys.profile, partial(key_limits.change, keys, label("a key", key), changes, reset))


def get_key(backend: Backend, profile: str, key: object) -> Plan[KeyInfo]:
    keys = checked_keys(backend, profile)
    [found], _ = yield from backend.declaring(keys.profile, partial(key_limits.read, keys, label("a key", key)))
    return found


def list_keys(backend: Backend, profile: str, cursor: str | None) -> Plan[Page[KeyInfo]]:
    keys, cursor = checked_keys(backend, profile), scan_cursor(cursor, "keys")
    while True:
        found, cursor = yield from backend.declaring(keys.profile, partial(key_limits.read, keys, "", cursor))
        if found or cursor == "0":
            return Page(sorted(found, key=lambda info: info.key), None if cursor == "0" else cursor)


def end_throttle(backend: Backend, profile: str, key: object = None) -> Plan[None]:
    """Of the key, or else of the profile."""
    keys = checked_keys(backend, profile)
    return backend.declaring(keys.profile, partial(throttles.end, keys, "" if key is None else label("a key", key)))
