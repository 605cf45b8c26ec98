"""Ends a child's processes after its keeper was killed, when they no longer have an ancestor in common."""

import contextlib
import os
from typing import TYPE_CHECKING

from fleet.executor.reaper import MARK, kill_together

if TYPE_CHECKING:
    import psutil


def kill_strays(keeper: int, mark: str, since: float) -> bool:
    """Returns whether any was still running. Call it until none is, and collect the keeper only then."""
    return kill_together(lambda: _find(keeper, mark), since)


def _find(keeper: int, mark: str) -> "list[psutil.Process]":
    import psutil

    found: list[psutil.Process] = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            # A program may leave the keeper's session, or clear its environment. Few do both.
            if (
                process not in found
                and process.status() != psutil.STATUS_ZOMBIE
                and (os.getsid(process.pid) == keeper or process.environ().get(MARK, "").startswith(mark))
            ):
                found += (process, *process.children(recursive=True))
    return found
