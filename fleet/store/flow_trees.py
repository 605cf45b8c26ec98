"""Reads how the steps of a flow stand."""

import json
from typing import Any

from fleet.model.flows import StepInfo
from fleet.model.records import State
from fleet.store.flow_nodes import Head, read_heads
from fleet.store.formats import job_id
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, plain

_STATES = {
    "waiting": State.PENDING,
    "started": State.RUNNING,
    "succeeded": State.SUCCEEDED,
    "failed": State.FAILED,
    "cancelling": State.CANCELLED,
    "stopped": State.CANCELLED,
}
_KINDS: dict[str, Any] = {
    "chain": "chain",
    "group": "group",
    "lenient_group": "group",
    "on_failure": "on_failure",
}
# Which children are worth most to a reader who cannot have them all.
_RANKS = {"failed": 0, "started": 1}


def read(keys: Keys, short_id: str, limit: int | None) -> Plan[StepInfo | None]:
    """Of each node it keeps `limit` children at most: those that failed, then those under way, then the first."""
    if (ref := (yield plain(b"HGET", keys.named("flow_nodes"), f"job {short_id}"))) is None:
        return None
    heads = yield from _read_heads(keys, ref.decode(), [0, 1])
    if len(heads) < 2:
        return None
    children, level = dict[int, list[int]](), [1]
    while level:
        details = {number: json.loads(heads[number].details) for number in level if heads[number].kind in _KINDS}
        ranges = {number: range(each["first"], each["first"] + each["count"]) for number, each in details.items()}
        heads |= yield from _read_heads(keys, ref.decode(), [child for each in ranges.values() for child in each])
        for number, numbers in ranges.items():
            ranked = sorted(filter(heads.__contains__, numbers), key=lambda child: _RANKS.get(heads[child].state, 2))
            children[number] = sorted(ranked[:limit])
        level = [child for number in ranges for child in children[number]]

    def describe(number: int) -> StepInfo:
        stored, kind, _, details = heads[number]
        state = _STATES[stored]
        if heads[0].state == "cancelled" and not state.ended:
            state = State.CANCELLED
        if kind in _KINDS:
            inside = tuple(map(describe, children[number]))
            return StepInfo(_KINDS[kind], state, children=inside, count=json.loads(details)["count"])
        _, profile, task = details.split(" ")
        return StepInfo("step", state, job_id(profile, f"{ref.decode()}~{number}"), profile, task)

    return describe(1)


def _read_heads(keys: Keys, ref: str, numbers: list[int]) -> Plan[dict[int, Head]]:
    """Of those nodes that are there."""
    heads = yield from read_heads(keys, [f"{ref}~{number}" for number in numbers])
    return {number: head for number, head in zip(numbers, heads, strict=True) if head}
