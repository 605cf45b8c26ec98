"""The standard library's types that MessagePack lacks, each as a few plainer parts.

The codes are stored in Redis: never change or reuse one.
"""

from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo


class Form(NamedTuple):
    code: int
    split: Callable[[Any], Iterable[Any]]
    join: Callable[[list[Any]], Any]


def _split_clock(value: datetime | time) -> tuple[Any, ...]:
    zone = value.tzinfo
    named: str | tuple[Any, ...] | None
    if zone is None:
        named = None
    elif isinstance(zone, ZoneInfo) and zone.key:
        named = zone.key
    elif isinstance(zone, timezone):
        plain = timezone(zone.utcoffset(None))
        named = (zone.utcoffset(None),) + (() if str(zone) == str(plain) else (str(zone),))
    else:
        # Another library's zone is stored as its offset, where that leaves the value equal.
        offset = value.utcoffset()
        if offset is None or value.replace(tzinfo=timezone(offset)) != value:
            raise ValueError("its time zone is neither a zoneinfo.ZoneInfo nor a fixed offset")
        named = (offset,)
    return value.replace(tzinfo=None).isoformat(), value.fold, named


def _join_clock(kind: type[datetime] | type[time], parts: list[Any]) -> datetime | time:
    text, fold, named = parts
    zone = None if named is None else ZoneInfo(named) if isinstance(named, str) else timezone(*named)
    return kind.fromisoformat(text).replace(fold=fold, tzinfo=zone)


def _as_text(code: int, make: Callable[[str], Any]) -> Form:
    return Form(code, lambda value: (str(value),), lambda parts: make(*parts))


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
    Fraction: Form(7, Fraction.as_integer_ratio, lambda parts: Fraction(parts[0], parts[1])),
    Decimal: _as_text(8, Decimal),
    UUID: Form(9, lambda value: (value.bytes,), lambda parts: UUID(bytes=parts[0])),
    date: _as_text(10, date.fromisoformat),
    time: Form(11, _split_clock, lambda parts: _join_clock(time, parts)),
    datetime: Form(12, _split_clock, lambda parts: _join_clock(datetime, parts)),
    timedelta: Form(13, lambda value: (value.days, value.seconds, value.microseconds), lambda parts: timedelta(*parts)),
    PosixPath: _as_text(14, Path),
    PurePosixPath: _as_text(15, PurePosixPath),
    PureWindowsPath: _as_text(16, PureWindowsPath),
}
