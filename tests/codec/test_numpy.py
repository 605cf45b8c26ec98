"""NumPy's arrays and scalars."""

import dataclasses
import json
import random
import struct

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_strategies

from fleet import DecodeError, EncodeError, PayloadTooLarge
from fleet.codec import Classes, Codec
from fleet.codec.classes import Unknown
from fleet.errors import DefinitionMismatch

pytestmark = pytest.mark.compat

CODEC = Codec(Classes(), 2**24)
SHOWING = Codec(Unknown(), 2**24)
PADDED = np.dtype(
    [("a", "u1"), ("b", ">f8"), ("c", np.dtype([("d", "u1"), ("e", "u4")], align=True), (2,))], align=True
)


def round_trip(value):
    return CODEC.decode(CODEC.encode(value, "it"), "it")


def layout(dtype):
    """All that there is to a dtype, some of which == ignores."""
    fields = [(name, layout(dtype[name]), dtype.fields[name][1:]) for name in dtype.names or ()]
    inner = dtype.subdtype and (layout(dtype.subdtype[0]), dtype.subdtype[1])
    return dtype, dtype.type, dtype.isalignedstruct, dtype.metadata, fields, inner


def contents(array):
    """Its bits, without any padding."""
    if array.dtype.names is not None:
        return [contents(array[name]) for name in array.dtype.names]
    return repr(array.tolist()) if array.dtype.char in "gGT" else array.tobytes()


def assert_same(back, value):
    assert (type(back), back.shape, layout(back.dtype)) == (type(value), value.shape, layout(value.dtype))
    assert contents(np.asarray(back)) == contents(np.asarray(value))
    if isinstance(value, np.ndarray):
        assert back.flags.writeable and back.flags.aligned
        assert back.flags.f_contiguous if value.flags.f_contiguous else back.flags.c_contiguous


leaves = st.one_of(
    np_strategies.scalar_dtypes(),
    np_strategies.byte_string_dtypes(),
    np_strategies.unicode_string_dtypes(),
    st.sampled_from(["g", "G", ">g", "q", "Q", "V3", "M8[25ms]"]).map(np.dtype),
)


@st.composite
def structures(draw, inner):
    shapes = st.sampled_from([(), (), (2,), (2, 3)])
    fields = draw(st.lists(st.tuples(inner, shapes), min_size=1, max_size=3))
    return np.dtype([(f"é{at}", *field) for at, field in enumerate(fields)], align=draw(st.booleans()))


@st.composite
def arrays(draw):
    dtype = draw(st.recursive(leaves, structures, max_leaves=4))
    array = np.empty(draw(np_strategies.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)), dtype)
    fill(array, random.Random(draw(st.integers(0, 2**32))))
    if not array.ndim:
        return array
    return draw(
        st.sampled_from([array, array.T, array[::-1], array[..., ::2], np.broadcast_to(array, (2, *array.shape))])
    )


def fill(array, rng):
    if array.dtype.names:
        for name in array.dtype.names:
            fill(array[name], rng)
    elif array.dtype.kind == "U" or array.dtype.char in "gG?":
        array[...] = np.array([rng.randrange(9999) for _ in range(array.size)]).reshape(array.shape) / np.longdouble(3)
    else:
        array[...] = np.frombuffer(rng.randbytes(array.nbytes), array.dtype).reshape(array.shape)


@settings(max_examples=200)
@given(arrays())
def test_any_array_and_its_items_come_back_exact(array):
    assert_same(round_trip(array), array)
    assert str(array.shape) in repr(SHOWING.decode(CODEC.encode(array, "it"), "it"))
    if array.size:
        item = array[(0,) * array.ndim]
        assert_same(round_trip(item), item)


def special_values():
    yield from (np.float64(1.5), np.float32("nan"), np.longlong(1), np.True_, np.datetime64("NaT", "s"), np.void(b"ab"))
    yield from (np.str_(""), np.str_("a\0"), np.str_("\ud800"), np.bytes_(b""), np.bytes_(b"a\0"), np.longdouble(1) / 3)
    yield from (np.zeros((0, 10**6)), np.zeros(3, []), np.ndarray(2, "S0"), np.zeros((1,) * 32), np.zeros(2, "M8"))
    yield np.frombuffer(b"\0" + struct.pack("d", 1.5), "f8", offset=1)
    yield np.ones(2, [(("a title", "a"), "i4"), ("b", np.dtype("f4", metadata={"unit": "m"}))])
    yield np.ones(2, np.dtype(PADDED, metadata={"version": 2}))
    yield np.ones(2, {"names": ["whole", "half"], "formats": ["u4", "u2"], "offsets": [4, 4], "itemsize": 12})
    yield from (records := np.rec.array([(1, "a")], names="n,s"), records[0])
    if strings := getattr(np.dtypes, "StringDType", None):
        yield np.array([["a\0", "é" * 300], ["", "b"]], strings(coerce=False)).T
        yield from (np.array(["a", missing], strings(na_object=missing)) for missing in (None, np.nan, "?"))
        yield from (np.array("a", strings()), np.empty((0, 2), strings()))


