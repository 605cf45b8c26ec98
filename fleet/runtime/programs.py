"""Keeps track of the programs that a job starts. Left running, they would go on using what the budget protects."""

import contextlib
import functools
import os
import subprocess
import time
from typing import Any

from fleet import current
from fleet.runtime.keeper import adopt_orphans

# The standard library keeps these for later use, and they do no work of a job's.
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")


def _is_working(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class Programs:
    """For a caller's own process, whose programs are not Fleet's to stop."""

    def end(self, token: bytes) -> bool:
        """Whether the job has left a program running."""
        return False

    def kill(self, token: bytes) -> None:
        pass


class OwnChild(Programs):
    """For a child that runs one job at a time: all that is new since its start-up is the job's."""

    def __init__(self) -> None:
        adopt_orphans()
        self._residents: set[int] = set()
        self._residents = self._strangers()

    def end(self, token: bytes) -> bool:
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


class SharedChild(Programs):
    """For a child whose jobs overlap. Only `subprocess` can tell which of them started a program."""

    def __init__(self) -> None:
        self._started: dict[int, list[subprocess.Popen[Any]]] = {}
        self._dying: dict[int, list[int]] = {}
        original = subprocess.Popen.__init__

        @functools.wraps(original)
        def recording(popen: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
            original(popen, *args, **kwargs)
            if job := current.running.get():
                self._started[job.token] = [*self._unreaped(job.token), popen]

        subprocess.Popen.__init__ = recording  # type: ignore[method-assign, assignment]

    def _unreaped(self, token: int) -> "list[subprocess.Popen[Any]]":
        return [popen for popen in self._started.get(token, ()) if popen.returncode is None]

    def end(self, token: bytes) -> bool:
        if not self._started and not self._dying:
            return False
        pids = [popen.pid for popen in self._unreaped(int(token))]
        self._started.pop(int(token), None)
        dying = self._dying.pop(int(token), [])
        give_up = time.monotonic() + 0.05
        while any(map(_is_working, dying)) and time.monotonic() < give_up:
            time.sleep(0.001)
        return any(map(_is_working, pids + dying))

    def kill(self, token: bytes) -> None:
        for popen in self._unreaped(int(token)):
            import psutil

            with contextlib.suppress(psutil.Error):
                program = psutil.Process(popen.pid)
                # Frozen first, so that it starts nothing more while its descendants are listed.
                program.suspend()
                family = [*program.children(recursive=True), program]
                self._dying.setdefault(int(token), []).extend(process.pid for process in family)
                for process in family:
                    with contextlib.suppress(psutil.Error):
                        process.kill()
