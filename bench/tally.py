"""How often each job ran, and when, in a file that every process maps.

A mark is two writes to memory. A counter in Redis or a line in a log would cost a system call and a
release of the GIL, which some kinds of worker bear much better than others. The price is that there is
no lock: two runs of one job within the same few nanoseconds would count as one.
"""

import mmap
from pathlib import Path
from typing import Self

# The share of the jobs that run before the clock starts, while processes, threads and connections come up.
WARM_UP = 0.2

_TIME_BYTES = 8


class Tally:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            memory = memoryview(mmap.mmap(file.fileno(), 0))
        self.jobs = len(memory) // (_TIME_BYTES + 1)
        self.times = memory[: -self.jobs].cast("q")
        self.runs = memory[-self.jobs :]

    @classmethod
    def create(cls, path: Path, jobs: int) -> Self:
        path.unlink(missing_ok=True)
        path.write_bytes(bytes(jobs * (_TIME_BYTES + 1)))
        return cls(path)

    def missing(self) -> int:
        return self.runs.tobytes().count(0)

    def repeated(self) -> int:
        return sum(count > 1 for count in self.runs)

    def rate(self) -> float:
        """Jobs a second, from the end of the warm-up to the last job."""
        timed = sorted(self.times)[int(self.jobs * WARM_UP) :]
        return (len(timed) - 1) * 1e9 / (timed[-1] - timed[0])
