"""Reads single nodes of flows, without their whole tree; lua/flows/lib/nodes.lua gives the form."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fleet.store.formats import job_id
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, plain

_PAGE = 1000
_JOB_KINDS = ("step", "then", "handler")


class Head(NamedTuple):
    state: str
    kind: str
    parent: str
    details: str


class Node(NamedTuple):
    # The flow's home.
    profile: str
    ref: str
    number: int = 0
    # Its parent goes on as soon as it has ended.
    is_next: bool = True


@dataclass
class _Children:
    """There may be a million, of which few are read."""

    parent: Node
    first: int
    end: int

    def __iter__(self) -> Iterator[Node]:
        profile, ref, *_ = self.parent
        return (Node(profile, ref, number, number == self.first) for number in range(self.first, self.end))


def read_heads(keys: Keys, ids: Sequence[str]) -> Plan[list[Head | None]]:
    """For each node all of its record but the value, or None if it is not there."""
    heads: list[Head | None] = []
    for start in range(0, len(ids), _PAGE):
        records = yield plain(b"HMGET", keys.named("flow_nodes"), *ids[start : start + _PAGE])
        heads += [Head(*each.partition(b"\n")[0].decode().split(" ", 3)) if each else None for each in records]
    return heads


def look_into(keys: Keys, nodes: Sequence[Node]) -> Plan[list[Iterable[Node | str] | None]]:
    """For each node, the nodes or the job that it waits for; or None if the flow is about to move on by itself."""
    heads = yield from read_heads(keys, [f"{node.ref}~{node.number}" for node in nodes])
    return [_waited_for(node, head) if head else None for node, head in zip(nodes, heads, strict=True)]


def _waited_for(node: Node, head: Head) -> Iterable[Node | str] | None:
    state, kind, _, text = head
    if kind == "flow":
        return [node._replace(number=1)] if state in ("live", "halted") else None
    if state != "started":
        return () if state in ("succeeded", "failed", "stopped") and not node.is_next else None
    if kind in _JOB_KINDS:
        return [job_id(text.split(" ")[1], f"{node.ref}~{node.number}")]
    details = json.loads(text)
    end = details["first"] + details["count"] if kind.endswith("group") else 0
    return _Children(node, details["cursor"], max(end, details["cursor"] + 1))


def flow_of(keys: Keys, step_id: str) -> Plan[str | None]:
    """The id of the job whose flow has this step, if this profile is its home."""
    profile, _, short_id = step_id.partition(":")
    flow, step = yield from read_heads(keys, [f"{short_id.partition('~')[0]}~0", short_id])
    if not (flow and step) or step.kind not in _JOB_KINDS or step.details.split(" ")[1] != profile:
        return None
    job = json.loads(flow.details).get("job")
    return job_id(keys.profile, job) if job else None
