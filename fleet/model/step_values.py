"""Decodes the values that go from step to step; lua/flows/lib/values.lua gives their forms.

Once the store has fetched what a value refers to, it is either a single "=" or "!" value, or a MessagePack array of a
whole tree from the top: a number for each list, followed by that many items.
"""

from typing import Any

import msgpack

from fleet.codec import Codec
from fleet.errors import DecodeError, DefinitionMismatch
from fleet.model.records import ErrorInfo, State, as_exception

# It stands for a value that Redis no longer has.
MISSING = b"?"

_FAILURE = ord("!")


def pack(items: list[bytes | int]) -> bytes:
    return items[0] if len(items) == 1 and isinstance(items[0], bytes) else msgpack.packb(items)


def read(data: bytes | memoryview, codec: Codec, what: str) -> Any:
    """Each value is decoded with the classes of the task that returned it, or else with those of `codec`."""
    items = [bytes(data)] if bytes(data[:1]) in b"=!?" else msgpack.unpackb(data)
    codecs: dict[bytes, Codec] = {}
    top: list[Any] = []
    unfilled = [(top, 1)]
    for item in items:
        while len(unfilled[-1][0]) == unfilled[-1][1]:
            unfilled.pop()
        if type(item) is int:
            unfilled[-1][0].append(inner := list[Any]())
            unfilled.append((inner, item))
        else:
            unfilled[-1][0].append(_read_one(item, codec, codecs, what))
    return top[0]


def _read_one(item: bytes, codec: Codec, codecs: dict[bytes, Codec], what: str) -> Any:
    head, _, body = item.partition(b"\n")
    if not body:
        raise DecodeError(f"{what} is no longer in Redis: its step or its flow has been forgotten")
    if head[0] == _FAILURE:
        state, job_id, _ = head[1:].decode().split(" ")
        return as_exception(ErrorInfo.from_bytes(body), job_id, State(state))
    if head not in codecs:
        codecs[head] = codec.of_task(*head[1:].decode().split(" ")) if codec.of_task else codec
    try:
        return codecs[head].decode(body, what)
    except DefinitionMismatch:
        return codec.decode(body, what)
