"""Plans for a profile's settings and figures."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from fleet.checks import show_duration
from fleet.records import ProfileMetrics
from fleet.settings import ProfileSettings
from fleet.store.keys import Keys, registry
from fleet.store.plans import Command, Plan, script

_DURATIONS = ("lease", "keep_dead")
_SIZES = ("in_flight", "queued", "unknown", "dead")
_TOTALS = ("submitted", "shed", "succeeded", "failed", "leases_lost")


def _stored(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name == "capabilities":
        return " ".join(value)
    return str(round(value * 1000) if name in _DURATIONS else int(value))


def _shown(name: str, stored: str) -> str:
    return show_duration(int(stored) / 1000) if name in _DURATIONS else stored or "none"


def declare(keys: Keys, settings: ProfileSettings, role: Literal["worker", "producer"]) -> Plan[None]:
    names = ("budget", "max_queue", "lease", "keep_dead", "capabilities")
    # The registry is in another hash slot. Listed first, a profile can never hold jobs unlisted.
    # A full Redis refuses SADD even of a member, and that must not keep workers from draining it.
    if not (yield Command((b"SISMEMBER", registry(keys.namespace), keys.profile))):
        yield Command((b"SADD", registry(keys.namespace), keys.profile))
    yield script("configure", keys, role, json.dumps({n: _stored(n, getattr(settings, n)) for n in names}))


def override(keys: Keys, changes: Mapping[str, object], reset: Iterable[str] = ()) -> Plan[None]:
    """Changes the operator's layer of settings."""
    given = {name: _stored(name, value) for name, value in changes.items()} | dict.fromkeys(reset, False)
    yield script("configure", keys, "operator", json.dumps(given))


def names(namespace: str) -> Plan[list[str]]:
    members = yield Command((b"SMEMBERS", registry(namespace)))
    return sorted(member.decode() for member in members)


def snapshot(keys: Keys) -> Plan[ProfileMetrics]:
    reply = yield script("snapshot", keys)
    state = {name.decode(): value for name, value in zip(reply[::2], reply[1::2], strict=True)}
    overrides = json.loads(state["operator"])
    figures: dict[str, Any] = {name: state[name] for name in _SIZES}
    figures |= {name: int(state.get(f"total:{name}", 0)) for name in _TOTALS}
    return ProfileMetrics(
        name=keys.profile,
        budget=int(state["budget"]),
        max_queue=int(state["max_queue"]) if "max_queue" in state else None,
        lease=int(state["lease"]) / 1000,
        paused="paused" in state,
        capabilities=tuple(state.get("capabilities", b"").decode().split()),
        overrides={
            name: _shown(name, value) for name, value in sorted(overrides.items()) if name != "paused"
        },
        **figures,
    )
