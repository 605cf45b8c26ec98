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


def look_into(keys: Keys, nodes: Sequence[Node]) -> Plan[list[Iterable[Node | str] | None]]:
    """For each node, the nodes or the job that it waits for; or None if the flow is about to move on by itself."""
    records: list[bytes | None] = []
    for start in range(0, len(nodes), _PAGE):
        fields = (f"{node.ref}~{node.number}" for node in nodes[start : start + _PAGE])
        records += yield plain(b"HMGET", keys.named("flow_nodes"), *fields)
    return [_waited_for(node, record) if record else None for node, record in zip(nodes, records, strict=True)]


def _waited_for(node: Node, record: bytes) -> Iterable[Node | str] | None:
    state, kind, _, text = _head(record)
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
    flow, step = yield plain(b"HMGET", keys.named("flow_nodes"), f"{short_id.partition('~')[0]}~0", short_id)
    if not (flow and step) or _head(step)[1] not in _JOB_KINDS or _head(step)[3].split(" ")[1] != profile:
        return None
    job = json.loads(_head(flow)[3]).get("job")
    return job_id(keys.profile, job) if job else None


def _head(record: bytes) -> list[str]:
    """A node's state, kind, parent and details."""
    return record.partition(b"\n")[0].decode().split(" ", 3)
