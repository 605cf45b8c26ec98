"""Decodes the values that go from step to step; lua/flows/lib/values.lua gives their forms.

Once the store has fetched what a value refers to, it is a single "=" or "!" value, or else "[" and a whole tree from
the top, in MessagePack: a number for each list, followed by that many items, and bytes for each single value.
"""

from typing import Any

import msgpack

from fleet.codec import Codec
from fleet.errors import DecodeError, DefinitionMismatch
from fleet.model.damage import decoding
from fleet.model.records import ErrorInfo, State, as_exception

# It stands for a value that Redis no longer has.
MISSING = b"?"

_FAILURE, _LIST = b"!["

Tree = bytes | list["Tree"]


def pack(tree: Tree) -> bytes:
    if isinstance(tree, bytes):
        return tree
    parts, unread, packer = [b"["], list[Tree]([tree]), msgpack.Packer()
    while unread:
        if isinstance(item := unread.pop(), list):
            parts.append(packer.pack(len(item)))
            unread += reversed(item)
        else:
            parts.append(item[1:] if item[0] == _LIST else packer.pack(item))
    return b"".join(parts)


def read(data: bytes | memoryview, codec: Codec, what: str) -> Any:
    """Each value is decoded with the classes of the task that returned it, or else with those of `codec`."""
    with decoding(f"{what} cannot be decoded: it is damaged"):
        return _read_list(data, codec, what) if data and data[0] == _LIST else _read_one(bytes(data), codec, {}, what)


def _read_list(data: bytes | memoryview, codec: Codec, what: str) -> Any:
    items = msgpack.Unpacker(max_buffer_size=len(data))
    items.feed(memoryview(data)[1:])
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
    if any(len(filled) != count for filled, count in unfilled):
        raise DecodeError(f"{what} cannot be decoded: some of its items are missing")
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
