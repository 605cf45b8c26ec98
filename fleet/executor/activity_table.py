"""Shared memory that shows which job each thread of a child is running.

When a job holds the GIL or blocks the event loop, the child cannot speak. The board lets the supervisor
still tell that job from those that are merely stuck behind it.
"""

import contextlib
import mmap
import tempfile
import threading
from collections.abc import Iterator
from itertools import count

_CELLS = 1024
_SIZE = _CELLS * 2 * 8
# Less than this is a thread that only woke to ask for the GIL.
_LEAST_CPU_SECONDS = 0.02


@contextlib.contextmanager
def new_activity_table() -> Iterator[int]:
    with tempfile.TemporaryFile() as file:
        file.truncate(_SIZE)
        yield file.fileno()


class ActivityTable:
    """Cells of a thread id and a token. The first is the event loop's, if there is one."""

    def __init__(self, descriptor: int) -> None:
        self.cells = memoryview(mmap.mmap(descriptor, _SIZE)).cast("Q")
        self._unused = count(2, 2)

    def join(self, *, as_loop: bool = False) -> int:
        """Gives this thread a cell, and returns the index at which it writes its token."""
        index = 0 if as_loop else min(next(self._unused), len(self.cells) - 2)
        self.cells[index] = threading.get_native_id()
        return index + 1


class Sample:
    """What a child's threads were doing at one instant."""

    def __init__(self, activity_table: ActivityTable, pid: int) -> None:
        import psutil

        cells = activity_table.cells.tolist()
        self._on_loop = cells[1]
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
