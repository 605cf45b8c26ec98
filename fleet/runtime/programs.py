"""Keeps track of the programs that a job starts. Left running, they would go on using what the budget protects."""

import contextlib
import functools
import os
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fleet import current
from fleet.runtime.keeper import adopt_orphans

# The standard library keeps these for later use, and they do no work of a job's.
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")
_MARK = "FLEET_TOKEN"
# Of `env` among the arguments of Popen.
_ENV_POSITION = 10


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
        import ctypes

        adopt_orphans()
        # With no child, os.waitpid raises, and every job would pay for the exception.
        self._waitpid = ctypes.PyDLL(None).waitpid
        self._residents: set[int] = set()
        self._residents = self._strangers()

    def end(self, token: bytes) -> bool:
        return bool(self._strangers())

    def _strangers(self) -> set[int]:
        while (ended := self._waitpid(-1, None, os.WNOHANG)) > 0:
            pass
        if ended < 0:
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
    """For a child whose jobs overlap. Only `subprocess` can tell which of them started a program.

    Each program's environment names its job, so that those that detach can still be told apart.
    """

    def __init__(self, on_cleared: Callable[[bytes], None] = lambda token: None) -> None:
        self._on_cleared = on_cleared
        self._started: dict[int, list[subprocess.Popen[Any]]] = {}
        self._killed: set[int] = set()
        original = subprocess.Popen.__init__

        @functools.wraps(original)
        def recording(popen: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
            if (job := current.running.get()) and len(args) <= _ENV_POSITION:
                env = kwargs.get("env")
                kwargs["env"] = {**(os.environ if env is None else env), _MARK: str(job.token)}
            original(popen, *args, **kwargs)
            if job:
                earlier = [each for each in self._started.get(job.token, ()) if each.returncode is None]
                self._started[job.token] = [*earlier, popen]

        subprocess.Popen.__init__ = recording  # type: ignore[method-assign, assignment]

    def _working(self, token: int) -> list[int]:
        if token not in self._started:
            return []
        own = [popen.pid for popen in self._started.get(token, ()) if popen.returncode is None]
        return [pid for pid in own + _orphans_marked(token) if _is_working(pid)]

    def end(self, token: bytes) -> bool:
        if not self._started:
            return False
        number = int(token)
        give_up = time.monotonic() + (0.05 if number in self._killed else 0)
        while (working := self._working(number)) and time.monotonic() < give_up:
            time.sleep(0.001)
        if working:
            threading.Thread(target=self._outwait, args=(token,), name="fleet-programs", daemon=True).start()
        else:
            self._forget(number)
        return bool(working)

    def _outwait(self, token: bytes) -> None:
        while True:
            time.sleep(0.2)
            if not self._working(int(token)):
                break
        self._forget(int(token))
        self._on_cleared(token)

    def _forget(self, token: int) -> None:
        self._started.pop(token, None)
        self._killed.discard(token)

    def kill(self, token: bytes) -> None:
        for pid in self._working(int(token)):
            import psutil

            self._killed.add(int(token))
            with contextlib.suppress(psutil.Error):
                program = psutil.Process(pid)
                # Frozen first, so that it starts nothing more while its descendants are listed.
                program.suspend()
                for process in (*program.children(recursive=True), program):
                    with contextlib.suppress(psutil.Error):
                        process.kill()


def _orphans_marked(token: int) -> list[int]:
    """On Linux the keeper adopts programs whose parent has ended."""
    keeper, mark, found = os.getppid(), f"{_MARK}={token}".encode(), []
    with contextlib.suppress(OSError):
        for pid in Path(f"/proc/{keeper}/task/{keeper}/children").read_text().split():
            with contextlib.suppress(OSError):
                if int(pid) != os.getpid() and mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    found.append(int(pid))
    return found
