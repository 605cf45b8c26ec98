"""Finds out what a list or a dict holds, with no Python code run for each item.

msgspec writes it into a buffer that cannot grow, which stops a value that is huge or holds itself many times over.
The types are then checked a level at a time, since msgspec would write a tuple or a date as something else.
"""

import gc
import sys
from collections import defaultdict
from itertools import chain
from typing import Any, NamedTuple

import msgpack
import msgspec

from fleet.codec import instances, tables
from fleet.codec.standard import FORMS

MIN_INT, MAX_INT = -(2**63), 2**64 - 1

# What `glance` gives in place of a size.
NOT_PLAIN, TOO_MANY = -1, -2
# Up to about this many items, a glance is quicker than a survey.
_FEW = 32

_PLAIN = frozenset({type(None), bool, int, float, str, bytes, list, dict})
# These need a tag, which the writer adds by itself.
COLLECTIONS = frozenset({tuple, set, frozenset})
_KNOWN = _PLAIN | COLLECTIONS
_CONTAINERS = COLLECTIONS | {list, dict}
# msgpack writes these without asking, even in its strict mode.
_UNCHECKED = frozenset({bytearray, memoryview, msgpack.ExtType, msgpack.Timestamp})
_WITHOUT_ITEMS = {kind for kind, form in FORMS.items() if not form.has_contents} - COLLECTIONS - _UNCHECKED

_FIRST_BUFFER = 16 * 1024
_LAST_BUFFER = 16 * 1024 * 1024
# No MessagePack value starts with this byte.
_UNUSED = b"\xc1"
_UNUSED_END = _UNUSED * 4096
# Before Python 3.12, only the recursion limit keeps msgspec from running off the stack in a very deep value.
SAFE_RECURSION = 10_000 if sys.version_info < (3, 12) else sys.maxsize

# Any built-in function that gives a small value would do. While one written in Python ran, another thread could change
# the list that msgspec is in the middle of.
_encoder = msgspec.msgpack.Encoder(enc_hook=callable)


class Survey(NamedTuple):
    # The encoded value, if it has only MessagePack's own types.
    data: bytes | None
    # The bytes that it takes at the least, apart from `others`.
    size: int
    # The items that are neither plain nor collections, in lists of one class, each with how many levels down it is.
    others: list[tuple[int, list[Any]]]


class Overflow(Exception):
    """The value needs more than the largest buffer."""


def glance(values: list[Any], max_depth: int, others: list[Any] | None = None) -> int:
    """The bytes that a few plain values take at the least. It adds their items to `values`, as it gets to them.

    If it is given `others`, it puts there the standard values that hold no items, such as dates, and goes on.
    """
    size = 0
    for value in values:
        kind = type(value)
        if kind is str or kind is bytes:
            size += len(value)
        elif kind is int and MIN_INT <= value <= MAX_INT:
            continue
        elif kind is list or kind is dict:
            # Each level adds an item, so to bound the items is to bound the depth.
            if (count := len(values) + len(value)) > _FEW or count > max_depth:
                return TOO_MANY
            size += len(value)
            values += value
            if kind is dict:
                values += value.values()
        elif kind is float:
            size += 8
        elif not (value is None or kind is bool):
            if others is None or kind not in _WITHOUT_ITEMS:
                return NOT_PLAIN
            others.append(value)
    return size


def may_be_table(items: list[Any]) -> bool:
    return len(items) >= tables.MIN_ROWS and type(items[0]) not in _KNOWN


def survey(value: object, max_depth: int, max_bytes: int) -> Survey | None:
    """None if the value has to be taken item by item, which also finds anything that is wrong with it."""
    if (data := _write(value, max_bytes)) is None:
        return None
    # Its first byte has been counted as an item of whatever holds it.
    holders, level, is_plain, size = [value], _contents(value), True, len(data) - 1
    others = []
    for depth in range(1, max_depth):
        if not _PLAIN.issuperset(map(type, level)):
            by_kind = defaultdict(list)
            for item in level:
                by_kind[type(item)].append(item)
            if not _UNCHECKED.isdisjoint(by_kind):
                return None
            level, is_plain = [], False
            for kind, items in by_kind.items():
                if kind in _CONTAINERS:
                    level += items
                elif kind not in _PLAIN:
                    if len(items) >= tables.MIN_ROWS and instances.has_fields(kind) and _has_table(holders):
                        return None
                    others.append((depth, items))
                    size -= len(_encoder.encode(items))
        holders, level = level, _contents(*level)
        if not level:
            return Survey(bytes(data) if is_plain else None, max(size, 0), others)
    return None


def _has_table(values: list[Any]) -> bool:
    return any(type(value) is list and may_be_table(value) for value in values)


def _write(value: object, max_bytes: int) -> bytearray | None:
    if sys.getrecursionlimit() > SAFE_RECURSION:
        return None
    size = _FIRST_BUFFER
    while True:
        buffer = bytearray(_UNUSED) * size
        try:
            # A bytearray cannot be resized while there is a view of it.
            with memoryview(buffer):
                _encoder.encode_into(value, buffer)
            return buffer
        except BufferError:
            # What did not fit is one long string. Those are cheap to take one by one, and would be copied here.
            if buffer.endswith(_UNUSED_END):
                return None
        except Exception:
            return None
        if size >= min(max_bytes, _LAST_BUFFER):
            raise Overflow
        size *= 4


def _contents_by_iterating(*items: Any) -> list[Any]:
    containers = [item for item in items if type(item) in _CONTAINERS]
    return list(chain(*containers, *[item.values() for item in containers if type(item) is dict]))


class _Probe:
    def __init__(self) -> None:
        self.item = 1


# The garbage collector lists all that containers hold, but for the keys of a dict whose keys are all exactly `str`.
# Some releases of Python leave out the values in the `__dict__` of an instance.
_contents = gc.get_referents if gc.get_referents(vars(_probe := _Probe())) == [1] else _contents_by_iterating
