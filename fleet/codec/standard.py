"""The standard library's types that MessagePack lacks, each as a few plainer parts.

The codes are stored in Redis: never change or reuse one.
"""

import functools
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath
from types import NoneType
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fleet.errors import DefinitionMismatch


class Form(NamedTuple):
    code: int
    split: Callable[[Any], Iterable[Any]]
    join: Callable[[list[Any]], Any]
    # Whether one of its parts is a list or a dict of its contents, which counts towards the depth in its place.
    has_contents: bool = False


def _split_clock(value: datetime | time) -> tuple[Any, ...]:
    zone = value.tzinfo
    named: str | tuple[Any, ...] | None
    if zone is None:
        named = None
    elif isinstance(zone, ZoneInfo) and zone.key:
        named = zone.key
    elif isinstance(zone, timezone):
        named = _fixed_zone(zone.utcoffset(None), str(zone))
    else:
        # Another library's zone is stored as its offset, where that leaves the value equal.
        offset = value.utcoffset()
        if offset is None or value.replace(tzinfo=timezone(offset)) != value:
            raise ValueError("its time zone is neither a zoneinfo.ZoneInfo nor a fixed offset")
        named = (offset,)
    # `combine` is several times as fast as `replace`.
    naive = datetime.combine(value, value.time()) if isinstance(value, datetime) else value.replace(tzinfo=None)
    return naive.isoformat(), value.fold, named


@functools.lru_cache(maxsize=64)
def _fixed_zone(offset: timedelta, name: str) -> tuple[Any, ...]:
    """Gives the same object each time, which a payload then lowers once."""
    return (offset,) if name == str(timezone(offset)) else (offset, name)


def _join_clock(kind: type[datetime] | type[time], parts: list[Any]) -> datetime | time:
    text, fold, named = parts
    try:
        zone = None if named is None else ZoneInfo(named) if isinstance(named, str) else timezone(*named[:2])
    except ZoneInfoNotFoundError:
        raise DefinitionMismatch(f"the time zone {named!r} is not in this host's tzdata") from None
    naive = kind.fromisoformat(text)
    if isinstance(naive, datetime) and fold == 0:
        return datetime.combine(naive, naive.time(), zone)
    return naive.replace(fold=fold, tzinfo=zone)


def _as_text(code: int, make: Callable[[str], Any]) -> Form:
    return Form(code, lambda value: (str(value),), lambda parts: make(*parts))


_COLLECTIONS = (list, tuple, set, frozenset, dict, OrderedDict, Counter, deque)
_FACTORIES: dict[str | None, Any] = {None: None} | {
    factory.__name__: factory for factory in (*_COLLECTIONS, bool, int, float, complex, str, bytes, bytearray, Decimal)
}


def _split_defaultdict(value: defaultdict[Any, Any]) -> tuple[Any, ...]:
    name = getattr(value.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not value.default_factory:
        raise ValueError("its factory is not a built-in type such as list or int; convert it with dict()")
    return dict(value), name


def _contents(kind: type, part: Any) -> Any:
    """In damaged data this could be an array with billions of rows, which need not take any bytes."""
    if type(part) is not kind:
        raise ValueError("the items of a collection are damaged")
    return part


def _join_deque(items: list[Any], maxlen: int | None) -> deque[Any]:
    return deque(_contents(list, items), maxlen)


def _join_defaultdict(items: dict[Any, Any], factory: str | None) -> defaultdict[Any, Any]:
    if factory not in _FACTORIES:
        raise ValueError(f"{factory!r} is not a factory that a stored defaultdict can have")
    return defaultdict(_FACTORIES[factory], _contents(dict, items))


def _join_fraction(numerator: int, denominator: int) -> Fraction:
    # Given only text, such as "1e999999999", Fraction would work out that number.
    return Fraction(operator.index(numerator), operator.index(denominator))


def _mapping(code: int, make: Callable[[dict[Any, Any]], Any]) -> Form:
    return Form(code, lambda value: (dict(value),), lambda parts: make(_contents(dict, *parts)), has_contents=True)


FORMS: dict[type, Form] = {
    tuple: Form(1, lambda value: value, tuple),
    set: Form(2, lambda value: value, set),
    frozenset: Form(3, lambda value: value, frozenset),
    # Only integers past 64 bits get here.
    int: Form(
        4,
        lambda value: (value.to_bytes(value.bit_length() // 8 + 1, signed=True),),
        lambda parts: int.from_bytes(parts[0], signed=True),
    ),
    bytearray: Form(5, lambda value: (bytes(value),), lambda parts: bytearray(memoryview(parts[0]))),
    complex: Form(6, lambda value: (value.real, value.imag), lambda parts: complex(*parts)),
    Fraction: Form(7, Fraction.as_integer_ratio, lambda parts: _join_fraction(*parts)),
    Decimal: _as_text(8, Decimal),
    UUID: Form(9, lambda value: (value.bytes,), lambda parts: UUID(bytes=parts[0])),
    date: _as_text(10, date.fromisoformat),
    time: Form(11, _split_clock, lambda parts: _join_clock(time, parts)),
    datetime: Form(12, _split_clock, lambda parts: _join_clock(datetime, parts)),
    timedelta: Form(13, lambda value: (value.days, value.seconds, value.microseconds), lambda parts: timedelta(*parts)),
    PosixPath: _as_text(14, Path),
    PurePosixPath: _as_text(15, PurePosixPath),
    PureWindowsPath: _as_text(16, PureWindowsPath),
    OrderedDict: _mapping(17, OrderedDict),
    Counter: _mapping(18, Counter),
    defaultdict: Form(19, _split_defaultdict, lambda parts: _join_defaultdict(*parts), has_contents=True),
    deque: Form(20, lambda value: (list(value), value.maxlen), lambda parts: _join_deque(*parts), has_contents=True),
}


def is_standard(cls: type) -> bool:
    return cls in FORMS or cls in (NoneType, bool, float, str, bytes, list, dict)
