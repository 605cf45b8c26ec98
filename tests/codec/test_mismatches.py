"""Data that other code could decode is a DefinitionMismatch. Damaged data is a plain DecodeError."""

import collections
import copy
import dataclasses
import enum

import msgpack
import pydantic
import pytest

from fleet import DecodeError
from fleet.codec import Classes, Codec
from fleet.errors import DefinitionMismatch

pytestmark = pytest.mark.compat


def codec_for(cls):
    classes = Classes()
    if cls:
        classes.register(cls, "It")
    return Codec(classes, 1000)


def dataclass(*fields):
    return dataclasses.make_dataclass("It", fields, slots=True)


def named_tuple(*fields, **options):
    return collections.namedtuple("It", fields, **options)


def model(**fields):
    return pydantic.create_model("It", **{name: (kind, ...) for name, kind in fields.items()})


@pytest.mark.parametrize(
    ("value", "reader", "message"),
    [
        (dataclass("a")(1), None, "the class 'It' is not"),
        (enum.Enum("It", "A B").B, enum.Enum("It", "A"), "no member 'B'"),
        (enum.Flag("It", "A B").B, enum.Flag("It", "A"), "no member 2"),
        (dataclass("a", "b")(1, 2), dataclass("a"), "no field 'b'"),
        (dataclass("a")(1), dataclass("a", "b"), "no field 'b'"),
        (named_tuple("a", "b")(1, 2), named_tuple("a"), "no field 'b'"),
        (named_tuple("a")(1), named_tuple("a", "b"), "no field 'b'"),
        (model(a=int)(a=1), model(a=int, b=int), "no field 'b'"),
        (dataclass("a")(1), enum.Enum("It", "A"), "another kind of class"),
        (enum.Enum("It", "A").A, dataclass("a"), "another kind of class"),
        (model(a=int)(a=1), dataclass("a"), "another kind of class"),
        (pydantic.SecretStr("a"), dataclass("a"), "another kind of class"),
    ],
)
@pytest.mark.parametrize("count", [1, 20], ids=["alone", "in a table"])
def test_sound_data_for_other_code(value, reader, message, count):
    data = codec_for(type(value)).encode([[copy.copy(value) for _ in range(count)], "more"], "it")
    with pytest.raises(DefinitionMismatch, match=f"^it cannot be decoded: .*{message}"):
        codec_for(reader).decode(data, "it")
    with pytest.raises(DecodeError) as caught:
        codec_for(reader).decode(data[:-1], "it")
    assert type(caught.value) is DecodeError


@pytest.mark.parametrize(
    "parts",
    [
        (64, "It"),
        (64, 5, {}),
        (64, "It", 1.5),
        (64, "Other", None),
        (8, "no number"),
        (67, "It", ["a"]),
        (67, "It", ["a"], "text"),
        (67, "It", ["a"], [1], [2]),
        (67, "It", ["a", "b"], [1], [2, 3]),
        (67, "It", ["a"], [1], [None], [7], [None]),
    ],
)
def test_damaged_data(parts):
    with pytest.raises(DecodeError) as caught:
        codec_for(dataclass("a")).decode(msgpack.packb([msgpack.ExtType(parts[0], b""), *parts[1:]]), "it")
    assert type(caught.value) is DecodeError


def test_a_type_of_a_later_release():
    with pytest.raises(DefinitionMismatch, match="unknown to this release"):
        codec_for(None).decode(msgpack.packb([msgpack.ExtType(63, b""), 1]), "it")


def test_a_named_tuple_may_gain_a_default_and_change_its_order():
    old, new = named_tuple("a", "b"), named_tuple("b", "a", "c", defaults=[3])
    assert codec_for(new).decode(codec_for(old).encode(old(1, 2), "it"), "it") == new(2, 1, 3)
