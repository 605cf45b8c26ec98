"""Keeps multiprocessing's resource tracker from freeing shared memory that this child has only attached to.

The tracker frees all that it was told of when the child ends, and SharedMemory tells it of every block that it opens.
Processes that multiprocessing spawns share the tracker. They run this file before they have the child's sys.path,
so it imports only the standard library.
"""

import functools
import runpy
from contextvars import ContextVar
from multiprocessing import resource_tracker, spawn
from multiprocessing.shared_memory import SharedMemory
from typing import Any

_IN_SPAWNED = "fleet_shared_memory"
_attaching = ContextVar("attaching", default=False)
# The blocks that this process has created, and not unlinked.
created: set[str] = set()


class _RunWhenUnpickled:
    """Goes with the data that multiprocessing sends a spawned process, and makes that process run this file."""

    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (__file__, None, _IN_SPAWNED)


def track_only_created() -> None:
    open_memory, preparation = SharedMemory.__init__, spawn.get_preparation_data
    register, unregister = resource_tracker.register, resource_tracker.unregister

    @functools.wraps(open_memory)
    def opening(memory: SharedMemory, name: str | None = None, create: bool = False, *args: Any, **kwargs: Any) -> None:
        token = _attaching.set(not create)
        try:
            open_memory(memory, name, create, *args, **kwargs)
        finally:
            _attaching.reset(token)

    def registering(name: str, rtype: str) -> None:
        if not _attaching.get():
            register(name, rtype)
            if rtype == "shared_memory":
                created.add(name)

    def unregistering(name: str, rtype: str) -> None:
        # The tracker prints a traceback for a name that it does not know.
        if rtype == "shared_memory":
            register(name, rtype)
        unregister(name, rtype)
        created.discard(name)

    SharedMemory.__init__ = opening  # type: ignore[method-assign, assignment]
    resource_tracker.register, resource_tracker.unregister = registering, unregistering  # type: ignore[assignment]
    spawn.get_preparation_data = lambda name: preparation(name) | {_IN_SPAWNED: _RunWhenUnpickled()}


if __name__ == _IN_SPAWNED:
    track_only_created()
