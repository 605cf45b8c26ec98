"""Keeps track of the programs that a job starts. Left running, they would go on using what the budget protects."""

import contextlib
import functools
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from fleet.executor import launch
from fleet.executor.child.process_pools import pool_processes
from fleet.executor.reaper import MARK, is_tracker, kill_together
from fleet.model import current
from fleet.util.host import start_thread

if TYPE_CHECKING:
    import psutil

_FORK_SERVER = "from multiprocessing.forkserver import"
_SETTLE_SECONDS = 0.02
# Each program that has ended keeps its process id until the app collects it, or the child is replaced.
_MOST_UNCOLLECTED = 256
_JOB_MARK = "FLEET_TOKEN"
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
    """For a child that runs one job at a time: all that is new since its start-up is the job's.

    It collects no process that has ended, since the app may still want the exit code. Orphans go to the keeper.
    """

    def __init__(self) -> None:
        import ctypes

        # With no child, os.waitid raises, and every job would pay for the exception.
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        self._peek = functools.partial(ctypes.PyDLL(None).waitid, os.P_ALL, 0, ctypes.create_string_buffer(256), peek)
        self._orphans = _Orphans()
        self._residents = set() if self._is_alone() else {each for group in _family().values() for each in group}

    def _is_alone(self) -> bool:
        # In this order, or a program could move from the one to the other unseen.
        return self._peek() < 0 and not self._orphans.exist()

    def end(self, token: bytes) -> bool:
        if self._is_alone() or not self._has_strangers():
            return False
        # A pool hands over its last result a moment before it counts as idle.
        time.sleep(_SETTLE_SECONDS)
        return self._has_strangers()

    def _has_strangers(self) -> bool:
        import psutil

        family, idle, ended = _family(), pool_processes(idle_only=True), 0
        own = family[os.getpid()]
        unseen = [*own, *(process for process in family[os.getppid()] if process.pid != os.getpid())]
        for process in unseen:
            with contextlib.suppress(psutil.Error):
                if process.status() == psutil.STATUS_ZOMBIE:
                    ended += 1
                # What a fork server starts has the same command line, but is not this process's child.
                elif process in own and _FORK_SERVER in " ".join(process.cmdline()):
                    pass
                elif process in self._residents or process.pid in launch.keepers or is_tracker(process):
                    continue
                elif process.pid not in idle:
                    return True
                unseen += family[process.pid]
        return ended > _MOST_UNCOLLECTED


def _family() -> "defaultdict[int, list[psutil.Process]]":
    """The keeper's descendants, by their parent."""
    import psutil

    family = defaultdict(list)
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            family[process.ppid()].append(process)
    return family


class _Orphans:
    """On Linux the keeper adopts programs whose parent has ended."""

    def __init__(self) -> None:
        keeper, self._runner = os.getppid(), b"%d " % os.getpid()
        self._list: int | None = None
        with contextlib.suppress(FileNotFoundError):
            self._list = os.open(f"/proc/{keeper}/task/{keeper}/children", os.O_RDONLY)

    def exist(self) -> bool:
        return self._list is not None and os.pread(self._list, 32, 0) != self._runner

    def of_job(self, token: int) -> list[int]:
        mark, found = f"{_JOB_MARK}={token}".encode(), []
        for pid in map(int, b"" if self._list is None else os.pread(self._list, 64 * 1024, 0).split()):
            with contextlib.suppress(OSError):
                if pid != os.getpid() and mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    found.append(pid)
        return found


def pass_mark_on() -> None:
    """Programs that are given an environment of their own get the child's mark too."""
    original, mark = subprocess.Popen.__init__, os.environ[MARK]

    @functools.wraps(original)
    def marking(popen: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        if (env := kwargs.get("env")) is not None:
            kwargs["env"] = {MARK: mark, **env}
        original(popen, *args, **kwargs)

    subprocess.Popen.__init__ = marking  # type: ignore[method-assign, assignment]


class _Program(Protocol):
    pid: int
    returncode: int | None


class SharedChild(Programs):
    """For a child whose jobs overlap. Only `subprocess` and `multiprocessing` can tell which job started a program.

    Each program's environment names its job, so that those that detach can still be told apart. A process pool
    may serve every job, so it belongs to none.
    """

    def __init__(self, on_cleared: Callable[[bytes], None] = lambda token: None) -> None:
        from multiprocessing.process import BaseProcess

        self._on_cleared = on_cleared
        self._started: dict[int, list[_Program]] = {}
        self._killed: set[int] = set()
        self._orphans = _Orphans()
        open_program, start_process = subprocess.Popen.__init__, BaseProcess.start

        @functools.wraps(open_program)
        def opening(popen: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
            if (job := current.running.get()) and len(args) <= _ENV_POSITION:
                env = kwargs.get("env")
                kwargs["env"] = {**(os.environ if env is None else env), _JOB_MARK: str(job.token)}
            open_program(popen, *args, **kwargs)
            self._record(popen)

        @functools.wraps(start_process)
        def starting(process: Any) -> None:
            start_process(process)
            self._record(process._popen)

        subprocess.Popen.__init__ = opening  # type: ignore[method-assign, assignment]
        BaseProcess.start = starting  # type: ignore[method-assign, assignment]

    def _record(self, program: _Program) -> None:
        if job := current.running.get():
            earlier = [each for each in self._started.get(job.token, ()) if each.returncode is None]
            self._started[job.token] = [*earlier, program]

    def _working(self, token: int) -> list[int]:
        if token not in self._started:
            return []
        own = {program.pid for program in self._started.get(token, ()) if program.returncode is None}
        own -= launch.keepers | pool_processes(idle_only=False)
        return [pid for pid in (*own, *self._orphans.of_job(token)) if _is_working(pid)]

    def end(self, token: bytes) -> bool:
        if not self._started:
            return False
        number = int(token)
        give_up = time.monotonic() + (0.05 if number in self._killed else 0)
        while (working := self._working(number)) and time.monotonic() < give_up:
            time.sleep(0.001)
        if working:
            # Without the thread, the job's slot is held until the child is replaced.
            start_thread(functools.partial(self._outwait, token), "fleet-programs")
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
        if self._working(number := int(token)):
            self._killed.add(number)
            kill_together(lambda: _with_descendants(self._working(number)))


def _with_descendants(pids: list[int]) -> "list[psutil.Process]":
    import psutil

    found: list[psutil.Process] = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found += (program := psutil.Process(pid), *program.children(recursive=True))
    return found
