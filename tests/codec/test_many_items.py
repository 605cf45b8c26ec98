"""Values with many items, which the codec checks in bulk and may write as tables."""

import collections
import dataclasses
import subprocess
import sys
from datetime import UTC, datetime
from random import Random

import pydantic
import pytest

from fleet import EncodeError, PayloadTooLarge
from fleet.codec import Classes, Codec, survey, tables
from fleet.codec.classes import Unknown
from fleet.model import envelope
from tests.codec.random_values import REFUSED, Colour, Frozen, Host, Maker, Model, Pair, Row, make_codec, shape

pytestmark = pytest.mark.compat

codec = make_codec()


def round_trip(value):
    return codec.decode(codec.encode(value, "value"), "value")


def test_random_values_come_back_with_their_types_and_fit_a_limit_of_their_own_size():
    for seed in range(200):
        value = Maker(Random(seed)).value()
        data = codec.encode(value, "value")
        assert shape(codec.decode(data, "value")) == shape(value), seed
        assert codec.with_limit(len(data)).encode(value, "value") == data, seed
        with pytest.raises(PayloadTooLarge):
            codec.with_limit(len(data) - 1).encode(value, "value")


def test_one_wrong_item_is_refused_wherever_it_is():
    refusals = 0
    for seed in range(300):
        maker = Maker(Random(seed), REFUSED[seed % len(REFUSED)])
        value = maker.value()
        if maker.has_refused:
            refusals += 1
            with pytest.raises(EncodeError, match=r"^argument b: a value of type \S+ cannot be serialized"):
                codec.encode_call([1], {"a": 2, "b": value, "c": 3}, "argument {}".format)
    assert refusals > 50


def test_an_expanded_table_is_its_instances_written_one_by_one(monkeypatch):
    values = [Maker(Random(seed)).value() for seed in range(200)]
    encoded = [codec.encode(value, "value") for value in values]
    monkeypatch.setattr(tables, "MIN_ROWS", sys.maxsize)
    one_by_one = [codec.encode(value, "value") for value in values]
    assert sum(a != b for a, b in zip(encoded, one_by_one, strict=True)) > 10
    assert list(map(tables.expand, encoded)) == one_by_one


def test_the_digests_of_tables_are_those_that_receipts_hold():
    rows = [Row(Frozen(n, Colour.RED), Model(a=(n, datetime(2026, 1, 2, tzinfo=UTC)))) for n in range(20)]
    assert (
        envelope.digest(envelope.pack(codec.encode_call([rows], {}, str)))
        == "1d3a378551022ce0d4d43767ed264d5c6ce3ce35545d0b919625dc590413abee"
    )
    item = codec.encode(rows, "item")
    window = envelope.join({"window": {"ref": "r", "key": "k", "overlap": 0, "lengths": [len(item)] * 2}}, item * 2)
    assert envelope.digest(window) == "b7b98da3dcd9c6a36825c1872666d96f9f552d955d97152db306340dc57891f8"
    assert (
        envelope.read_call(window, codec)[0][0].hash
        == "79eaa568788704fdad3d098ff70030d2fda3507de38095edb5fbc44c89e31ad1"
    )


def test_a_table_is_shown_without_its_class():
    data = codec.encode([[make(a=n, b=0) for n in range(20)] for make in (Row, Model)], "value")
    rows, models = Codec(Unknown(), 1000).decode(data, "value")
    assert (repr(rows[19]), repr(models[19])) == ("Row({'a': 19, 'b': 0})", "Model({'a': 19, 'b': 0})")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (dataclasses.make_dataclass("It", ["a"]), dataclasses.make_dataclass("It", ["a", ("b", int, 7)])),
        (pydantic.create_model("It", a=(int, ...)), pydantic.create_model("It", a=(int, ...), b=(int, 7))),
    ],
)
def test_the_class_of_a_table_may_gain_a_field_with_a_default(old, new):
    writes, reads = Classes(), Classes()
    writes.register(old)
    reads.register(new)
    data = Codec(writes, 1000).encode([old(a=n) for n in range(20)], "value")
    assert Codec(reads, 1000).decode(data, "value") == [new(a=n) for n in range(20)]


def test_the_models_of_a_table_share_nothing():
    first, *rest = round_trip([Model(a=n) for n in range(20)])
    first.b = 1
    assert all(model.model_fields_set == {"a"} for model in rest)


@pytest.mark.parametrize("contents", [survey._contents, survey._contents_by_iterating])
def test_the_dict_of_an_instance_is_checked_like_any_other(contents, monkeypatch):
    monkeypatch.setattr(survey, "_contents", contents)
    rows = [Row(n, (n,)) for n in range(100)]
    value = [*map(vars, rows), {(1, 2): 3}]
    assert shape(round_trip(value)) == shape(value)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: [inner, *range(70)],
        lambda inner: (inner, *range(70)),
        lambda inner: collections.deque([inner, *range(70)]),
        lambda inner: Row(inner, 0),
        lambda inner: Pair(inner, 0),
        lambda inner: Model(a=inner),
    ],
    ids=["list", "tuple", "deque", "dataclass", "named tuple", "model"],
)
@pytest.mark.parametrize(
    ("value", "levels"),
    [([], 1), ([Row(n, []) for n in range(9)], 3), ([Model(a=n) for n in range(9)], 2), ([Colour.RED] * 9, 1)],
    ids=["empty", "dataclasses", "models", "enums"],
)
def test_depth_limit(wrap, value, levels):
    for _ in range(100 - levels):
        value = wrap(value)
    assert shape(round_trip(value)) == shape(value)
    with pytest.raises(PayloadTooLarge, match="100 deep"):
        codec.encode(wrap(value), "value")


def doubled(wrap, times=45):
    value = 0
    for _ in range(times):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: [{"k" * 2**20: 1}] * 10**5,
        lambda: [[0.5] * 10**5] * 10**5,
        lambda: [2 ** (2**23)] * 10**5,
        lambda: [Model(a="x" * 2**20)] * 10**5,
        lambda: [Model(a=text) for text in ["x" * 2**20] * 10**4],
        lambda: doubled(lambda inner: (inner,) * 20),
        lambda: [doubled(lambda inner: Row(inner, inner)) for _ in range(9)],
        lambda: [doubled(lambda inner: Model(a=inner, b=inner)) for _ in range(9)],
        lambda: doubled(lambda inner: [Model(a=inner) for _ in range(9)]),
    ],
)
def test_a_small_value_that_stands_for_gigabytes_is_refused(make):
    with pytest.raises(PayloadTooLarge, match="max_payload"):
        make_codec(2**21).encode(make(), "value")


def test_models_that_need_pydantic_are_not_tried_again_at_each_level():
    value = [Host(address=n) for n in range(9)]
    for _ in range(40):
        value = [Model(a=value), *(Model(a=n) for n in range(8))]
    assert shape(round_trip(value)) == shape(value)


def test_a_raised_recursion_limit_does_not_let_a_deep_value_crash_the_process():
    program = """
import sys
from fleet import DecodeError, PayloadTooLarge
from fleet.codec import Classes, Codec

sys.setrecursionlimit(10**8)
codec, loop = Codec(Classes(), 2**24), []
loop.append(loop)
for attempt in (lambda: codec.encode(loop, ""), lambda: codec.decode(b"\\x91" * 10**7, "")):
    try:
        attempt()
    except (DecodeError, PayloadTooLarge) as error:
        print(type(error).__name__)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["PayloadTooLarge", "DecodeError"]
