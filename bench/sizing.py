"""Gives a trial enough jobs to time, however fast the contender and the machine are."""

from collections.abc import Callable, Hashable

from bench.errors import BenchError
from bench.figures import Figures

_LEAST_SECONDS, _AIMED_SECONDS = 1.0, 1.5
_MOST_GROWTH = 2
_TRIES = 6

# The counts that were found to be enough, so that later rounds start from them.
_enough: dict[Hashable, int] = {}


def long_enough(key: Hashable, first_guess: int, attempt: Callable[[int], Figures]) -> Figures:
    """`attempt` takes a count of jobs. Its figures include the `seconds` that it timed."""
    for _ in range(_TRIES):
        jobs = _enough.get(key, first_guess)
        figures = attempt(jobs)
        if figures["seconds"] >= _LEAST_SECONDS:
            return {**figures, "jobs": jobs}
        _enough[key] = int(jobs * _AIMED_SECONDS / max(figures["seconds"], _AIMED_SECONDS / _MOST_GROWTH))
    raise BenchError(f"even {jobs:,} jobs gave less than {_LEAST_SECONDS:.0f} s to time")
