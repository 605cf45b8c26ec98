"""Shared memory that shows which job each thread of a child is running.

When a job holds the GIL or blocks the event loop, the child cannot send anything. With this table the supervisor can
still tell that job, the blocker, from those that are merely stuck behind it.
"""

import contextlib
import mmap
import tempfile
import threading
from collections.abc import Iterator
from itertools import count

# Where the thread that runs the event loop writes its token.
LOOP_CELL = 1

_ROWS = 1024
_SIZE = _ROWS * 2 * 8
# A thread that has used less than this only woke to ask for the GIL.
_LEAST_CPU_SECONDS = 0.02


@contextlib.contextmanager
def new_activity_table() -> Iterator[int]:
    """Yields a file descriptor, from which the supervisor and the child each make an ActivityTable."""
    with tempfile.TemporaryFile() as file:
        file.truncate(_SIZE)
        yield file.fileno()


class ActivityTable:
    """Rows of two cells: a thread's id, and the token of its job. The first row is kept for the event loop."""

    def __init__(self, descriptor: int) -> None:
        self.cells = memoryview(mmap.mmap(descriptor, _SIZE)).cast("Q")
        self._unused = count(2, 2)

    def add_thread(self, *, runs_loop: bool = False) -> int:
        """Gives the calling thread a row, and returns the index of the cell for its token."""
        index = 0 if runs_loop else min(next(self._unused), len(self.cells) - 2)
        self.cells[index] = threading.get_native_id()
        return index + 1


class Sample:
    """What a child's threads were doing at one instant."""

    def __init__(self, activity_table: ActivityTable, pid: int) -> None:
        import psutil

        cells = activity_table.cells.tolist()
        self._on_loop = cells[LOOP_CELL]
        self._tokens = dict(zip(cells[::2], cells[1::2], strict=True))
        self._cpu: dict[int, float] = {}
        with contextlib.suppress(psutil.Error):
            self._cpu = {thread.id: thread.user_time + thread.system_time for thread in psutil.Process(pid).threads()}

    def blocker_since(self, earlier: "Sample") -> bytes | None:
        """The token of the job that kept the child from answering between the two samples, if that is clear."""
        used = {thread: cpu - earlier._cpu.get(thread, 0) for thread, cpu in self._cpu.items()}
        busiest = max(used, key=used.__getitem__, default=0)
        if used and used[busiest] >= max(_LEAST_CPU_SECONDS, 0.75 * sum(used.values())):
            token, before = self._tokens.get(busiest), earlier._tokens.get(busiest)
        else:
            token, before = self._on_loop, earlier._on_loop
        return b"%d" % token if token and token == before else None
