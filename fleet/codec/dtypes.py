"""NumPy's dtypes as plain descriptions, and back. No description stands for a dtype that holds Python objects.

A description is one of:

    "<f8"                                             a simple dtype, as in `dtype.str`
    "<i8:q", "<f16:g63"                               the same with the letter of a C type that this does not single
                                                      out, and for a long double the bits of its fraction
    {"fields": ..., "size": ..., "aligned": ..., "record": ...}   each field is [name, description, offset, title]
    {"base": ..., "shape": ...}                       a field that is an array
    {"base": ..., "metadata": ...}

Only `build` and `used_bytes` need NumPy.
"""

import contextlib
import functools
import math
import re
from typing import Any, NamedTuple

from fleet.errors import DefinitionMismatch

_SIMPLE = (
    r"([<>|])([biufcmMSUV])([0-9]{1,10})"
    r"(?:\[([1-9][0-9]{0,8})?([YMWDhms]|[munpfa]s)\])?(?::([ilqILQgG])([0-9]{2,3})?)?"
)
# The other kinds can have any size.
_SIZES = {
    "b": [1],
    "i": [1, 2, 4, 8],
    "u": [1, 2, 4, 8],
    "f": [2, 4, 8, 12, 16],
    "c": [8, 16, 24, 32],
    "m": [8],
    "M": [8],
}
_MAX_DIMENSIONS = 64
# An array that takes no bytes is not held back by the limit on size.
_MAX_ITEMS = 2**32
# The long double of x86 has this many bits in its fraction. It takes 10 bytes, and the rest is padding.
_X87_BITS, _X87_BYTES = 63, 10


class Simple(NamedTuple):
    byte_order: str
    kind: str
    size: int
    # For a time, as in "25" and "ms".
    step: int
    unit: str | None
    c_type: str | None
    fraction_bits: int | None


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Simple:
    if match := re.fullmatch(_SIMPLE, text):
        order, kind, length, step, unit, c_type, bits = match.groups()
        size = int(length) * (4 if kind == "U" else 1)
        if size in _SIZES.get(kind, [size]):
            return Simple(order, kind, size, int(step or 1), unit, c_type, int(bits) if bits else None)
    raise ValueError(f"{text[:40]!r} is not a dtype that Fleet stores")


def count_of(shape: Any) -> int:
    """How many items an array of this shape has."""
    if type(shape) is not list or len(shape) > _MAX_DIMENSIONS or any(type(n) is not int or n < 0 for n in shape):
        raise ValueError("the shape of an array is damaged")
    if math.prod(filter(None, shape)) > _MAX_ITEMS:
        raise ValueError(f"the shape {tuple(shape)} is too large")
    return math.prod(shape)


def size_of(description: Any) -> int:
    """The bytes that one item takes. It raises an error if the description is damaged."""
    match description:
        case str():
            return parse(description).size
        case {"fields": list(fields), "size": int(size), "aligned": bool(), "record": bool()}:
            fit = (
                type(name) is str and type(at) is int and 0 <= at <= size - size_of(field)
                for name, field, at, _ in fields
            )
            if size >= 0 and all(fit):
                return size
        case {"base": base, "shape": shape}:
            return size_of(base) * count_of(shape)
        case {"base": base, "metadata": dict()}:
            return size_of(base)
    raise ValueError("the dtype of an array is damaged")


def load_numpy() -> Any:
    try:
        import numpy
    except ImportError:
        raise DefinitionMismatch("it holds a NumPy value, and NumPy is not installed here") from None
    return numpy


def describe(dtype: Any) -> Any:
    if dtype.hasobject:
        raise ValueError(f"its dtype, {dtype}, holds Python objects; convert it with astype() or tolist()")
    numpy = load_numpy()
    description: Any
    if dtype.subdtype:
        description = {"base": describe(dtype.subdtype[0]), "shape": list(dtype.subdtype[1])}
    elif dtype.names is None:
        description = _describe_simple(dtype.str, dtype.char, dtype.type)
    elif dtype.type in (numpy.void, numpy.record):
        fields = [_describe_field(name, *dtype.fields[name]) for name in dtype.names]
        is_record = dtype.type is numpy.record
        description = {"fields": fields, "size": dtype.itemsize, "aligned": dtype.isalignedstruct, "record": is_record}
    else:
        raise ValueError(f"its dtype, {dtype}, is a number that has fields; take a view() as one or the other")
    return {"base": description, "metadata": dict(dtype.metadata)} if dtype.metadata else description


def _describe_field(name: str, dtype: Any, offset: int, title: object = None) -> list[object]:
    return [name, describe(dtype), offset, title]


@functools.lru_cache(maxsize=256)
def _describe_simple(text: str, c_type: str, scalar: type) -> str:
    numpy = load_numpy()
    if scalar in (numpy.longdouble, numpy.clongdouble):
        return f"{text}:{c_type}{numpy.finfo(scalar).nmant}"
    for description in (text, f"{text}:{c_type}"):
        with contextlib.suppress(ValueError):
            if _build_simple(description).type is scalar:
                return description
    raise ValueError(f"its dtype, {scalar.__name__}, is not one of NumPy's own; convert it with astype() or view()")


def build(description: Any) -> Any:
    """Takes a description that `size_of` has accepted."""
    if type(description) is str:
        return _build_simple(description)
    numpy = load_numpy()
    if "fields" in description:
        names, formats, offsets, titles = ([field[at] for field in description["fields"]] for at in range(4))
        layout = {"names": names, "formats": list(map(build, formats)), "offsets": offsets, "titles": titles}
        dtype = numpy.dtype(layout | {"itemsize": description["size"]}, align=description["aligned"])
        return numpy.dtype((numpy.record, dtype)) if description["record"] else dtype
    if "shape" in description:
        return numpy.dtype((build(description["base"]), tuple(description["shape"])))
    return numpy.dtype(build(description["base"]), metadata=description["metadata"])


@functools.lru_cache(maxsize=256)
def _build_simple(text: str) -> Any:
    numpy, simple = load_numpy(), parse(text)
    if not simple.c_type:
        return numpy.dtype(text)
    dtype = numpy.dtype(simple.byte_order + simple.c_type)
    if dtype.itemsize != simple.size or (simple.fraction_bits and simple.fraction_bits != numpy.finfo(dtype).nmant):
        raise DefinitionMismatch(
            f"it holds a {dtype.type.__name__} from a kind of machine that stores those differently"
        )
    return dtype


def used_bytes(dtype: Any) -> Any:
    """For each byte of an item: 255 if it holds part of the value, and 0 if it is padding."""
    numpy = load_numpy()
    if dtype.subdtype:
        base, shape = dtype.subdtype
        return numpy.tile(used_bytes(base), math.prod(shape))
    if dtype.names is not None:
        used = numpy.zeros(dtype.itemsize, numpy.uint8)
        for field, offset, *_ in dtype.fields.values():
            used[offset : offset + field.itemsize] |= used_bytes(field)
        return used
    used = numpy.full(dtype.itemsize, 255, numpy.uint8)
    if dtype.char in "gG" and numpy.finfo(dtype).nmant == _X87_BITS:
        numbers = used.reshape(2 if dtype.kind == "c" else 1, -1)
        (numbers if dtype.isnative else numbers[:, ::-1])[:, _X87_BYTES:] = 0
    return used
