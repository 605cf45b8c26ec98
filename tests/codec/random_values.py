"""Seeded values of every size and mix, since the codec takes few, many, plain and mixed items in different ways."""

import collections
import dataclasses
import enum
import ipaddress
import typing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import msgspec
import numpy
import pydantic

from fleet.codec import Classes, Codec


class Colour(enum.StrEnum):
    RED = "r"
    BLUE = "b"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass
class Row:
    a: object
    b: object


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    a: object
    b: object


class Pair(typing.NamedTuple):
    a: object
    b: object


class Model(pydantic.BaseModel):
    a: typing.Any
    b: typing.Any = 0


class Open(Model, extra="allow"):
    _note: str = "none"


class Host(pydantic.BaseModel):
    address: ipaddress.IPv4Address


class Root(pydantic.RootModel[typing.Any]):
    pass


@dataclasses.dataclass
class Box:
    content: str


@dataclasses.dataclass
class Stranger:
    a: int = 0


def make_codec(limit=16 * 1024 * 1024):
    classes = Classes()
    for cls in (Colour, Access, Row, Frozen, Pair, Model, Open, Host, Root, pydantic.SecretStr):
        classes.register(cls)
    classes.register(Box, encode=lambda box: box.content, decode=Box)
    return Codec(classes, limit)


# One or another of the libraries would write each of these as something else.
REFUSED = [
    object(),
    Stranger(),
    memoryview(b"x"),
    msgpack.ExtType(1, b""),
    msgpack.Timestamp(1),
    msgspec.Raw(b"\x01"),
    msgspec.msgpack.Ext(1, b""),
    enum.IntEnum("Other", "A").A,
    *(type("Subclass", (base,), {})() for base in (str, bytes, int, float, list, dict, tuple, set)),
]

_ZONES = [None, UTC, ZoneInfo("Europe/Paris"), timezone(timedelta(0), "Z"), timezone(timedelta(hours=-3))]
_PLAIN = [
    lambda rng: rng.choice([None, True, False, 0, 1, 1.0, -0.0, "", b"", -(2**63), 2**64 - 1, b"\xc7\x00C"]),
    lambda rng: rng.getrandbits(rng.randint(1, 63)) * rng.choice([1, -1]),
    lambda rng: rng.random(),
    lambda rng: rng.choice("aé漢") * rng.choice([1, 5, 31, 32, 255, 256]),
    lambda rng: rng.randbytes(rng.choice([3] * 60 + [300, 20_000])),
]
_KEYS = [
    lambda rng: rng.choice([2**64, -(2**63) - 1, "\udcff", 1j, Path("a"), date(2026, 1, 2), timedelta(1, 2, 3)]),
    lambda rng: datetime(2026, 10, 25, 2, 30, 0, rng.randrange(2), rng.choice(_ZONES), fold=rng.randrange(2)),
    lambda rng: time(1, 2, tzinfo=rng.choice(_ZONES)),
    lambda rng: Decimal(rng.randrange(1000)) / 100,
    lambda rng: UUID(int=rng.getrandbits(128)),
    lambda rng: rng.choice(list(Colour)),
    lambda rng: Access(rng.randrange(4)),
    lambda rng: (rng.random(), frozenset({rng.randrange(9)})),
    lambda rng: Frozen(rng.random(), None),
]
_OTHERS = [
    *_KEYS,
    lambda rng: bytearray(rng.randbytes(2)),
    lambda rng: {rng.randrange(50) for _ in range(rng.choice([0, 2, 30]))},
    lambda rng: numpy.arange(rng.randrange(4)),
    lambda rng: rng.choice([numpy.float64(1.5), numpy.str_("a"), numpy.bytes_(b"a")]),
    lambda rng: Host(address=rng.getrandbits(32)),
    lambda rng: pydantic.SecretStr(str(rng.random())),
    lambda rng: Box(str(rng.random())),
]


def _with_attribute(a, b):
    row = Row(a, 0)
    if b:
        row.more = b
    return row


_HOLDERS = [
    Row,
    Frozen,
    Pair,
    lambda a, b: _with_attribute(a, type(b) is int),
    lambda a, b: (a, b),
    lambda a, b: collections.OrderedDict(a=a, b=b),
    lambda a, b: collections.deque([a, b]),
]
# A model may hold what is otherwise refused, if Pydantic reads it back equal from JSON.
_MODELS = [
    lambda a, b: Model(a=a, b=b) if type(b) is int else Model(a=a),
    lambda a, b: Open(a=a, more=b),
    lambda a, b: Root([a, b]),
]


class Maker:
    """Makes one value. If `refused` is given, it may take the place of one item."""

    def __init__(self, rng, refused=None):
        self._rng, self._refused, self.has_refused = rng, refused, False
        self._items_left = rng.choice([3, 30, 300, 1000])
        self._share_of_others = rng.choice([0, 0.01, 0.3])
        self._made = []

    def value(self, depth=0):
        rng = self._rng
        self._items_left -= 1
        if self._items_left < 0 or depth > 5 or (depth and rng.random() < 0.6):
            return self._leaf(_OTHERS)
        if self._made and rng.random() < 0.02:
            return rng.choice(self._made)
        self._made.append(value := self._container(range(rng.choice([0, 1, 2, 3, 9, 20, 70])), depth + 1))
        return value

    def _container(self, places, depth):
        rng = self._rng
        if rng.random() >= self._share_of_others * 2:
            if rng.random() < 0.5:
                return [self.value(depth) for _ in places]
            return {f"k{at}" if rng.random() < 0.95 else self._key(): self.value(depth) for at in places}
        holder, leaf = rng.choice(_HOLDERS + _MODELS if self._refused is None else _HOLDERS), rng.choice(_OTHERS)
        return rng.choice(
            [
                lambda: holder(self.value(depth), self._leaf(())),
                lambda: [holder(self.value(depth), rng.choice([1, "b"])) for _ in places],
                lambda: [holder(holder(leaf(rng), 1), 1) for _ in places],
                lambda: [leaf(rng) for _ in places],
                lambda: tuple(self.value(depth) for _ in places),
            ]
        )()

    def _key(self):
        """No two are equal, so none takes the place of an item that has been made."""
        rng = self._rng
        return (rng.random(), rng.choice(_KEYS)(rng)) if rng.random() < self._share_of_others else rng.random()

    def _leaf(self, others):
        rng = self._rng
        if others and self._refused is not None and not self.has_refused and rng.random() < 0.05:
            self.has_refused = True
            return self._refused
        return rng.choice(others if others and rng.random() < self._share_of_others else _PLAIN)(rng)


def shape(value):
    """The value with the type of every part made explicit, since 1 == 1.0 == True."""
    if isinstance(value, pydantic.BaseModel):
        parts = [vars(value), value.model_extra, value.model_fields_set, value.__pydantic_private__]
    elif dataclasses.is_dataclass(value):
        parts = [vars(value) if hasattr(value, "__dict__") else [value.a, value.b]]
    elif isinstance(value, dict):
        parts = [*value, *value.values()]
    elif isinstance(value, list | tuple | collections.deque):
        parts = value
    elif isinstance(value, set | frozenset):
        return type(value), sorted(repr(shape(item)) for item in value)
    else:
        return type(value), repr(value.get_secret_value() if isinstance(value, pydantic.SecretStr) else value)
    return type(value), [shape(part) for part in parts]
