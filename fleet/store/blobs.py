"""Writes and reads large arguments, results and window items with plain commands, so that Lua never copies them."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from fleet.model import envelope
from fleet.store.keys import Keys
from fleet.transport.plans import Plan, Refusal, T, Word, plain
from fleet.util.ids import new_ids

# Anything larger is stored as a blob. Up to here, a copy through Lua costs less than the extra commands would.
MAX_INLINE = 32 * 1024


class Uploads:
    """The blobs that go with one call of a script; see lua/core/blobs.lua."""

    def __init__(self, keys: Keys, *, allowed: bool = True) -> None:
        self._keys = keys
        self._allowed = allowed
        self._names: dict[str, str] = {}
        self._fields: list[Word] = []

    def add(self, label: str, data: bytes) -> str | None:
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


def upload_arguments(uploads: Uploads, short_id: str, whole: bytes) -> bytes:
    """The envelope to store in the job's record."""
    if len(whole) <= MAX_INLINE:
        return whole
    fields, arguments = envelope.split(whole)
    name = uploads.add(short_id, arguments)
    return envelope.join(fields | {"blob": name, "bytes": len(arguments)}, b"") if name else whole


def upload_items(uploads: Uploads, items: Sequence[bytes]) -> list[bytes]:
    """The payloads to give to a script that stores window items."""
    return [b"" if uploads.add(str(place), item) else item for place, item in enumerate(items, 1)]


def read(keys: Keys, names: Sequence[Word]) -> Plan[list[bytes | None]]:
    return (yield plain(b"HMGET", keys.named("blobs"), *names)) if names else []


def size_apart(stored: bytes) -> int:
    """How many bytes of arguments a stored envelope refers to."""
    fields = envelope.split(stored)[0]
    size: int = fields.get("window", fields).get("bytes", 0)
    return size


def read_arguments(keys: Keys, stored: Sequence[tuple[str, bytes]]) -> Plan[list[bytes]]:
    """Takes the ids and stored envelopes of jobs whose arguments are apart, and returns the whole envelopes.

    Arguments that are gone, as the job has ended meanwhile, stay empty. No task can be called with those.
    """
    jobs = [(short_id, envelope.split(each)[0]) for short_id, each in stored]
    windows = [fields["window"] for _, fields in jobs if "window" in fields]
    names = [f"{each['buffer']}/{int(each['first']) + n}" for each in windows for n in range(each["count"])]
    items = iter((yield from _read_items(keys, names)))
    blobs = iter((yield from read(keys, [fields["blob"] for _, fields in jobs if "blob" in fields])))
    whole = []
    for short_id, fields in jobs:
        kept = {"headers": fields["headers"]} if "headers" in fields else {}
        if window := fields.get("window"):
            its_items = [next(items) for _ in range(window["count"])]
            whole.append(_window_envelope(kept, f"{keys.profile}:{short_id}", window, its_items))
        else:
            whole.append(envelope.join(kept, ("blob" in fields and next(blobs)) or b""))
    return whole


def _read_items(keys: Keys, fields: list[str]) -> Plan[list[bytes | None]]:
    """lua/windows/lib/items.lua gives their form."""
    stored: list[bytes | None] = (yield plain(b"HMGET", keys.named("items"), *fields)) if fields else []
    tails = [item and item.lstrip(b"0123456789") for item in stored]
    blobs = iter((yield from read(keys, [tail[1:] for tail in tails if tail and tail.startswith(b":")])))
    return [tail and (next(blobs) if tail.startswith(b":") else tail[1:]) for tail in tails]


def _window_envelope(fields: dict[str, Any], ref: str, window: dict[str, Any], items: list[bytes | None]) -> bytes:
    new, present = items[window["overlap"] :], [item for item in items if item is not None]
    # Half a script can have deleted an overlap that was done with.
    if None in new:
        return envelope.join(fields, b"")
    key = window["buffer"].partition("/")[2].partition("@")[0]
    described = {"ref": ref, "key": key, "overlap": len(present) - len(new), "lengths": list(map(len, present))}
    return envelope.join(fields | {"window": described}, b"".join(present))
