"""Plans for a profile's settings and metrics."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import unquote

from fleet.errors import Unavailable
from fleet.model.damage import decoding
from fleet.model.metrics import ProfileMetrics
from fleet.model.policies import Scaling
from fleet.model.settings import ProfileSettings, TaskSettings
from fleet.store import adaptive, limit_metrics, wait_metrics
from fleet.store.calls import call
from fleet.store.formats import BARE_OUTCOME_SECONDS
from fleet.store.jobs import DEFAULT_KEEP_SECONDS
from fleet.store.keys import Keys, registry
from fleet.store.schedules import declare_schedules
from fleet.transport.plans import Plan, failover_seconds, plain
from fleet.util import checks
from fleet.util.text import printable

OPERATOR_SETTINGS = (
    "budget",
    "max_queue",
    "lease",
    "keep_dead",
    "key_budget",
    "key_max_queue",
    "key_rate",
    "rate",
    "burst",
)
_DECLARED_ONLY = ("capabilities", "breaker", "quotas")
_DURATIONS = ("lease", "keep_dead")
_SIZES = ("in_flight", "queued", "unknown", "delayed", "dead", "workers", "holders", "waiters", "capped_keys")
_OF_LIMITS = ("running_jobs", "oversized", "rate_limited_keys", "throttled_keys", "keys_with_limits")
_OF_FLOWS = ("pending", "flows", "outbox")
_TOTALS = ("submitted", "shed", "succeeded", "failed", "expired", "cancelled")
_EVENTS = ("retried", "timed_out", "rejected", "revived", "leases_lost", "results_dropped", "throttled")
# A lease may be a quarter old when an outage begins, and its work is stopped a little before it ends.
LEASE_PER_OUTAGE = 1.5


def _stored(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name == "capabilities":
        return " ".join(value)
    if name == "breaker":
        cooldown_ms = round(checks.seconds("cooldown", value.cooldown) * 1000)
        return f"{value.failure_rate} {value.min_calls} {value.window or 2 * value.min_calls} {cooldown_ms}"
    if name == "quotas":
        return " ".join(
            f"{quota}:{each.amount:.16g}:{round(checks.seconds('per', each.per) * 1000)}"
            for quota, each in value.items()
        )
    if name in ("rate", "key_rate"):
        return repr(value).removesuffix(".0")
    return str(round(value * 1000) if name in _DURATIONS else int(value))


def _shown(name: str, stored: str) -> str:
    return checks.show_duration(int(stored) / 1000) if name in _DURATIONS else stored or "none"


def declare(
    keys: Keys,
    settings: ProfileSettings,
    role: Literal["worker", "producer"],
    schedules: Iterable[str] = (),
    tasks: Collection[TaskSettings] = (),
) -> Plan[None]:
    has_enlisted = not (yield from is_declared(keys)) and (yield from _try_to_enlist(keys))
    yield from configure(keys, settings, role, tasks)
    # A deletion that ended between the two has taken it off the list again.
    if has_enlisted:
        yield from _try_to_enlist(keys)
    if role == "worker":
        yield from declare_schedules(keys, schedules)


def _try_to_enlist(keys: Keys) -> Plan[bool]:
    """The list is in another hash slot, and perhaps on a shard that is down. Then a worker adds to it later."""
    try:
        yield from enlist(keys)
    except Unavailable:
        return False
    return True


def configure(
    keys: Keys,
    settings: ProfileSettings,
    role: Literal["worker", "producer"],
    tasks: Collection[TaskSettings] = (),
) -> Plan[None]:
    """Writes a profile's settings, and leaves the list of profiles alone."""
    given = {name: _stored(name, getattr(settings, name)) for name in OPERATOR_SETTINGS + _DECLARED_ONLY}
    given |= {"scaling": json.dumps(asdict(settings.scaling)), "scale_lead": str(round(settings.scaling.lead * 1000))}
    # Only the coordinator reads these, to know how many jobs a worker's slot can take.
    batch_sizes = {task.name: task.batch.max_size for task in tasks if task.batch}
    given["batch_sizes"] = json.dumps(batch_sizes) if batch_sizes else ""
    given["keep_results"] = _keep_results(tasks)
    given["on_outage"] = settings.on_outage
    given["adaptive"] = adaptive.stored(settings.adaptive)
    if not settings.lease_given:
        given["lease"] = _stored(
            "lease", max(settings.lease, LEASE_PER_OUTAGE * (yield from failover_seconds(keys.state)))
        )
    yield from call("configure", keys, {"role": role, "settings": json.dumps(given)}, takes_over=True)


def _keep_results(tasks: Iterable[TaskSettings]) -> str:
    """For jobs that end with no worker to say how long they are kept; see lua/jobs/lib/terminate.lua."""
    found: dict[str, dict[str, int]] = {}
    for task in tasks:
        if task.keep_result != DEFAULT_KEEP_SECONDS:
            # A caller that waits must have time to read the outcome, and a worker to come and run on_error.
            cancelled = max(task.keep_result, BARE_OUTCOME_SECONDS)
            expired = max(cancelled, DEFAULT_KEEP_SECONDS) if task.on_error else cancelled
            times = {"cancelled": round(cancelled * 1000), "expired": round(expired * 1000)}
            found |= dict.fromkeys((task.name, *task.aliases), times)
    return json.dumps(found, separators=(",", ":")) if found else ""


