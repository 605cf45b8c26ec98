"""Finds the processes of the pools in this process: joblib's, and the standard library's two.

No library lists its pools. But each pool has a thread that manages it, and knows its processes and its work.
"""

import threading
from collections.abc import Iterator
from typing import Any


def pool_processes(*, idle_only: bool) -> set[int]:
    return {process.pid for processes, work in _pools() if not (idle_only and work) for process in processes}


def _pools() -> Iterator[tuple[list[Any], object]]:
    for thread in threading.enumerate():
        state = vars(thread)
        if "pending_work_items" in state:  # ProcessPoolExecutor, and joblib's copy of it
            yield list(state["processes"].values()), state["pending_work_items"]
        elif getattr(state.get("_target"), "__qualname__", "") == "Pool._handle_workers" and (
            arguments := state.get("_args")
        ):
            yield [each for each in arguments[5] if hasattr(each, "pid")], arguments[0]
