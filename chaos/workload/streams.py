"""Generator tasks. Each item names its attempt and its position."""

import random
from collections.abc import AsyncIterator, Iterator

from chaos.workload.attempts import Attempt
from chaos.workload.common import WITH_LARGE_RESULTS, declare, dice_of, setting, unless_default

# The token of its attempt, its position, and bytes that follow from that.
StreamItem = tuple[int, int, bytes]

streams = declare("streams", executor="thread")
_OPTIONS = WITH_LARGE_RESULTS | unless_default(stream_buffer=8)


def length_of(number: int) -> int:
    return (1, 2, 5, 20, 20, 60)[dice_of(number) // 1000 % 6]


def filling_of(number: int, position: int) -> bytes:
    """Most items travel in a message, some are fetched, and a few are stored as blobs."""
    dice = dice_of(number + position)
    size = 8 if setting.gentle or dice % 25 else 5000 if dice % 100 else 40_000
    return random.Random(dice).randbytes(size)


def _pause(attempt: Attempt, position: int) -> float:
    """Some streams come in one burst, and some fail halfway at their first attempt."""
    if attempt.first and 11 <= attempt.dice < 60 and position == 3:
        raise ValueError("the first attempt fails")
    return 0.02 * (attempt.dice % 3)


@streams.task(**_OPTIONS)
def from_generator(number: int) -> Iterator[StreamItem]:
    with Attempt("streams", number) as attempt:
        for position in range(length_of(number)):
            attempt.work(_pause(attempt, position))
            yield attempt.token, position, filling_of(number, position)
        attempt.conclude()


@streams.task(**_OPTIONS)
async def from_async_generator(number: int) -> AsyncIterator[StreamItem]:
    with Attempt("streams", number) as attempt:
        for position in range(length_of(number)):
            await attempt.work_async(_pause(attempt, position))
            yield attempt.token, position, filling_of(number, position)
        attempt.conclude()