def is_declared(keys: Keys) -> Plan[bool]:
    return bool((yield plain(b"HEXISTS", keys.state, "format")))


def stored_format(keys: Keys) -> Plan[int]:
    """0 if the profile is not declared."""
    return int((yield plain(b"HGET", keys.state, "format")) or 0)


def enlist(keys: Keys) -> Plan[None]:
    listed = registry(keys.namespace)
    # A full Redis refuses SADD even of a member.
    if not (yield plain(b"SISMEMBER", listed, keys.profile)._replace(one_of_many=True)):
        yield plain(b"SADD", listed, keys.profile, durable=True)


def override(keys: Keys, changes: Mapping[str, object], reset: Iterable[str] = ()) -> Plan[None]:
    """Changes the operator's layer of settings."""
    given = {name: _stored(name, value) for name, value in changes.items()} | dict.fromkeys(reset, False)
    yield from call("configure", keys, {"role": "operator", "settings": json.dumps(given)})


def names(namespace: str) -> Plan[list[str]]:
    members = yield plain(b"SMEMBERS", registry(namespace))
    return sorted(member.decode() for member in members)


def capabilities(keys: Keys) -> Plan[tuple[int, list[str]]]:
    """When the profile was first declared, and what it can do."""
    declared_at, words = yield plain(b"HMGET", keys.state, "declared_at", "capabilities")
    return int(declared_at or 0), (words or b"").decode().split()


def snapshot(keys: Keys, *, takes_over: bool = False) -> Plan[ProfileMetrics]:
    reply = yield from call("snapshot", keys, {}, durable=False, takes_over=takes_over, one_of_many=True)
    with decoding(f"the stored settings of profile {keys.profile!r} are damaged"):
        return read_metrics(keys.profile, read_state(reply["metrics"]))


def task_totals(keys: Keys) -> Plan[dict[tuple[str, str], int]]:
    """How many jobs of each task have ended in each state. Tasks past a limit are counted together as "*"."""
    stored = read_state((yield plain(b"HGETALL", keys.named("task_totals"))))
    return {(field.split()[0], field.split()[1]): int(count) for field, count in stored.items()}


def read_state(pairs: list[Any]) -> dict[str, Any]:
    return dict(zip(map(bytes.decode, pairs[::2]), pairs[1::2], strict=True))


@lru_cache(maxsize=256)
def read_scaling(stored: bytes) -> Scaling:
    """Fields that a later release adds are left out."""
    return Scaling(**{name: value for name, value in json.loads(stored).items() if name in Scaling.__annotations__})


def read_metrics(profile: str, state: dict[str, Any]) -> ProfileMetrics:
    overrides = json.loads(state["operator"])
    numbers: dict[str, Any] = {name: state[name] for name in _SIZES + _OF_FLOWS + _OF_LIMITS}
    numbers |= {name: int(state.get(f"total:{name}", 0)) for name in _TOTALS + _EVENTS}
    age_ms, _, receiver = state["oldest_message"].decode().partition(" ")
    return ProfileMetrics(
        name=profile,
        budget=int(state["budget"]),
        max_queue=int(state["max_queue"]) if "max_queue" in state else None,
        lease=int(state["lease"]) / 1000,
        paused="paused" in state,
        capabilities=tuple(state.get("capabilities", b"").decode().split()),
        key_budget=int(state["key_budget"]) if "key_budget" in state else None,
        rate=float(state["rate"]) if "rate" in state else None,
        overrides={name: _shown(name, value) for name, value in sorted(overrides.items()) if name != "paused"},
        adaptive=adaptive.read_metrics(state),
        breaker=state["breaker_state"].decode() or None,
        items=int(state.get("windows:items", 0)),
        stuck_keys=state["stuck_keys"],
        stuck=tuple(unquote(name.partition("/")[2]) for name in state["stuck_names"].decode().split()),
        rate_limited=bool(state["rate_limited"]),
        near_rate=bool(state["near_rate"]),
        held_by_results=bool(state["held_by_results"]),
        unserved=tuple(domain or None for domain in state["unserved"].decode().split("/")[:-1]),
        outbox_age=int(age_ms) / 1000,
        outbox_receiver=receiver or None,
        child_trouble=_child_trouble(state),
        loading=_loading(state),
        **limit_metrics.read(profile, state),
        **wait_metrics.read(state),
        **numbers,
    )


def _loading(state: dict[str, Any]) -> str | None:
    details = json.loads(state["troubled_details"])
    if "loading" in details and "trouble" not in details:
        return f"worker {state['troubled_worker'].decode().partition('/')[2]} is loading: {details['loading']}"
    return None


def _child_trouble(state: dict[str, Any]) -> str | None:
    if trouble := json.loads(state["troubled_details"]).get("trouble"):
        return f"on worker {state['troubled_worker'].decode().partition('/')[2]}, {printable(trouble)}"
    return None
