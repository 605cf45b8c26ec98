"""Keeps all the children of a worker on one version of the code.

A child loads the code as it is at that moment, and reports a stamp for each piece. If a newer child's stamps differ
from those of the others, its code becomes the worker's, and all the others retire. Some pieces differ from child to
child with no edit, so what may be such a piece can do that only so often.
"""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

from fleet.errors import TaskTimeout
from fleet.model.definitions import TaskDef
from fleet.util.log_events import event

# A global whose value differs in more forks in a row than this is not being edited: the program keeps changing it.
_MOST_CHANGES = 4
_MOST_STAMPS = 50_000
# The system dates files by a clock that can be this far behind. A new interpreter takes longer than that to start.
_TICK_SECONDS = 0.01


class Stamp(NamedTuple):
    value: int
    # Of a file, with the time of its last change.
    path: str = ""
    changed_at: float = 0
    # In a fork, it stands for the data in a global, and not for the functions.
    is_data: bool = False


# By the name of a module or of a global, or by a file's path.
Stamps = dict[str, Stamp]
# By profile and task.
Tasks = dict[str, dict[str, dict[str, Any]]]
_Names = dict[str, set[str]]


class Code(NamedTuple):
    stamps: Stamps
    # None for modules that a child imports once it is ready.
    tasks: Tasks | None = None
    forked: bool = False

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Code":
        stamps, tasks, forked = json.loads(data)
        return cls({key: Stamp(*stamp) for key, stamp in stamps.items()}, tasks, forked)


def describe(task: TaskDef) -> dict[str, Any]:
    """What a supervisor needs to know of a task, as plain values."""
    settings = task.settings
    options = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {
        "options": {name: value for name, value in options.items() if isinstance(value, str | int | float | None)},
        "retries_timeouts": issubclass(TaskTimeout, settings.retry_on),
        "has_on_error": settings.on_error is not None,
        "is_async": task.is_async,
        "tool": task.tool,
    }


class Versions:
    def __init__(self, on_tasks: Callable[[Tasks], None] = lambda tasks: None) -> None:
        self.stamps: Stamps = {}
        # Each retires some children, such as those of one pool.
        self.on_change: list[Callable[[], None]] = []
        self._on_tasks = on_tasks
        self._since = -float("inf")
        # Files that have replaced the children once, by being written while a child loaded them.
        self._generated: set[str] = set()
        # Of data in forks: the last value of each global, and how many forks in a row have had a new one.
        self._data: dict[str, tuple[int, int]] = {}
        self._names: _Names | None = None
        # The last list of tasks, how many children in a row had it, and how often a list alone has replaced them.
        self._last_names: _Names | None = None
        self._agreeing = self._renamings = 0

    def accept(self, code: Code, started_at: float) -> bool:
        """False if the child has older code than the worker, and must retire.

        `started_at` is the start of the child or, for a module that it imports later, of the job that does so.
        """
        if self._names is None:
            self._since = started_at
        began = (
            time.time() - (time.monotonic() - started_at) - (_TICK_SECONDS if code.tasks is None or code.forked else 0)
        )
        changed = {
            key: stamp
            for key, stamp in code.stamps.items()
            if not self._varies(key, stamp, began) and self.stamps.get(key, stamp).value != stamp.value
        }
        names = self._names if code.tasks is None else {profile: set(tasks) for profile, tasks in code.tasks.items()}
        renamed = code.tasks is not None and self._is_renamed(names, code.forked)
        if code.tasks is not None and started_at < self._since and (changed or renamed):
            return False
        if changed or renamed:
            cause = next((stamp.path or key for key, stamp in changed.items()), "the list of tasks")
            event(logging.INFO, "code_changed", f"{cause} has changed, so children with older code are replaced")
            just_written = {key for key, stamp in changed.items() if stamp.changed_at > began}
            self._generated |= just_written
            self._renamings = 0 if changed else self._renamings + 1
            # A child that started after this one may still have loaded such a file before it was written.
            self._since = time.monotonic() if just_written or code.tasks is None else started_at
            self.stamps = self.stamps | changed if code.tasks is None else {}
            for retire_children in self.on_change:
                retire_children()
        if len(self.stamps) < _MOST_STAMPS:
            for key, stamp in code.stamps.items():
                self.stamps.setdefault(key, stamp)
        if code.tasks is not None and (changed or renamed or self._names is None):
            self._names = names
            self._on_tasks(code.tasks)
        return True

    def _varies(self, key: str, stamp: Stamp, began: float) -> bool:
        """Whether a difference in this piece is to be passed over. If it is an edit, the next child shows that."""
        if not stamp.is_data:
            return stamp.changed_at > began and key in self._generated
        last, changes = self._data.get(key, (stamp.value, 0))
        self._data[key] = stamp.value, changes + 1 if stamp.value != last else 0
        return self._data[key][1] > _MOST_CHANGES

    def _is_renamed(self, names: _Names | None, forked: bool) -> bool:
        """Each time that a list changes with no edit, the next must hold for twice as many imports."""
        self._agreeing = self._agreeing + 1 if names == self._last_names else 1
        self._last_names = names
        return self._names not in (None, names) and (forked or self._agreeing >= 1 << self._renamings)
