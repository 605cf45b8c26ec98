"""Damaged input, and the bounds that a parser must keep on it.

Each test tries 5 inputs for each of FLEET_TEST_SEEDS. Add --hypothesis-show-statistics to see how many it tried.
"""

import os
import signal
import tracemalloc
from functools import reduce

from hypothesis import settings
from hypothesis import strategies as st

fuzz = settings(max_examples=5 * int(os.environ.get("FLEET_TEST_SEEDS", 12)))

# Of CPU time, so that a busy machine does not matter. The slowest input takes a small part of it.
CPU_SECONDS = 5
SPARE_BYTES, BYTES_PER_BYTE = 2 * 1024 * 1024, 1000

WORDS = [
    *("", " ", "\n", "\0", "\x1b", "-", "+", ".", "/", "\\", "%", "%00", "%ff", ":", "@", "?", "#", "&", "=", ",", "*"),
    *("[", "]", "{", "}", '"', "~", "²", "٣", "İ", "\uff0f", "\udcff", "0", "-1", "1.5", "1e999", "nan", "inf"),
    *("null", "true", "[]", "{}", '"x"', str(2**31), str(2**64), "9" * 400, "9" * 5000),
]
# MessagePack's headers with the largest counts and lengths, and with a count that short data could have.
HEADERS = [
    *(bytes([code]) + b"\xff" * 4 for code in b"\xc6\xc9\xdb\xdd\xdf"),
    *(b"\xdc\xff\xff", b"\xde\xff\xff", b"\xdc\x01\x00", b"\x91", b"\x81\x01", b"\xc1", b"\xd6\xff"),
]
JSON_PARTS = st.sampled_from([None, True, 0, -1, 2**64, 1.5, "", "\udcff", "%ff", [], [0], ["a"], {}, {"a": 1}])


def _change(data, change):
    """Puts a piece in the place of some items. The piece may be a part of the data, and may be repeated."""
    (at, length, piece, times), size = change, len(data) + 1
    at %= size
    if isinstance(piece, tuple):
        piece = data[piece[0] % size :][: piece[1]]
    return data[:at] + piece * min(times, 1 + 30_000 // (len(piece) + 1)) + data[at + length :]


def _changed(valid, pieces):
    places = st.integers(0, 9999)
    lengths, times = st.sampled_from([0, 0, 1, 1, 1, 2, 4, 13, 10**6]), st.sampled_from([1] * 8 + [0, 2, 1000, 30_000])
    changes = st.tuples(places, lengths, pieces | st.tuples(places, st.integers(1, 40)), times)
    return st.builds(lambda data, some: reduce(_change, some, data), valid, st.lists(changes, min_size=1, max_size=3))


def _seldom(free, usual):
    return st.integers(0, 9).flatmap(lambda draw: free if draw == 9 else usual)


def texts(*valid):
    """Free text, and valid text that has been cut, spliced or added to."""
    characters = st.characters(codec=None)
    return _seldom(st.text(characters), _changed(st.sampled_from(valid), st.sampled_from(WORDS) | characters))


def binaries(*valid):
    words = st.sampled_from([word.encode(errors="surrogateescape") for word in WORDS] + HEADERS)
    return _seldom(st.binary(), _changed(st.sampled_from(valid), words | st.binary(min_size=1, max_size=1)))


def _replace(tree, path, part):
    """The path is followed for as far as it leads."""
    if not path or type(tree) not in (list, dict) or not tree:
        return part
    place = list(tree)[path[0] % len(tree)] if type(tree) is dict else path[0] % len(tree)
    copy = tree.copy()
    copy[place] = _replace(tree[place], path[1:], part)
    return copy


def trees(valid, parts):
    """Valid lists and dicts, with other parts in the place of one or two of their own."""
    changes = st.lists(st.tuples(st.lists(st.integers(0, 11), min_size=1, max_size=4), parts), min_size=1, max_size=2)
    return st.builds(
        lambda tree, some: reduce(lambda made, each: _replace(made, *each), some, tree), st.sampled_from(valid), changes
    )


class OutOfTime(BaseException):
    pass


def _out_of_time(*_):
    raise OutOfTime


def _measured(parse, data, errors):
    before = signal.signal(signal.SIGVTALRM, _out_of_time)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    tracemalloc.start()
    try:
        try:
            result = parse(data)
        except errors as error:
            result = error
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def parsed(parse, data, errors=(), spare_bytes=SPARE_BYTES):
    """Returns the value, or one of these errors. It fails for another error, and for too much time or memory."""
    result, peak = _measured(parse, data, errors)
    most = spare_bytes + BYTES_PER_BYTE * len(data)
    # The first call may have imported a module or filled a cache.
    assert peak <= most or _measured(parse, data, errors)[1] <= most, f"{len(data):,} bytes took {peak:,}"
    return result
