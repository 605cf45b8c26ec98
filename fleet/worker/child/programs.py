"""Notices programs that a job leaves running. They would go on using what the budget protects."""

import contextlib
import functools
import os
import subprocess
from contextvars import ContextVar
from typing import Any

from fleet.worker.child.keeper import adopt_orphans

# The standard library keeps these for later use, and they do no work of a job's.
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")


def _is_working(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class OwnChild:
    """For a child that runs one job at a time: all that is new since its start-up is the job's."""

    def __init__(self) -> None:
        adopt_orphans()
        self._residents: set[int] = set()
        self._residents = self._strangers()

    def begin(self) -> None:
        pass

    def left_running(self) -> bool:
        return bool(self._strangers())

    def _strangers(self) -> set[int]:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return set()
        import psutil

        found = set()
        for process in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if process.pid not in self._residents and not _is_helper(" ".join(process.cmdline())):
                    found.add(process.pid)
        return set(filter(_is_working, found))


def _is_helper(command: str) -> bool:
    return any(f"from {helper} import" in command for helper in _HELPERS)


class SharedChild:
    """For a child whose jobs overlap. Only `subprocess` can tell which of them started a program."""

    def __init__(self) -> None:
        self._started: ContextVar[list[subprocess.Popen[Any]] | None] = ContextVar("programs", default=None)
        original = subprocess.Popen.__init__

        @functools.wraps(original)
        def recording(popen: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
            original(popen, *args, **kwargs)
            if (started := self._started.get()) is not None:
                started[:] = [*(earlier for earlier in started if earlier.returncode is None), popen]

        subprocess.Popen.__init__ = recording  # type: ignore[method-assign, assignment]

    def begin(self) -> None:
        self._started.set([])

    def left_running(self) -> bool:
        started = self._started.get()
        return bool(started) and any(p.returncode is None and _is_working(p.pid) for p in started or ())
