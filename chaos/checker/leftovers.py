"""Once all work has ended, Redis may hold only each profile's totals, and what it has a date to forget."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from chaos.checker.findings import Findings, Violation
from chaos.nodes import Node

# A worker that dies before its next heartbeat stays in `idle` until a submit tries to wake it.
_LASTING = {"state", "timings", "task_totals", "idle"}
# Each of these holds its own dates, or is emptied by the next maintenance.
_DATED = {
    "expiry",
    "dead",
    "dedup_times",
    "worker_times",
    "waiter_times",
    "domains",
    "demand",
    "awaited",
    "awaited_groups",
    "item_ids",
    "uploads",
    "buffer_expiry",
    "window_deletions",
    "staged_flows",
    "stream_deletions",
}
MAY_STAY = _LASTING | _DATED
_ENDED_WINDOWS = ("expiry", "dead", "window_deletions")
_ENDED_FLOWS = ("expiry", "dead", "staged_flows")
# And each member of these must be named by one of those. Any other key must be gone.
_DATED_BY = {
    "outcomes": ("expiry", "dead"),
    "finished": ("expiry", "dead"),
    "jobs": ("expiry", "dead"),
    "checkpoints": ("expiry", "dead"),
    "attempt_history": ("expiry", "dead"),
    "dead_summaries": ("dead",),
    "expired": ("expiry",),
    "read": ("expiry",),
    "unreported": ("expiry", "dead"),
    "on_error_taken": ("expiry", "dead"),
    "streams": ("expiry", "dead"),
    "stream_chunks": ("expiry", "dead"),
    "stream_data": ("expiry", "dead"),
    "windows": _ENDED_WINDOWS,
    "window_ranges": _ENDED_WINDOWS,
    "flow_nodes": _ENDED_FLOWS,
    "flow_calls": _ENDED_FLOWS,
    "dedup": ("dedup_times",),
    "workers": ("worker_times",),
    "waiters": ("waiter_times",),
    "buffers": ("buffer_expiry",),
    "items": (*_ENDED_WINDOWS, "buffer_expiry"),
    "blobs": (*_ENDED_WINDOWS, "buffer_expiry", "staged_flows", "uploads"),
    "blob_links": (*_ENDED_WINDOWS, "buffer_expiry", "staged_flows"),
}
# The hash that has each kind of owner of a blob.
_BLOB_OWNERS = {"job": "jobs", "result": "outcomes", "item": "items", "call": "flow_calls"}
_SLOTS = {"leases", "reserved", "lease_records", "running"}
# Arguments of over 32 KiB are stored apart, so that no script copies them.
_LARGEST_RECORD = 36 * 1024


def check_keys(node: Node, findings: Findings) -> None:
    for key in node.client.scan_iter():
        prefix, _, name = key.rpartition(":")
        if key == "fleet:profiles" or name in MAY_STAY:
            continue
        dated = {member for index in _DATED_BY.get(name, ()) for member in _members(node, f"{prefix}:{index}")}
        if left := [member for member in _owners(node, prefix, name) if member not in dated]:
            kind = Violation.SLOT_LEFT if name in _SLOTS else Violation.KEY_LEFT
            findings.add(kind, f"{key} has {len(left)} left, such as {left[0]}")


def check_record_sizes(node: Node, findings: Findings) -> None:
    """Of the jobs that are still stored, which are those that ended without success."""
    for key in node.client.scan_iter("*:jobs"):
        for job in _members(node, key):
            if (size := node.call("HSTRLEN", key, job)) > _LARGEST_RECORD:
                findings.add(Violation.LARGE_RECORD, f"{key} has {size:,} bytes for job {job}")


def check_step_outcomes(nodes: Sequence[Node], findings: Findings) -> None:
    """The outcome of a step goes with its flow, which may be on another shard."""

    def members(name: str) -> set[str]:
        return {each for node in nodes for key in node.client.scan_iter(f"*:{name}") for each in _members(node, key)}

    if left := {job for job in members("outcomes") if "~" in job} - members("flow_nodes"):
        findings.add(
            Violation.KEY_LEFT, f"{len(left)} outcomes of steps have outlasted their flows, such as {min(left)}"
        )


def _owners(node: Node, prefix: str, name: str) -> Iterator[str]:
    """For each member of a key, the job or the buffer whose end it goes with; or the member, if there is none."""
    owner_of: dict[Any, Any] = node.client.hgetall(f"{prefix}:blob_links") if "blob" in name else {}
    for member in _members(node, f"{prefix}:{name}"):
        owner = member if " " in member else owner_of.get(member, member)
        kind, _, field = owner.rpartition(" ")
        if name.startswith("stream_") or owner.startswith("chunk "):
            yield owner.removeprefix("chunk ").split()[0]
        elif (
            "blob" in name and kind in _BLOB_OWNERS and not node.client.hexists(f"{prefix}:{_BLOB_OWNERS[kind]}", field)
        ):
            yield f"the blob of {kind} {field}"
        elif kind == "call" or (name.startswith("flow_") and not kind):
            yield _flow_owner(node, prefix, field)
        else:
            yield _item_owner(node, prefix, field) if name == "items" or kind == "item" else field


def _flow_owner(node: Node, prefix: str, field: str) -> str:
    """The job of the flow that has this node, or the flow's ref if it was never accepted."""
    ref = field.partition("~")[0]
    stored = node.call("HGET", f"{prefix}:flow_nodes", f"{ref}~0")
    return str(json.loads(stored.partition("\n")[0].split(" ", 3)[3]).get("job", ref)) if stored else field


def _item_owner(node: Node, prefix: str, field: str) -> str:
    buffer, _, number = field.rpartition("/")
    for stored in _members(node, f"{prefix}:window_ranges"):
        its_buffer, first, end, job = stored.replace(" ", "/").rsplit("/", 3)
        if its_buffer == buffer and int(first, 16) <= int(number) < int(end, 16):
            return job
    # An idle buffer keeps its overlap, which begins at the first of its numbers.
    stored = node.call("HGET", f"{prefix}:buffers", buffer)
    return buffer if stored and int(stored.split()[1]) <= int(number) else field


def _members(node: Node, key: str) -> Iterator[str]:
    kind = node.call("TYPE", key)
    commands: dict[str, Any] = {"hash": ("HKEYS", key), "zset": ("ZRANGE", key, 0, -1)}
    for member in node.call(*commands[kind]) if kind in commands else [] if kind == "none" else [kind]:
        # Outcomes that are forgotten together share a member.
        yield from member.split() if key.endswith((":expiry", ":finished")) else [member]
