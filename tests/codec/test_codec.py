import collections
import dataclasses
import enum
import typing
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from zoneinfo import ZoneInfo

import msgpack
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet import ConfigError, DecodeError, EncodeError, PayloadTooLarge
from fleet.codec import Classes, Codec

pytestmark = pytest.mark.compat


class Colour(enum.IntEnum):
    RED = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: int
    colour: "Colour" = Colour.RED


@dataclasses.dataclass
class Doubled:
    n: int

    def __post_init__(self):
        self.n *= 2
        self.derived = self.n + 1


class Pair(typing.NamedTuple):
    left: Point
    right: int


class Order(pydantic.BaseModel):
    points: list[Point]
    anything: typing.Any = None
    total: int = pydantic.Field(0, alias="Total")


class Link(pydantic.BaseModel):
    url: pydantic.HttpUrl


def annotated(
    a: "dict[str, list[Order | None]]",
    b: Access,
    c: Doubled,
    d: "OnlyForTypeCheckers",  # noqa: F821
    e: Link,
) -> Pair: ...


def codec(limit=16 * 1024 * 1024, function=annotated):
    classes = Classes(Classes())
    classes.add_annotations(function)
    return Codec(classes, limit)


def round_trip(value):
    return codec().decode(codec().encode(value, "value"), "value")


def shape(value):
    """The value with the type of every part made explicit, since 1 == 1.0 == True."""
    if isinstance(value, collections.deque):
        return type(value), value.maxlen, [shape(item) for item in value]
    if isinstance(value, dict):
        return (
            type(value),
            getattr(value, "default_factory", None),
            [(shape(key), shape(item)) for key, item in value.items()],
        )
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(shape(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), [shape(item) for item in value]
    return type(value), repr(value)


zones = st.none() | st.sampled_from([UTC, ZoneInfo("Europe/Paris"), timezone(timedelta(hours=-3), "X")])
keys = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.integers(-(2**200), 2**200),
        st.floats(allow_nan=False),
        st.text(st.characters(codec=None)),
        st.binary(),
        st.dates(),
        st.datetimes(timezones=zones),
        st.times(timezones=zones),
        st.timedeltas(),
        st.decimals(allow_nan=False),
        st.uuids(),
        st.builds(Point, st.integers()),
    ),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)
factories = st.sampled_from([None, list, dict, set, int, float, str, collections.Counter, collections.deque])
values = st.recursive(
    keys,
    lambda inner: st.one_of(
        st.lists(inner),
        st.dictionaries(keys, inner),
        st.sets(keys),
        st.lists(inner).map(tuple),
        st.dictionaries(keys, inner, dict_class=collections.OrderedDict),
        st.dictionaries(keys, st.integers()).map(collections.Counter),
        st.builds(collections.defaultdict, factories, st.dictionaries(keys, inner)),
        st.builds(collections.deque, st.lists(inner), st.none() | st.integers(0, 5)),
    ),
    max_leaves=12,
)


@given(values)
def test_any_value_comes_back_equal_and_of_the_same_type(value):
    assert shape(round_trip(value)) == shape(value)