@pytest.mark.parametrize(
    "value", list(special_values()), ids=lambda value: f"{type(value).__name__}-{value.dtype.kind}"
)
def test_special_values(value):
    assert_same(back := round_trip(value), value)
    if isinstance(value, str | bytes):
        assert len(back) == len(value)
    assert repr(SHOWING.decode(CODEC.encode(value, "it"), "it"))


@pytest.mark.parametrize(
    "value",
    [
        np.ma.array([1, 2], dtype="i1"),
        np.ma.array([[1.0, 2.0]], mask=[[0, 1]], fill_value=np.nan, hard_mask=True),
        np.ma.array([(1, "a")], dtype="i1,U1", mask=[(0, 1)]),
        np.ma.array(5, mask=True, fill_value=7),
    ],
)
def test_masked_arrays(value):
    back = round_trip(value)
    assert (type(back), repr(back), back.hardmask) == (type(value), repr(value), value.hardmask)
    assert_same(back.data, value.data)


def test_arrays_go_wherever_a_value_can(harness):
    @dataclasses.dataclass
    class Batch:
        vectors: np.ndarray
        scores: dict

    @harness.app.profile("main", budget=1).task
    def double(batch: Batch):
        batch.vectors *= 2
        return batch

    back = double.call(Batch(np.eye(2), {np.str_("a"): [np.float64(0.5)] * 40}))
    assert_same(back.vectors, np.eye(2) * 2)
    assert [(type(key), set(map(type, scores))) for key, scores in back.scores.items()] == [(np.str_, {np.float64})]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.array([None]), "holds Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", [("c", "O", (2,))])])[0], "holds Python objects"),
        (np.zeros(1, ("i4", [("a", "i2"), ("b", "i2")])), "a number that has fields"),
        (np.zeros(1).view(type("Image", (np.ndarray,), {})), "numpy.asarray"),
        (np.ma.masked, "numpy.asarray"),
        (type("Score", (np.float64,), {})(1), "Score cannot be serialized"),
        (np.zeros((0, 2**40), "u1"), "too large"),
    ],
)
def test_values_that_would_change_are_refused(value, message):
    with pytest.raises(EncodeError, match=message):
        CODEC.encode([value], "it")


def test_a_view_that_stands_for_too_much_is_refused_before_it_is_copied():
    huge = [np.broadcast_to(np.zeros(1), (2**45,)), [np.zeros(2**20, "u1")] * 10**5]
    if strings := getattr(np.dtypes, "StringDType", None):
        huge.append(np.broadcast_to(np.array("x" * 2**20, strings()), (10**6,)))
    for value in huge:
        with pytest.raises(PayloadTooLarge, match="max_payload"):
            CODEC.encode(value, "it")


@pytest.mark.parametrize("dtype", [PADDED, np.dtype("g"), np.dtype(">G"), np.dtype([("a", "g", (2,))])])
def test_what_was_in_the_memory_before_is_not_sent(dtype):
    value = np.ones(4, dtype)
    # A byte is padding if it can be changed without changing any value.
    dirty = bytearray(value.tobytes())
    for at in range(len(dirty)):
        dirty[at] ^= 0x55
        if contents(np.frombuffer(dirty, dtype)) != contents(value):
            dirty[at] ^= 0x55
    dirty = np.frombuffer(dirty, dtype)
    assert dtype is not PADDED or dirty.tobytes() != value.tobytes()
    for part in (slice(None), slice(None, None, 2), 0):
        assert CODEC.encode(dirty[part], "it") == CODEC.encode(value[part], "it")


def test_the_fields_that_a_view_leaves_out_are_not_sent():
    users = np.array([(1, b"hunter2", 2)], [("id", "i4"), ("password", "S7"), ("age", "i4")])
    assert b"hunter2" not in CODEC.encode(users[["id", "age"]], "it")


def stored(shape, dtype, data):
    return msgpack.packb([msgpack.ExtType(32, b""), shape, False, dtype, data])


def with_field(dtype, offset=0):
    return {"fields": [["a", dtype, offset, None]], "size": 8, "aligned": False, "record": False}


