"""The tasks of one producer, and what they share."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any


class Loops:
    def __init__(self, index: int, group: asyncio.TaskGroup) -> None:
        self.index = index
        self.stopping = False
        self.accepted = 0
        self.advanced_at = time.monotonic()
        self.tasks: set[asyncio.Task[None]] = set()
        self._group = group

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self.tasks.add(task := self._group.create_task(work))
        task.add_done_callback(self.tasks.discard)

    def note_progress(self) -> None:
        self.advanced_at = time.monotonic()

    def stop(self) -> None:
        self.stopping = True
        self.note_progress()
