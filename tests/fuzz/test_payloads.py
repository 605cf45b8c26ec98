"""The codec's decoder, the envelope and the values of steps. tests/codec/ has the round trips of valid values."""

import collections
import json
import random
import resource
import sys
from datetime import datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import numpy
import psutil
import pydantic
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet import DecodeError
from fleet.codec import Codec
from fleet.codec.classes import Unknown
from fleet.codec.tags import TAGS
from fleet.model import envelope, step_values
from fleet.model.records import ErrorInfo
from fleet.util.text import preview
from tests.codec.random_values import Access, Box, Colour, Frozen, Host, Maker, Model, Open, Pair, Row, make_codec
from tests.fuzz.inputs import JSON_PARTS, SPARE_BYTES, binaries, fuzz, parsed, trees

CODEC, SHOWING = make_codec(), Codec(Unknown(), 1000)
VALUES = [
    *((1, "a"), {1, 2}, 2**70, bytearray(b"a"), 1j, Fraction(1, 3), Decimal("1.5"), UUID(int=1), Path("a")),
    *(datetime(2027, 1, 3, tzinfo=ZoneInfo("Europe/Paris")), time(1, tzinfo=timezone(timedelta(hours=1), "A"))),
    *(collections.deque([1], 2), collections.Counter("ab"), collections.defaultdict(list, a=[1]), {(1, 2): "\udcff"}),
    *(Row(1, 2), Pair(1, 2), Open(a=1, more=2), Host(address=1), Box("a"), pydantic.SecretStr("a"), Access(3)),
    *([each(n) for n in range(8)] for each in (lambda n: Frozen(n, 1), lambda n: Model(a=n), lambda n: Colour.RED)),
    *(numpy.eye(2), numpy.float32(1), numpy.zeros(2, [("a", "i4", (2,)), ("b", "M8[s]")]).view(numpy.recarray)),
    numpy.ma.MaskedArray([1, 2], [True, False], fill_value=7),
]
ENCODED = [CODEC.encode(value, "it") for value in VALUES]
MIXED = [data for seed in range(30) if len(data := CODEC.encode(Maker(random.Random(seed)).value(), "it")) < 2000]
TREES = [msgpack.unpackb(data) for value, data in zip(VALUES, ENCODED, strict=True) if type(value) is not dict]
# Arrays with billions of rows, which take no bytes.
NO_COLUMNS, NO_BYTES, NO_PAIRS = (
    [TAGS[32], shape, False, dtype, b""]
    for shape, dtype in [([2**31, 0], "|u1"), ([2**32], "<U0"), ([2**31, 2], "<U0")]
)
PARTS = st.sampled_from(
    [
        *(None, True, 0, -1, 2**31, 2**64 - 1, 1.5, "", "a", "1e999999999", "|V2000000000", b"", b"a", [], [0], {}),
        *(NO_COLUMNS, NO_BYTES, NO_PAIRS, [2**16, 2**16], *TAGS.values(), *TREES),
    ]
)

CALL = CODEC.encode_call([1, [Row(n, n) for n in range(8)]], {"a": 2}, str)
FAILURE = b"!failed main:a~1 1\n" + ErrorInfo("ValueError", "no").to_bytes()
STEP_VALUES = [b"=main a\n\x01", FAILURE, step_values.pack([b"=main a\n\x01", [FAILURE, []], b"=main a\n\xa1a"])]
WINDOW = {"ref": "main:a", "key": "k%20", "overlap": 1, "lengths": [1, 1], "headers": [{}, {"a": "b"}]}
ENVELOPES = [
    ({}, CALL),
    ({"headers": {"a": "b"}}, CALL),
    ({"headers": {"a": "b"}, "window": WINDOW}, b"\x01\x02"),
    *(({"depth": 2, "input_at": len(CALL), "run": 2}, CALL + value) for value in STEP_VALUES),
]