@pytest.mark.parametrize(
    ("shape", "dtype", "data", "message"),
    [
        *(
            ([1], dtype, bytes(8), "not a dtype")
            for dtype in ("O", "|O", "|O8", "<i8:O", "i4,O", "T", "<f1", "<M8[0s]")
        ),
        ([1], with_field("|O8"), bytes(8), "not a dtype"),
        ([1], {"base": "object", "shape": [1]}, bytes(8), "not a dtype"),
        ([1], with_field("<i8", 4), bytes(8), "dtype of an array is damaged"),
        ([1], with_field("<i8", 0.0), bytes(8), "dtype of an array is damaged"),
        ([1], [["a", "O"]], bytes(8), "dtype of an array is damaged"),
        ([2], "<i8", bytes(8), "takes 16 bytes"),
        ([2**31], "|V2000000000", b"", "bytes, which are not what is stored"),
        ([1], "<i8", 8, "not what is stored"),
        ([2**62, 2**62], "<i8", b"", "too large"),
        ([2**62], "|V0", b"", "too large"),
        *((shape, "<i8", bytes(8), "shape of an array is damaged") for shape in ([-1], [1.0], [1] * 65, 1)),
    ],
)
def test_damaged_arrays(shape, dtype, data, message):
    for codec in (CODEC, SHOWING):
        with pytest.raises(DecodeError, match=message) as caught:
            codec.decode(stored(shape, dtype, data), "it")
        assert type(caught.value) is DecodeError


def test_changed_bytes_give_a_decode_error_or_a_value_that_can_be_shown():
    rng, outcomes = random.Random(13), set()
    samples = [CODEC.encode(value, "it") for value in special_values()]
    for _ in range(3000):
        data = bytearray(rng.choice(samples))
        data[rng.randrange(len(data))] = rng.choice([rng.randrange(256), ord("O"), ord("9")])
        for codec in (CODEC, SHOWING):
            try:
                value = codec.decode(bytes(data), "it")
            except DecodeError:
                outcomes.add("refused")
            else:
                outcomes.add("read")
                assert repr(value) if codec is SHOWING else getattr(value, "dtype", None) != np.dtype(object)
    assert outcomes == {"refused", "read"}


def test_a_long_double_from_another_kind_of_machine_is_not_misread():
    with pytest.raises(DefinitionMismatch, match="stores those differently"):
        CODEC.decode(stored([1], "<f16:g99", bytes(16)), "it")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (np.array([[1, 2], [3, 4]], ">i2").T, "ndarray(shape=(2, 2), dtype=int16, [[1, 3], [2, 4]])"),
        (np.arange(10**6).reshape(1000, 1000).T, "ndarray(shape=(1000, 1000), dtype=int64, [0, 1000, 2000, "),
        (np.array([("é", [1j, 2])], [("a", "U2"), ("b", "c8", 2)]), "[{'a': 'é', 'b': [1j, (2+0j)]}])"),
        (np.array(["2026-01-02T03:04:05.000000006", "NaT"], "M8[ns]"), "['2026-01-02T03:04:05.000000006', 'NaT']"),
        (np.zeros((10**9, 0)), "ndarray(shape=(1000000000, 0), dtype=float64, [])"),
        (np.ma.array([True], mask=[False]), "MaskedArray({'data': ndarray(shape=(1,), dtype=bool, [True]), 'mask'"),
        (np.zeros(1, [("image", "u1", (999, 999))]), "[{'image': ndarray(shape=(999, 999), dtype=uint8, [0, 0, "),
        (np.timedelta64(5, "m"), "timedelta64[m]('5 m')"),
        (np.float16(1.5), "float16(1.5)"),
    ],
)
def test_how_values_are_shown(value, shown):
    assert shown in (text := repr(SHOWING.decode(CODEC.encode(value, "it"), "it")))
    assert len(text) < 1000


WITHOUT_NUMPY = """
import collections, sys
import fleet, fleet.cli.main
from fleet.admin.jobs import read_contents
from fleet.console.page_job_data import job_details

app = fleet.Fleet()
app.submit("other", "plain", [collections.deque([1.5])])
assert "numpy" not in sys.modules
sys.modules["numpy"] = None
job = app.job(sys.argv[1])
try:
    job.arguments()
except fleet.errors.DefinitionMismatch as error:
    print(error)
print(job_details(job.info(), app.backend.run(read_contents(app.backend, job.info())), [])["arguments"])
fleet.cli.main.main(["jobs", "show", job.id, "--json"])
"""


def test_a_process_without_numpy(project, app):
    app.profile("other", budget=1).task(name="plain")(lambda *args: None).submit()
    job = app.submit("other", "plain", [np.eye(2, dtype="f4"), np.int8(3)])
    done = project.run("python", "-c", WITHOUT_NUMPY, job.id)
    assert done.returncode == 0, done.stderr
    error, console, command = done.stdout.split("\n", 2)
    assert error.endswith("it holds a NumPy value, and NumPy is not installed here")
    assert console == "['ndarray(shape=(2, 2), dtype=float32, [[1.0, 0.0], [0.0, 1.0]])', 'int8(3)']"
    assert json.loads(command)["args"] == [[[1, 0], [0, 1]], 3]
