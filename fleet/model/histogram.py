"""Durations counted in buckets that every host agrees on, so that counts can simply be added up."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import repeat

# A bucket is 9% wide, so a percentile is within 4.5% of the truth.
_PER_DOUBLING = 8


def bucket(microseconds: int) -> int:
    return int(math.log2(microseconds) * _PER_DOUBLING) + 1 if microseconds > 0 else 0


def percentiles(counts: Mapping[int, int], shares: Sequence[float]) -> list[float | None]:
    """In seconds, for rising shares such as 0.5 and 0.99."""
    total, seen, found = sum(counts.values()), 0, list[float | None]()
    for index in sorted(counts) if total else ():
        seen += counts[index]
        while len(found) < len(shares) and seen >= shares[len(found)] * total:
            found.append(2 ** ((index - 0.5) / _PER_DOUBLING) / 1e6 if index else 0.0)
    return found or [None] * len(shares)


class Timings:
    """The attempts that one process has seen and not yet reported."""

    def __init__(self) -> None:
        # By task.
        self.calls_us: defaultdict[bytes, list[int]] = defaultdict(list)
        self.waits_ms: list[int] = []

    def take(self) -> str:
        """Empties itself, and returns what lua/leases/lib/timings.lua takes."""
        if not self.calls_us and not self.waits_ms:
            return ""
        text, calls_us = "", []
        for task, own in self.calls_us.items():
            text += f"{task.decode()} {len(own)},{sum(own)} "
            calls_us += own
        text += _buckets("c", calls_us, 1) + _buckets("q", self.waits_ms, 1000)
        self.calls_us.clear()
        self.waits_ms.clear()
        return text


def _buckets(letter: str, values: list[int], microseconds_each: int) -> str:
    if len(values) == 1:
        return f"{letter}{bucket(values[0] * microseconds_each)} 1 "
    counts: dict[int, int] = {}
    for value, count in Counter(values).items() if len(values) > 8 else zip(values, repeat(1)):
        index = bucket(value * microseconds_each)
        counts[index] = counts.get(index, 0) + count
    return "".join([f"{letter}{index} {count} " for index, count in counts.items()])
