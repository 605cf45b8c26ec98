"""Jobs with large arguments and results."""

import random

from chaos.records import Kind
from chaos.setting import FLOOD, PRODUCERS
from chaos.workload.attempts import Attempt
from chaos.workload.common import WITH_LARGE_RESULTS, app, declare, journals, setting, unless_default

# The bytes of an argument and of its result. Over 32 KiB, either is stored as a blob. Over 1 MiB, an argument does not
# come with its claim. Over 128 KiB, a result is read on a connection of its own. From 512 bytes, it is dropped once it
# has been read if memory is short.
_SIZES = (
    (1_100_000, 600),
    (40_000, 200_000),
    (0, 1_100_000),
    (20_000, 20_000),
    (1_100_000, 200_000),
    (200_000, 600),
    (40_000, 40_000),
)

large = declare("large", executor="thread")
flood = app.profile(FLOOD, budget=2, executor="thread", **unless_default(lease=setting.lease))


def argument_of(number: int) -> bytes:
    return _filling(number, 0)


def result_of(number: int) -> bytes:
    return _filling(number, 1)


def _filling(number: int, side: int) -> bytes:
    size = 600 if setting.gentle else _SIZES[number // PRODUCERS % len(_SIZES)][side]
    return random.Random(2 * number + side).randbytes(size)


@large.task(**WITH_LARGE_RESULTS)
def with_large_values(number: int, argument: bytes) -> tuple[int, bytes]:
    with Attempt("large", number) as attempt:
        if argument != argument_of(number):
            journals["large"].note(Kind.DAMAGED, number=number)
        attempt.work(0.1)
        return attempt.conclude(), result_of(number)


@flood.task(max_crashes=1000)
def make_bytes(size: int) -> bytes:
    return bytes(size)
