"""How often each job ran, and when, in a file that every process maps.

A mark is two writes to memory. A counter in Redis or a line in a log would cost a system call and a
release of the GIL, which some kinds of worker bear much better than others. The price is that there is
no lock: two runs of one job within the same few nanoseconds would count as one.
"""

import mmap
import os
import time
from pathlib import Path
from typing import Self

_TIME_BYTES = 8
_JOB_BYTES = 2 * _TIME_BYTES + 1


class Tally:
    """Times are nanoseconds on the monotonic clock, which all processes share."""

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0))
        self.jobs = jobs = (len(memory) - _TIME_BYTES) // _JOB_BYTES
        self._times = memory[:-jobs].cast("q")
        self.starts, self.ends = self._times[:jobs], self._times[jobs:-1]
        self.runs = memory[-jobs:]

    @classmethod
    def create(cls, path: Path, jobs: int) -> Self:
        path.unlink(missing_ok=True)
        path.touch()
        os.truncate(path, jobs * _JOB_BYTES + _TIME_BYTES)
        return cls(path)

    def note_import(self) -> None:
        """Every process calls this as it loads the tasks."""
        self._times[-1] = time.monotonic_ns()

    @property
    def last_import(self) -> int:
        return self._times[-1]

    def done(self, among: int | None = None) -> int:
        """How many jobs have started. Counting only among the first that many is quicker."""
        runs = self.runs[:among].tobytes()
        return len(runs) - runs.count(0)

    def repeated(self) -> int:
        return self.done() - self.runs.tobytes().count(1)
