"""Reads what holds jobs back for their weight or cost; see lua/profiles/lib/limit_metrics.lua."""

import json
from collections.abc import Mapping
from typing import Any

from fleet.model import resources
from fleet.model.metrics import QuotaUse
from fleet.store.calls import call
from fleet.store.formats import job_id
from fleet.store.keys import Keys
from fleet.transport.plans import Plan


def read(profile: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """Some fields of ProfileMetrics."""
    quotas = {
        each["name"]: QuotaUse(each["amount"], each["per_ms"] / 1000, round(max(0, each["used"]), 6))
        for each in json.loads(state["quota_use"])
    }
    short_id, _, over_limit = state["first_oversized"].decode().partition(" ")
    blocked, queued = (
        [resources.read(text) for text in state[name].decode().split()]
        for name in ("blocked_resources", "next_resources")
    )
    room = int(state["budget"]) - state["in_flight"]
    # A quota that has turned a job away may have had room for a moment by now, and is named all the same.
    refused = _fullest(quotas, [cost for weight, cost in blocked if (weight or 1) <= room], above=0)
    heavy = [weight for weight, _ in blocked + queued if weight and weight > max(room, 1)]
    return {
        "first_oversized": f"job {job_id(profile, short_id)} {_describe(over_limit)}" if short_id else None,
        "waiting_weight": max(heavy, default=None),
        "quotas": quotas,
        "limiting_quota": refused or _fullest(quotas, [cost for _, cost in queued], above=1),
        "throttled_for": state["throttled_ms"] / 1000,
        "key_rate": float(state["key_rate"]) if "key_rate" in state else None,
    }


def _fullest(quotas: Mapping[str, QuotaUse], costs: list[dict[str, float] | None], above: float) -> str | None:
    """The quota that one of these costs would fill the most, if that is more than this share of its amount."""
    shares = [
        ((use.used + (cost or {}).get(name, 1)) / use.amount, name) for name, use in quotas.items() for cost in costs
    ]
    return max(shares)[1] if shares and max(shares)[0] > above else None


def why_oversized(keys: Keys, short_id: str) -> Plan[str | None]:
    """As in "weighs 8, and the budget is 4". None unless the job waits, and is too large for the limits in force."""
    reply = yield from call("why_oversized", keys, {"id": short_id}, durable=False)
    return _describe(reply["over_limit"].decode()) if reply["over_limit"] else None


def _describe(over_limit: str) -> str:
    limit, *numbers = over_limit.split()
    needed, most = (f"{float(number):,.14g}" for number in numbers)
    if limit.startswith("quota:"):
        return f"costs {needed} of the quota {limit.removeprefix('quota:')!r}, whose amount is {most}"
    whose = "its key's" if limit == "key" else "the"
    return f"weighs {needed}, and {whose} budget is {most}"
