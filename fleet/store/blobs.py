"""Writes and reads large arguments, results and window items with plain commands, so that Lua never copies them."""

import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fleet.model import envelope
from fleet.store import step_values
from fleet.store.formats import job_id
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, Refusal, T, Word
from fleet.util.ids import new_ids

# Anything larger is stored as a blob. Up to here, a copy through Lua costs less than the extra commands would.
MAX_INLINE = 32 * 1024


class _Item(NamedTuple):
    # None if it is gone.
    data: bytes | None
    headers: dict[str, str]


class Uploads:
    """The blobs that go with one call of a script; see lua/core/blobs.lua."""

    def __init__(self, keys: Keys, *, allowed: bool = True) -> None:
        self._keys = keys
        self._allowed = allowed
        self._names: dict[str, str] = {}
        self._fields: list[Word] = []

    def add(self, label: str, data: bytes | memoryview) -> str | None:
        """Returns the name of the blob, or None if the data is to go as an argument of the script."""
        if not self._allowed or len(data) <= MAX_INLINE:
            return None
        name = self._names[label] = new_ids(1)[0]
        self._fields += name, data
        return name

    @property
    def argument(self) -> str:
        return json.dumps(self._names) if self._names else ""

    @property
    def commands(self) -> list[tuple[Word, ...]]:
        """To send just before the script. The blobs are listed first, so that they are deleted if it never comes."""
        if not self._names:
            return []
        listed = (word for name in self._names.values() for word in (b"0", name))
        return [(b"ZADD", self._keys.named("uploads"), *listed), (b"HSET", self._keys.named("blobs"), *self._fields)]


def with_uploads(keys: Keys, send: Callable[[Uploads], Plan[T]]) -> Plan[T]:
    """A full Redis refuses blobs, and must still take the results that drain its queue. They then go through Lua."""
    try:
        return (yield from send(Uploads(keys)))
    except Refusal as refusal:
        if refusal.code != "MISSING_UPLOAD":
            raise
    return (yield from send(Uploads(keys, allowed=False)))


def upload_arguments(uploads: Uploads, place: int, whole: bytes) -> bytes:
    """The envelope to store in the record of the job that has this place in its request, from 1."""
    if len(whole) <= MAX_INLINE:
        return whole
    start = whole.index(b"\n") + 1
    fields, arguments = envelope.split(whole[:start])[0], memoryview(whole)[start:]
    name = uploads.add(str(place), arguments)
    return envelope.join(fields | {"blob": name, "bytes": len(arguments)}, b"") if name else whole


def upload_items(uploads: Uploads, envelopes: Sequence[bytes]) -> list[bytes]:
    """The payloads to give to a script that stores window items. lua/windows/lib/items.lua gives their form."""
    payloads = []
    for place, whole in enumerate(envelopes, 1):
        start = whole.index(b"\n") + 1
        line, item = whole[:start] if start > 1 else b"", memoryview(whole)[start:]
        name = uploads.add(str(place), item)
        payloads.append(b"%b:%b" % (line, name.encode()) if name else b"".join((line, b" ", item)))
    return payloads


def size_apart(stored: bytes) -> int:
    """How many bytes of arguments a stored envelope refers to."""
    fields = envelope.split(stored)[0]
    # Only fetching shows the size of a step's arguments, and they may be on a shard that is down.
    size: int = sys.maxsize if "home" in fields else fields.get("window", fields).get("bytes", 0)
    return size


def read_arguments(keys: Keys, stored: Sequence[tuple[str, bytes]]) -> Plan[list[bytes]]:
    """Takes the ids and stored envelopes of jobs whose arguments are apart, and returns the whole envelopes.

    Arguments that are gone, as the job has ended meanwhile, stay empty. No task can be called with those.
    """
    jobs = [(short_id, envelope.split(each)[0]) for short_id, each in stored]
    windows = [fields["window"] for _, fields in jobs if "window" in fields]
    names = [f"{each['buffer']}/{int(each['first']) + n}" for each in windows for n in range(each["count"])]
    items = iter((yield from _read_items(keys, names)))
    blobs = iter((yield from keys.read("blobs", [fields["blob"] for _, fields in jobs if "blob" in fields])))
    whole = []
    for short_id, fields in jobs:
        if "home" in fields:
            whole.append((yield from _step_envelope(keys.of(fields["home"]), short_id, fields)))
        elif window := fields.get("window"):
            its_items = [next(items) for _ in range(window["count"])]
            whole.append(_window_envelope(job_id(keys.profile, short_id), window, its_items))
        else:
            whole.append(envelope.pack(("blob" in fields and next(blobs)) or b"", fields.get("headers")))
    return whole


def _step_envelope(home: Keys, short_id: str, stored: dict[str, Any]) -> Plan[bytes]:
    """Takes the keys of the profile that has the step's flow; see lua/flows/lib/calls.lua."""
    [call] = yield from home.read("flow_calls", [short_id])
    if call is None:
        return envelope.pack(b"")
    fields, arguments = envelope.split(call.partition(b"\n")[2])
    if "blob" in fields:
        del fields["bytes"]
        arguments = (yield from home.read("blobs", [fields.pop("blob")]))[0] or b""
    if failure := stored.get("failure"):
        fields["run"] = stored.get("run", 1)
        arguments += failure.encode()
    elif "input_at" in fields:
        ref, _, number = short_id.partition("~")
        [before] = yield from home.read("flow_nodes", [f"{ref}~{int(number) - 1}"])
        arguments += (yield from step_values.fetch(home, step_values.of_node(before))).data
    return envelope.join(fields, arguments)


def _read_items(keys: Keys, fields: list[str]) -> Plan[list[_Item]]:
    items: list[_Item] = []
    names = {}
    for stored in (yield from keys.read("items", fields)):
        rest, headers = stored and stored.lstrip(b"0123456789"), {}
        if rest and rest.startswith(b"{"):
            described, rest = envelope.split(rest)
            headers = described["headers"]
        if rest and rest.startswith(b":"):
            names[len(items)] = rest[1:]
        items.append(_Item(rest and rest[1:], headers))
    for place, data in zip(names, (yield from keys.read("blobs", list(names.values()))), strict=True):
        items[place] = items[place]._replace(data=data)
    return items


def _window_envelope(ref: str, window: dict[str, Any], items: list[_Item]) -> bytes:
    new = items[window["overlap"] :]
    if any(item.data is None for item in new):
        return envelope.pack(b"")
    # Half a script can have deleted an overlap that was done with.
    data = [item.data for item in items if item.data is not None]
    headers = [item.headers for item in items if item.data is not None]
    key = window["buffer"].partition("/")[2].partition("@")[0]
    described = {"ref": ref, "key": key, "overlap": len(data) - len(new), "lengths": list(map(len, data))}
    if any(headers):
        return envelope.join({"headers": headers[-1], "window": described | {"headers": headers}}, b"".join(data))
    return envelope.join({"window": described}, b"".join(data))
