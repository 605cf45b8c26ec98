"""Plans that write and read the items of a generator task. lua/streams/ says how they are stored."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fleet.errors import UnknownProfile
from fleet.store import blobs
from fleet.store.calls import Reply, call
from fleet.store.keys import Keys
from fleet.transport.plans import Plan

Ending = Literal["", "closed", "in_result"]


class Readers(NamedTuple):
    """What a task learns from a write."""

    # Why it must stop, as in `Stopped.reason`.
    refused: str
    taken: int
    any: bool
    owned: bool


class Page(NamedTuple):
    """What a reader learns from a read; see lua/streams/read_stream.lua."""

    run: bytes = b""
    task: str = ""
    written: int = 0
    # The position of each chunk's first item, and its items as one encoded list.
    chunks: Sequence[tuple[int, bytes]] = ()
    found: bool = False
    broken: bool = False
    closed: bool = False
    in_result: bool = False
    waits: bool = False
    running: bool = False
    ended: bool = False


_FLAGS = Page._fields[Page._fields.index("found") :]


def items_channel(keys: Keys, short_id: str) -> bytes:
    return keys.named(f"items:{short_id}")


def readers_channel(keys: Keys, short_id: str) -> bytes:
    return keys.named(f"readers:{short_id}")


def write(
    keys: Keys,
    short_id: str,
    token: bytes,
    first: int,
    count: int = 0,
    data: bytes = b"",
    *,
    keep_from: int = 0,
    waits: bool = False,
    ending: Ending = "",
    in_message: bool = False,
) -> Plan[Readers | None]:
    """Returns None if nothing was written, since Redis is full and the stream has no reader."""
    arguments = {"id": short_id, "token": token, "first": first, "count": count, "keep_from": keep_from}
    arguments |= {"waits": waits, "ending": ending, "in_message": in_message}

    def send(uploads: blobs.Uploads) -> "Plan[Reply]":
        blob = uploads.add("items", data)
        stored = {"data": b"" if blob else data, "blob": blob or "", "uploads": uploads.argument}
        return call("write_stream", keys, arguments | stored, before=uploads.commands)

    reply = yield from blobs.with_uploads(keys, send)
    if reply.get("is_full"):
        return None
    refused = (reply.get("refused") or b"").decode()
    return Readers(refused, reply.get("taken") or 0, bool(reply.get("has_reader")), bool(reply.get("owned")))


def read(
    keys: Keys, short_id: str, run: bytes, taken: int, start: int | None, *, owned: bool = False, leaves: bool = False
) -> Plan[Page]:
    """With no `start`, it only says where the reader is."""
    arguments = {"id": short_id, "run": run, "taken": taken, "from": "" if start is None else start}
    try:
        reply = yield from call("read_stream", keys, arguments | {"owned": owned, "leaves": leaves})
    except UnknownProfile:
        return Page()
    stored = reply.get("chunks") or []
    apart = iter((yield from keys.read("blobs", [data[1:] for data in stored[1::2] if data.startswith(b":")])))
    chunks = []
    for first, data in zip(stored[::2], stored[1::2], strict=True):
        # The task may have deleted a blob meanwhile, if another reader is far ahead.
        if (items := next(apart) if data.startswith(b":") else data[1:]) is None:
            break
        chunks.append((first, items))
    flags = {name: bool(reply.get(name)) for name in _FLAGS}
    return Page(reply.get("run") or b"", (reply.get("task") or b"").decode(), reply.get("count") or 0, chunks, **flags)
