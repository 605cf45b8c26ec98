"""Plans that store flows and read them; lua/flows/lib/nodes.lua gives the form."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgpack

from fleet.errors import FleetError, PayloadTooLarge, Unavailable
from fleet.model.flows import FLOW_MARK
from fleet.store import blobs, outbox
from fleet.store.calls import Reply, Request, call
from fleet.store.jobs import Submitted
from fleet.store.keys import Keys
from fleet.transport.plans import Plan

MOST_AWAITED = 500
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


class _Part(NamedTuple):
    """What one script stores."""

    ids: list[str]
    nodes: list[bytes]
    calls: list[bytes]


def _parts(flows: Iterable[StoredFlow]) -> Iterator[_Part]:
    part, size = _Part([], [], []), 0
    for flow in flows:
        for number, each in enumerate(flow.calls):
            if len(part.ids) == _MOST_NODES or size >= _MOST_BYTES:
                yield part
                part, size = _Part([], [], []), 0
            part.ids.append(f"{flow.ref}~{number}")
            part.nodes.append(flow.nodes[number])
            part.calls.append(each)
            size += len(each)
    yield part


def _send(script: str, keys: Keys, part: _Part, arguments: Mapping[str, Any], uploads: blobs.Uploads) -> Plan[Reply]:
    calls = part.calls.copy()
    for place, each in enumerate(calls):
        if len(each) > blobs.MAX_INLINE:
            options, _, whole = each.partition(b"\n")
            calls[place] = b"%b\n%b" % (options, blobs.upload_arguments(uploads, place + 1, whole))
    given = {**arguments, "ids": part.ids, "nodes": part.nodes, "calls": calls, "uploads": uploads.argument}
    return call(script, keys, given, before=uploads.commands, takes_over=True)


def _store(keys: Keys, flows: Iterable[StoredFlow], accepting: Mapping[str, Any] | None) -> Plan[Reply]:
    """With `accepting`, which are the arguments of submit_flow.lua, that script gets the last part."""
    parts = list(_parts(flows))
    sends = [partial(_send, "store_flow", keys, part, {"is_new_work": bool(accepting)}) for part in parts]
    if accepting:
        sends[-1] = partial(_send, "submit_flow", keys, parts[-1], accepting)
    done = 0
    while done < len(sends):
        reply = yield from blobs.with_uploads(keys, sends[done])
        if accepting and reply["refusal"]:
            raise PayloadTooLarge(reply["refusal"].decode())
        done = 0 if reply["is_lost"] else done + 1
    return reply


def stage(keys: Keys, *flows: StoredFlow) -> Plan[None]:
    """Stores flows that tasks have returned, for their settlements to accept."""
    yield from _store(keys, flows, None)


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
    try:
        reply = yield from _store(keys, [flow], arguments | {"ref": flow.ref, "options": json.dumps(options)})
    except (PayloadTooLarge, Unavailable):
        # Its first parts may be what has filled Redis. If they cannot be deleted now, they are in ten minutes.
        if len(flow.calls) > _MOST_NODES or sum(map(len, flow.calls)) >= _MOST_BYTES:
            with contextlib.suppress(Unavailable):
                yield from outbox.flush_after(keys, (yield from call("drop_flow", keys, {"ref": flow.ref})))
        raise
    if not reply["relay_is_told"]:
        yield from outbox.flush_after(keys, reply)
    return Submitted(reply["letters"].decode())


def expect_steps(keys: Keys, home: str) -> Plan[int]:
    """Returns how many steps wait for room in this profile's queue."""
    reply = yield from call("expect_steps", keys, {"home": home}, durable=False, takes_over=True)
    return reply["pending"]  # type: ignore[no-any-return]


def await_steps(keys: Keys, short_ids: list[str]) -> Plan[bool]:
    """Says that a caller waits for the steps of any flows among these jobs. Returns whether that moved any ahead."""
    is_news, to_tell = False, {keys.profile: short_ids}
    while to_tell:
        profile = next(iter(to_tell))
        arguments = {"ids": to_tell.pop(profile)[:MOST_AWAITED]}
        # The steps in other profiles must not wait for one that cannot be reached.
        with contextlib.suppress(FleetError):
            reply = yield from call("await_steps", keys.of(profile), arguments, durable=False)
            is_news = is_news or bool(reply["is_news"])
            for step in reply["steps"]:
                its_profile, short_id = step.decode().split()
                to_tell.setdefault(its_profile, []).append(short_id)
    return is_news