@pytest.fixture(autouse=True)
def bounded_address_space():
    """So that a parser which asks for gigabytes fails the test, and spares the machine."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    if sys.platform == "linux" and before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def decoded(decode, data):
    # msgpack takes 8 bytes for each item that a list says it has, at up to 1,024 levels, before it reads the items.
    result = parsed(decode, data, DecodeError, SPARE_BYTES + 8 * 1024 * min(len(data), 10_000))
    assert not (type(result) is DecodeError and isinstance(result.__cause__, MemoryError))
    return result


def check_payload(data):
    if isinstance(error := decoded(lambda each: CODEC.decode(each, "it"), data), DecodeError):
        assert str(error).startswith("it cannot be decoded: ")
    decoded(lambda each: preview(SHOWING.decode(each, "it")), data)
    decoded(envelope.digest, b"\n" + data)


@fuzz
@given(binaries(*ENCODED, *MIXED))
def test_payloads_with_other_bytes(data):
    check_payload(data)


def test_a_payload_that_is_nested_deeper_than_any_that_is_sent():
    # Hypothesis would raise the recursion limit.
    check_payload(b"\x91" * 1020 + CODEC.encode([Frozen(n, 1) for n in range(8)], "it"))


@fuzz
@given(trees(TREES, PARTS))
@example([TAGS[7], "1e999999999", None])
@example([TAGS[20], NO_COLUMNS, None])
@example([TAGS[11], "01:00", 0, NO_COLUMNS])
@example([TAGS[36], NO_BYTES, True, None, False])
@example([*TREES[-1][:3], [TAGS[32], [0], False, "|V2000000000", b""], False])
@example([TAGS[17], NO_PAIRS])
@example([TAGS[64], "Model", [NO_COLUMNS, None, [], None]])
@example([TAGS[64], "Open", [{"a": 1}, None, [], None, NO_BYTES, NO_BYTES]])
@example([TAGS[64], "Host", [{"address": "a"}, None, [], None, [NO_BYTES], []]])
@example([TAGS[67], "Colour", None, NO_BYTES])
@example([TAGS[67], "Model", ["a", "b"], [1], [1], [None], [NO_BYTES], [None]])
def test_payloads_with_other_parts(tree):
    check_payload(msgpack.packb(tree))


@fuzz
@given(st.dictionaries(st.text(st.characters(codec=None)), st.text(st.characters(codec=None)), max_size=3), st.binary())
def test_a_valid_envelope_gives_its_parts(headers, arguments):
    # JSON joins the two halves of a surrogate pair.
    whole, headers = envelope.pack(arguments, headers), json.loads(json.dumps(headers))
    assert (envelope.read_headers(whole), envelope.split(whole)[1]) == (headers, arguments)
    jobs = [(b"a", b"1", b"", whole), (b"b", b"2", b"+3", b"\n")]
    assert envelope.read_batch(envelope.for_batch(jobs)) == jobs


def with_other_fields(pair):
    return trees([pair[0]], JSON_PARTS).map(lambda fields: json.dumps(fields).encode() + b"\n" + pair[1])


@fuzz
@given(binaries(*(envelope.join(*each) for each in ENVELOPES)) | st.one_of(map(with_other_fields, ENVELOPES)))
@example(b'{"headers":7}\n' + CALL)
@example(b'{"window":{}}\n')
@example(b'{"input_at":"a"}\n')
def test_envelopes(whole):
    decoded(lambda each: envelope.read_call(each, CODEC), whole)
    decoded(envelope.digest, whole)
    for read, kind in [(envelope.read_depth, int), (envelope.read_run, int), (envelope.read_item_headers, list)]:
        assert isinstance(decoded(read, whole), kind | DecodeError)
    headers = decoded(envelope.read_headers, whole)
    assert isinstance(headers, DecodeError) or envelope.check_headers("they", headers) == headers


@fuzz
@given(binaries(*STEP_VALUES))
@example(b"[")
@example(STEP_VALUES[2][:-1])
@example(STEP_VALUES[2] + b"\x01")
def test_the_values_of_steps(data):
    decoded(lambda each: step_values.read(each, CODEC, "it"), data)


def test_a_list_of_values_that_was_cut_is_not_taken_for_a_shorter_one():
    whole = STEP_VALUES[2]
    assert step_values.read(whole, CODEC, "it")[::2] == [1, "a"]
    for end in range(len(whole)):
        with pytest.raises(DecodeError):
            step_values.read(whole[:end], CODEC, "it")
