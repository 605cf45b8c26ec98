"""NumPy's arrays and scalars, as a few plainer parts and back. NumPy is imported only to decode one of them.

The codes are stored in Redis: never change or reuse one.
"""

import sys
from collections.abc import Callable
from typing import Any

from fleet.codec import dtypes
from fleet.errors import DefinitionMismatch

# Its parts are its shape, whether it is in Fortran order, the description of its dtype, and its bytes.
ARRAY = 32
# An array of StringDType: its shape and order, the dtype's options, and a list with None for each missing string.
STRINGS = 33
# The description of its dtype, and its bytes.
SCALAR = 34
# The plain array.
RECARRAY = 35
# Its data, its mask or None, its fill value or None, and whether the mask is hard.
MASKED = 36

# No limit on size holds back items that take no bytes, and yet anything that is done with them takes memory for each.
_MAX_EMPTY_ITEMS = 1000


def split(value: Any, check_size: Callable[[int], None]) -> tuple[int, list[Any]] | None:
    """The value's code and parts, or None if its class is not one of those above. Bytes may come as a memoryview.

    `check_size` is called before anything is copied, since a view can stand for far more bytes than it takes.
    """
    numpy, kind = sys.modules["numpy"], type(value)
    if kind is numpy.ndarray:
        is_fortran = value.flags.f_contiguous and not value.flags.c_contiguous
        in_order, shape = value.T if is_fortran else value, list(value.shape)
        if value.dtype.kind == "T":
            parts = _split_strings(in_order, check_size)
        else:
            parts = [dtypes.describe(value.dtype), _bytes_of(in_order, check_size)]
        _check_count(shape, value.itemsize)
        return STRINGS if value.dtype.kind == "T" else ARRAY, [shape, is_fortran, *parts]
    # In an array, these two would lose any NULs at their end.
    if kind is numpy.str_:
        return SCALAR, [f"<U{len(value)}", str.encode(value, "utf-32-le", "surrogatepass")]
    if kind is numpy.bytes_:
        return SCALAR, [f"|S{len(value)}", b"".join([b"", value])]
    if issubclass(kind, numpy.generic):
        array = numpy.asarray(value)
        is_exact = array.dtype.type is kind
        return (SCALAR, [dtypes.describe(array.dtype), _bytes_of(array, check_size)]) if is_exact else None
    if kind is numpy.recarray:
        return RECARRAY, [value.view(numpy.ndarray)]
    if kind is numpy.ma.MaskedArray:
        return MASKED, _split_masked(value)
    return None


def _bytes_of(array: Any, check_size: Callable[[int], None]) -> bytes | memoryview:
    """In C order. Padding is cleared, as it holds whatever was in that memory before."""
    if not array.nbytes:
        return b""
    check_size(array.nbytes)
    data = array.ravel().view("u1")
    if (array.dtype.names is not None or array.dtype.char in "gG") and not (
        used := dtypes.used_bytes(array.dtype)
    ).all():
        data = (data.reshape(-1, array.itemsize) & used).ravel()
    return memoryview(data)


def _split_strings(array: Any, check_size: Callable[[int], None]) -> list[Any]:
    options = {name: getattr(array.dtype, name) for name in ("coerce", "na_object") if hasattr(array.dtype, name)}
    check_size(size := array.size)
    strings: list[str | None] = []
    for item in array.flat:
        strings.append(item if isinstance(item, str) else None)
        check_size(size := size + len(strings[-1] or ""))
    return [options, strings]


def _split_masked(value: Any) -> list[Any]:
    numpy = sys.modules["numpy"]
    mask = numpy.ma.getmask(value)
    # The default fill value need not fit the dtype, and would be changed if it were given.
    fill, default = value.fill_value, numpy.ma.MaskedArray(numpy.empty(0, value.dtype)).fill_value
    return [value.data, None if mask is numpy.ma.nomask else mask, None if fill == default else fill, value.hardmask]


def _check_count(shape: Any, item_size: int) -> int:
    if (count := dtypes.count_of(shape)) > _MAX_EMPTY_ITEMS and not item_size:
        raise ValueError(f"the shape {tuple(shape)} is too large for items that take no bytes")
    return count


def check_bytes(shape: Any, description: Any, data: Any) -> None:
    """It needs no NumPy, and comes before anything is allocated."""
    item_size = dtypes.size_of(description)
    size = _check_count(shape, item_size) * item_size
    if type(data) is not bytes or len(data) != size:
        raise ValueError(f"an array of shape {tuple(shape)} takes {size:,} bytes, which are not what is stored")


def check_strings(shape: Any, strings: Any) -> None:
    if type(strings) is not list or len(strings) != dtypes.count_of(shape):
        raise ValueError("the strings of an array do not fit its shape")


def _join_array(shape: list[int], is_fortran: bool, description: Any, data: bytes) -> Any:
    check_bytes(shape, description, data)
    numpy = dtypes.load_numpy()
    array = numpy.ndarray(shape, dtypes.build(description), order="F" if is_fortran else "C")
    if data:
        # The one copy makes the array writable and aligned.
        memoryview(array.ravel("K").view("u1"))[:] = data
    return array


def _join_strings(shape: list[int], is_fortran: bool, options: dict[str, Any], strings: list[str | None]) -> Any:
    check_strings(shape, strings)
    numpy = dtypes.load_numpy()
    if not hasattr(numpy.dtypes, "StringDType"):
        raise DefinitionMismatch("it holds an array of StringDType, which needs NumPy 2")
    dtype = numpy.dtypes.StringDType(**options)
    array = numpy.array([options["na_object"] if item is None else item for item in strings], dtype)
    return array.reshape(shape, order="F" if is_fortran else "C")


def _join_scalar(description: Any, data: bytes) -> Any:
    array, numpy = _join_array([], False, description, data), dtypes.load_numpy()
    if array.dtype.kind == "U":
        return numpy.str_(data.decode("utf-32-le", "surrogatepass"))
    return numpy.bytes_(data) if array.dtype.kind == "S" else array[()]


def _join_recarray(array: Any) -> Any:
    return array.view(dtypes.load_numpy().recarray)


def _join_masked(data: Any, mask: Any, fill_value: Any, hard_mask: bool) -> Any:
    # NumPy would make room for a whole item of an empty array, whose dtype may be huge.
    if getattr(fill_value, "size", 1) == 0:
        raise ValueError("the fill value of an array is damaged")
    # It would stretch any other mask to the shape of the data.
    if mask is not None and getattr(mask, "shape", None) != data.shape:
        raise ValueError("the mask of an array does not fit its shape")
    ma = dtypes.load_numpy().ma
    return ma.MaskedArray(data, ma.nomask if mask is None else mask, fill_value=fill_value, hard_mask=hard_mask)


JOINS: dict[int, Callable[..., Any]] = {
    ARRAY: _join_array,
    STRINGS: _join_strings,
    SCALAR: _join_scalar,
    RECARRAY: _join_recarray,
    MASKED: _join_masked,
}
