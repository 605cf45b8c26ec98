"""Durations counted in buckets that every host agrees on, so that counts can simply be added up."""

import math
from collections import Counter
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
        self.calls_us: list[int] = []
        self.waits_ms: list[int] = []

    def take(self) -> str:
        """Empties itself, and returns fields of the profile's `timings` hash, each followed by what to add to it."""
        if not self.calls_us and not self.waits_ms:
            return ""
        counts = {"count": len(self.calls_us) + len(self.waits_ms), "call_us": sum(self.calls_us)}
        for letter, values, unit in (("c", self.calls_us, 1), ("q", self.waits_ms, 1000)):
            for value, count in Counter(values).items() if len(values) > 8 else zip(values, repeat(1)):
                name = f"{letter}{bucket(value * unit)}"
                counts[name] = counts.get(name, 0) + count
            values.clear()
        return " ".join(f"{name} {count}" for name, count in counts.items())
