"""Plans that store flows and read them; lua/flows/lib/nodes.lua gives the form."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgpack

from fleet.model.flows import FLOW_MARK
from fleet.store import blobs, outbox
from fleet.store.calls import Reply, Request, call
from fleet.store.jobs import Submitted
from fleet.store.keys import Keys
from fleet.transport.plans import Plan

_MOST_NODES = 1000
_MOST_BYTES = 256 * 1024


class StoredFlow(NamedTuple):
    ref: str
    # By number, each node's record, and its call or b"".
    nodes: list[bytes]
    calls: list[bytes]

    def pack(self) -> bytes:
        return b"%c%b" % (FLOW_MARK, msgpack.packb(self))

    @classmethod
    def unpack(cls, data: bytes) -> "StoredFlow":
        return cls(*msgpack.unpackb(memoryview(data)[1:]))


def _parts(flow: StoredFlow) -> Iterator[range]:
    start = size = 0
    for end, each in enumerate(flow.calls, 1):
        size += len(each)
        if end - start == _MOST_NODES or size >= _MOST_BYTES or end == len(flow.calls):
            yield range(start, end)
            start, size = end, 0


def _send(
    script: str, keys: Keys, flow: StoredFlow, part: range, arguments: Mapping[str, Any], uploads: blobs.Uploads
) -> Plan[Reply]:
    calls = flow.calls[part.start : part.stop]
    for place, each in enumerate(calls):
        if len(each) > blobs.MAX_INLINE:
            options, _, whole = each.partition(b"\n")
            calls[place] = b"%b\n%b" % (options, blobs.upload_arguments(uploads, place + 1, whole))
    nodes = {"ref": flow.ref, "first": part.start, "nodes": flow.nodes[part.start : part.stop], "calls": calls}
    given = {**arguments, **nodes, "uploads": uploads.argument}
    return call(script, keys, given, before=uploads.commands, takes_over=True)


def _store(
    keys: Keys, flow: StoredFlow, last_script: str, last_arguments: dict[str, Any], *, is_new: bool
) -> Plan[Reply]:
    *parts, last = _parts(flow)
    sends = [partial(_send, "store_flow", keys, flow, part, {"is_new_work": is_new}) for part in parts]
    sends.append(partial(_send, last_script, keys, flow, last, last_arguments))
    done = 0
    while done < len(sends):
        reply = yield from blobs.with_uploads(keys, sends[done])
        done = 0 if reply["is_lost"] else done + 1
    return reply


def stage(keys: Keys, flow: StoredFlow) -> Plan[None]:
    """Stores a flow that a task has returned, for its settlement to accept."""
    yield from _store(keys, flow, "store_flow", {"is_new_work": False}, is_new=False)


def submit(
    keys: Keys,
    request: Request,
    flow: StoredFlow,
    short_id: str,
    task: str,
    envelope: bytes,
    options: Mapping[str, Any],
) -> Plan[Submitted]:
    """lua/flows/submit_flow.lua lists the options."""
    arguments = {"sender": request[0], "number": request[1], "id": short_id, "task": task, "envelope": envelope}
    reply = yield from _store(keys, flow, "submit_flow", arguments | {"options": json.dumps(options)}, is_new=True)
    if not reply["relay_is_told"]:
        yield from outbox.flush_after(keys, reply)
    return Submitted(reply["letters"].decode())


def expect_steps(keys: Keys, home: str) -> Plan[int]:
    """Returns how many steps wait for room in this profile's queue."""
    reply = yield from call("expect_steps", keys, {"home": home}, durable=False, takes_over=True)
    return reply["pending"]  # type: ignore[no-any-return]
