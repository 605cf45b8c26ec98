"""A load that rises and falls."""

import contextlib
import math
import os
import random
from collections.abc import Callable, Sequence

from fleet import QueueFull
from fleet.demo.files import File
from fleet.demo.served_tasks import ServedTasks

WAVE_SECONDS = 90
_BUSY_SECONDS = 50


def level(seconds: float) -> float:
    """From 0 to 1: a hump, and then a lull that is long enough for workers to leave."""
    return math.sin(math.pi * min(1, seconds % WAVE_SECONDS / _BUSY_SECONDS))


class Load:
    def __init__(self, tasks: ServedTasks, files: Sequence[File]) -> None:
        def compress() -> object:
            chosen = random.choices(files, k=random.randint(2, 6))
            return tasks.compress.submit([(file.number, os.fsencode(file.path)) for file in chosen])

        # Jobs a second, in the lull and at the peak. The peak is more than heavy's budget can take.
        self._streams: list[tuple[Callable[[], object], float, float]] = [
            (compress, 0, 4),
            (lambda: tasks.look_up.submit(random.choice(files).number), 2, 15),
            (lambda: tasks.upload.submit(random.choice(files).number), 0, 1.8),
        ]
        self._owed = [1.0] * len(self._streams)

    def submit(self, at: float, seconds: float) -> None:
        """The jobs of so many `seconds`, at this time since the start."""
        for index, (submit, low, high) in enumerate(self._streams):
            due, self._owed[index] = divmod(self._owed[index] + (low + (high - low) * level(at)) * seconds, 1)
            for _ in range(int(due)):
                with contextlib.suppress(QueueFull):
                    submit()