@pytest.mark.parametrize(
    "value",
    [
        [2**63, -(2**63), 2**64, -(2**63) - 1] * 20,
        [1.5] * 50,
        [True, 1] * 50,
        float("nan"),
        Decimal("1.10"),
        Fraction(1, 3),
        1 + 2j,
        bytearray(b"x"),
        Path("/tmp/\udcff.txt"),
        PureWindowsPath("C:/a"),
        "\ud83d\ude00",
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        time(1, 2, 3, 4),
        Colour.RED,
        Access.READ | Access.WRITE,
        Pair(Point(1), 2),
        Doubled(2),
        Order(points=[Point(1)], anything=(1, {2}), Total=3),
        Link(url="https://example.com/a"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_special_values(value):
    assert shape(round_trip(value)) == shape(value)


def test_instances_keep_their_state_without_running_init_again():
    assert vars(round_trip(Doubled(2))) == {"n": 4, "derived": 5}
    assert round_trip(Order(points=[])).model_fields_set == {"points"}


@pytest.mark.parametrize(
    "value",
    [
        object(),
        type("Ordered", (collections.OrderedDict,), {})(a=1),
        collections.defaultdict(lambda: 0),
        type("Text", (str,), {})("x"),
        memoryview(b"x"),
        msgpack.ExtType(1, b""),
        enum.Enum("Stranger", "A").A,
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_that_would_change_are_refused(value):
    with pytest.raises(EncodeError, match="cannot be serialized"):
        codec().encode([value], "value")


@pytest.mark.parametrize("base", [list, dict, Exception])
def test_a_dataclass_that_extends_a_built_in_type_is_refused_when_it_is_sent(base):
    cls = dataclasses.make_dataclass("Extended", ["a"], bases=(base,))

    def task(value):
        pass

    task.__annotations__["value"] = cls
    with pytest.raises(EncodeError, match=r"Extended cannot be serialized; send plain data"):
        codec(function=task).encode(cls(1), "value")


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


def test_depth_limit():
    assert round_trip(nested(100)) == nested(100)
    loop = []
    loop.append(loop)
    for value in (nested(101), nested(100_000), loop):
        with pytest.raises(PayloadTooLarge, match="100 deep"):
            codec().encode(value, "value")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: collections.OrderedDict(a=inner),
        lambda inner: collections.Counter(a=inner),
        lambda inner: collections.defaultdict(list, a=inner),
        lambda inner: collections.deque([inner]),
    ],
)
def test_a_collection_counts_as_one_level(wrap):
    value = 0
    for _ in range(100):
        value = wrap(value)
    assert shape(round_trip(value)) == shape(value)
    with pytest.raises(PayloadTooLarge, match="100 deep"):
        codec().encode(wrap(value), "value")


def test_an_ordered_dict_keeps_the_order_that_it_was_given_later():
    value = collections.OrderedDict(a=1, b=2)
    value.move_to_end("a")
    assert list(round_trip(value)) == ["b", "a"]


def test_size_limit():
    assert len(codec(1000).encode(b"x" * 997, "value")) == 1000
    doubling = [0]
    for _ in range(90):
        doubling = [doubling, doubling]
    for limit, value in [
        (1000, b"x" * 998),
        (1000, "é" * 600),
        (2**24, doubling),
        (2**24, ["x" * 2**20] * 10**6),
    ]:
        with pytest.raises(PayloadTooLarge, match="max_payload"):
            codec(limit).encode(value, "value")


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xc1",
        b"\x92\x01",
        b"\x91" * 5000,
        msgpack.packb([msgpack.ExtType(64, b""), "os.system", "true"]),
        msgpack.packb([msgpack.ExtType(19, b""), {}, "eval"]),
    ],
    ids=["empty", "reserved", "cut short", "deep", "names a function", "names a factory"],
)
def test_bad_bytes_are_a_decode_error(data):
    with pytest.raises(DecodeError):
        codec().decode(data, "value")


def codec_for(cls):
    classes = Classes()
    classes.register(cls)
    return Codec(classes, 1000)


def test_a_class_may_gain_a_field_with_a_default_between_deploys():
    old = dataclasses.make_dataclass("Row", ["a"])
    data = codec_for(old).encode(old(1), "value")
    new = dataclasses.make_dataclass("Row", ["a", ("b", int, 7)])
    assert codec_for(new).decode(data, "value") == new(1, 7)
    with pytest.raises(DecodeError, match="no field 'b'"):
        codec_for(dataclasses.make_dataclass("Row", ["a", "b"])).decode(data, "value")


def test_two_classes_of_one_name_are_never_confused():
    first, second = (dataclasses.make_dataclass("Row", ["a"]) for _ in range(2))

    def task(a: first, b: second): ...

    with pytest.raises(ConfigError, match="two classes are named 'Row'"):
        codec(function=task).encode(second(1), "value")


class Scaled(collections.namedtuple("Scaled", "n")):
    def __new__(cls, n):
        return super().__new__(cls, n * 2)


class Halved(collections.namedtuple("Halved", "n")):
    def __new__(cls, whole):
        return super().__new__(cls, whole // 2)


class Labelled(collections.namedtuple("Labelled", "n")):
    def __init__(self, n):
        self.label = f"#{n}"


class Status(enum.IntEnum):
    OK = 200

    @classmethod
    def _missing_(cls, value):
        member = int.__new__(cls, value)
        member._name_, member._value_ = "UNKNOWN", value
        return member


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("cls", [Scaled, Halved, Labelled])
def test_a_named_tuple_keeps_its_state_whatever_its_constructor_does(cls, count):
    own, value = codec_for(cls), [cls(n + 1) for n in range(count)]
    back = own.decode(own.encode(value, "value"), "value")
    assert (shape(back), list(map(vars, back))) == (shape(value), list(map(vars, value)))


@pytest.mark.parametrize("count", [1, 20])
def test_an_enum_member_that_could_not_be_found_again_is_refused(count):
    with pytest.raises(EncodeError, match="Status does not declare it"):
        codec_for(Status).encode([Status(599)] * count, "value")


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("slots", [False, True])
def test_a_field_that_is_not_set_is_named(count, slots):
    late = dataclasses.make_dataclass("Late", [("n", int, dataclasses.field(init=False))], slots=slots)
    with pytest.raises(EncodeError, match=r"value: this Late .* field 'n' is not set"):
        codec_for(late).encode([late() for _ in range(count)], "value")
