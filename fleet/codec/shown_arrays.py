"""Stored NumPy values as the commands and the console show them, which takes no NumPy."""

import contextlib
import itertools
import math
import struct
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from fleet.codec import arrays, dtypes
from fleet.codec.classes import Parts

_ITEMS_SHOWN = 20
_NUMBERS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_TIMES = {"M": "datetime64", "m": "timedelta64"}
# The struct module's letters, by kind and size.
_LETTERS = {
    "b": {1: "?"},
    "i": {1: "b", 2: "h", 4: "i", 8: "q"},
    "u": {1: "B", 2: "H", 4: "I", 8: "Q"},
    "f": {2: "e", 4: "f", 8: "d"},
    "c": {8: "f", 16: "d"},
}
_NANOSECONDS = {"D": 86_400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}
_NOT_A_TIME = -(2**63)


class ShownArray:
    """It reads only the items that are asked for, so that the start of a large array is quick to show."""

    def __init__(self, shape: list[int], is_fortran: bool, dtype: str, item_at: Callable[[int], object] | None) -> None:
        """`item_at` is None if the array holds nothing, though its shape may be huge."""
        self._shape = shape
        self._dtype = dtype
        self._item_at = item_at
        self._steps = [math.prod(shape[:axis] if is_fortran else shape[axis + 1 :]) for axis in range(len(shape))]

    def tolist(self, axis: int = 0, start: int = 0) -> Any:
        if self._item_at is None:
            return []
        if axis == len(self._shape):
            return self._item_at(start)
        return [self.tolist(axis + 1, start + at * self._steps[axis]) for at in range(self._shape[axis])]

    def __repr__(self) -> str:
        if self._item_at is None or math.prod(self._shape) <= _ITEMS_SHOWN:
            items = repr(self.tolist())
        else:
            axes = [range(0, n * step, step)[:_ITEMS_SHOWN] for n, step in zip(self._shape, self._steps, strict=True)]
            first = map(sum, itertools.islice(itertools.product(*axes), _ITEMS_SHOWN))
            items = f"[{', '.join(repr(self._item_at(at)) for at in first)}, …]"
        return f"ndarray(shape={tuple(self._shape)}, dtype={self._dtype}, {items})"


def _name_of(description: Any) -> str:
    if type(description) is not str:
        return _name_of(description["base"]) if "base" in description else "structured"
    simple = dtypes.parse(description)
    if simple.kind in _NUMBERS:
        return f"{_NUMBERS[simple.kind]}{simple.size * 8}"
    if simple.kind in _TIMES:
        return _TIMES[simple.kind] + description[3:]
    return "bool" if simple.kind == "b" else description[1:]


def _read(description: Any, data: bytes) -> object:
    """One item."""
    if type(description) is str:
        return _read_simple(dtypes.parse(description), data)
    if "fields" in description:
        fields = description["fields"]
        return {name: _read(field, data[at : at + dtypes.size_of(field)]) for name, field, at, _ in fields}
    if "shape" in description:
        array = _array(description["shape"], False, description["base"], data)
        return array.tolist() if math.prod(description["shape"]) <= _ITEMS_SHOWN else array
    return _read(description["base"], data)


def _read_simple(simple: dtypes.Simple, data: bytes) -> object:
    order = ">" if simple.byte_order == ">" else "<"
    if letter := _LETTERS.get(simple.kind, {}).get(simple.size):
        if simple.kind == "c":
            return complex(*struct.unpack(order + letter * 2, data))
        return struct.unpack(order + letter, data)[0]
    if simple.kind in _TIMES:
        return _read_time(simple, *struct.unpack(order + "q", data))
    if simple.kind == "U":
        return data.decode("utf-32-be" if order == ">" else "utf-32-le", "backslashreplace").rstrip("\0")
    return data.rstrip(b"\0") if simple.kind == "S" else f"0x{data.hex()}"


def _read_time(simple: dtypes.Simple, ticks: int) -> str:
    if ticks == _NOT_A_TIME:
        return "NaT"
    ticks *= simple.step
    if simple.kind == "M" and simple.unit in _NANOSECONDS:
        seconds, rest = divmod(ticks * _NANOSECONDS[simple.unit], 10**9)
        with contextlib.suppress(OverflowError):
            text = (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat()
            return text[:10] if simple.unit == "D" else text + f".{rest:09}".rstrip("0").rstrip(".")
    return f"{ticks} {simple.unit or 'units'}" + (" from 1970" if simple.kind == "M" else "")


def _array(shape: list[int], is_fortran: bool, description: Any, data: bytes) -> ShownArray:
    arrays.check_bytes(shape, description, data)
    size = dtypes.size_of(description)

    def item_at(index: int) -> object:
        return _read(description, data[index * size : (index + 1) * size])

    return ShownArray(shape, is_fortran, _name_of(description), item_at if data else None)


def _strings(shape: list[int], is_fortran: bool, options: object, strings: list[str | None]) -> ShownArray:
    arrays.check_strings(shape, strings)
    return ShownArray(shape, is_fortran, "StringDType", strings.__getitem__ if strings else None)


def _scalar(description: Any, data: bytes) -> Parts:
    arrays.check_bytes([], description, data)
    return Parts(_name_of(description), _read(description, data))


JOINS: dict[int, Callable[..., Any]] = {
    arrays.ARRAY: _array,
    arrays.STRINGS: _strings,
    arrays.SCALAR: _scalar,
    arrays.RECARRAY: lambda array: array,
    arrays.MASKED: lambda data, mask, fill_value, hard_mask: Parts("MaskedArray", {"data": data, "mask": mask}),
}
