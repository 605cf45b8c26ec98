"""Keeps track of the programs that a job starts. Left running, they would go on using what the budget protects."""

import contextlib
import functools
import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from _fleet_reaper import FOLDER_VARIABLE, is_resource_tracker, job_reapers, kill_together
from fleet.executor.attempts import Programs
from fleet.model import current
from fleet.util.host import start_thread

if TYPE_CHECKING:
    import asyncio

    import psutil

_FORK_SERVER = "from multiprocessing.forkserver import"
_POOL_IDLE_SECONDS = 0.02
# Each program that has ended keeps its process id until the app collects it, or the child is replaced.
_MOST_UNCOLLECTED = 256
_TOKEN_VARIABLE = "FLEET_TOKEN"
# The position of `env` among the arguments of Popen.
_ENV_POSITION = 10

# As this child got it, since the app may change its own environment.
_folder_variable: dict[str, str] = {}


def _is_running(pid: int) -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


class ExclusivePrograms(Programs):
    """For a child that runs one job at a time: every process that is new since its start-up belongs to the job.

    It collects no process that has ended, since the app may still want the exit code. Orphans go to the reaper.
    """

    def __init__(self) -> None:
        import ctypes

        # Not os.waitid, which raises if there is no child process: every job would pay for the exception.
        peek = os.WEXITED | os.WNOHANG | os.WNOWAIT
        self._peek = functools.partial(ctypes.PyDLL(None).waitid, os.P_ALL, 0, ctypes.create_string_buffer(256), peek)
        self._orphans = _Orphans()
        _wrap_uvloop(_with_folder)
        self._from_start_up = (
            set() if self._has_no_programs() else {each for group in _by_parent().values() for each in group}
        )

    def _has_no_programs(self) -> bool:
        # Own children are checked first. In the other order, a program orphaned between the two checks is missed.
        return self._peek() < 0 and not self._orphans.exist()

    def end(self, token: bytes) -> bool:
        if self._has_no_programs() or not self._has_new_programs():
            return False
        # A pool hands over its last result a moment before it counts as idle.
        time.sleep(_POOL_IDLE_SECONDS)
        return self._has_new_programs()

    def _has_new_programs(self) -> bool:
        import psutil

        by_parent, idle, ended = _by_parent(), _pool_processes(idle_only=True), 0
        own = by_parent[os.getpid()]
        unseen = [*own, *(process for process in by_parent[os.getppid()] if process.pid != os.getpid())]
        for process in unseen:
            with contextlib.suppress(psutil.Error):
                if process.status() == psutil.STATUS_ZOMBIE:
                    ended += 1
                # A fork server may stay. What it starts has the same command line, but is not this process's child.
                elif process in own and _FORK_SERVER in " ".join(process.cmdline()):
                    pass
                elif process in self._from_start_up or process.pid in job_reapers or is_resource_tracker(process):
                    continue
                elif process.pid not in idle:
                    return True
                unseen += by_parent[process.pid]
        return ended > _MOST_UNCOLLECTED


def _by_parent() -> "defaultdict[int, list[psutil.Process]]":
    """The reaper's descendants, by their parent."""
    import psutil

    by_parent = defaultdict(list)
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            by_parent[process.ppid()].append(process)
    return by_parent


class _Orphans:
    """On Linux the reaper adopts programs whose parent has ended."""

    def __init__(self) -> None:
        reaper, self._own_pid = os.getppid(), b"%d " % os.getpid()
        self._list: int | None = None
        with contextlib.suppress(FileNotFoundError):
            self._list = os.open(f"/proc/{reaper}/task/{reaper}/children", os.O_RDONLY)

    def exist(self) -> bool:
        return self._list is not None and os.pread(self._list, 32, 0) != self._own_pid

    def of_job(self, token: int) -> list[int]:
        variable, found = f"{_TOKEN_VARIABLE}={token}".encode(), []
        for pid in map(int, b"" if self._list is None else os.pread(self._list, 64 * 1024, 0).split()):
            with contextlib.suppress(OSError):
                if pid != os.getpid() and variable in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    found.append(pid)
        return found


class _Program(Protocol):
    @property
    def pid(self) -> int: ...
    @property
    def returncode(self) -> int | None: ...


class _LoopProgram:
    def __init__(self, transport: "asyncio.SubprocessTransport") -> None:
        self._transport = transport
        self.pid = transport.get_pid()

    @property
    def returncode(self) -> int | None:
        return self._transport.get_returncode()


# A program's environment. None stands for that of this process.
_Env = Mapping[Any, Any] | None


def _wrap_popen(change_env: Callable[[_Env], _Env], on_start: Callable[[_Program], None] | None = None) -> None:
    """It changes only the arguments, so it works inside or outside the wrapper of another library, such as Sentry."""
    original = subprocess.Popen.__init__

    @functools.wraps(original)
    def opening(popen: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        if len(args) > _ENV_POSITION:
            args = (*args[:_ENV_POSITION], change_env(args[_ENV_POSITION]), *args[_ENV_POSITION + 1 :])
        else:
            kwargs["env"] = change_env(kwargs.get("env"))
        original(popen, *args, **kwargs)
        if on_start:
            on_start(popen)

    subprocess.Popen.__init__ = opening  # type: ignore[method-assign, assignment]


def _wrap_uvloop(change_env: Callable[[_Env], _Env], on_start: Callable[[_Program], None] | None = None) -> None:
    """If the app has imported uvloop. Unlike asyncio's own loop, it starts programs without `subprocess`."""

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        async def starting(*args: Any, env: _Env = None, **kwargs: Any) -> Any:
            transport, protocol = await original(*args, env=change_env(env), **kwargs)
            if on_start:
                on_start(_LoopProgram(transport))
            return transport, protocol

        return starting

    if uvloop := sys.modules.get("uvloop"):
        uvloop.Loop.subprocess_exec = wrap(uvloop.Loop.subprocess_exec)
        uvloop.Loop.subprocess_shell = wrap(uvloop.Loop.subprocess_shell)


def _with_folder(env: _Env) -> _Env:
    return env if env is None else {**_folder_variable, **env}


def _with_token(env: _Env) -> _Env:
    if job := current.running.get():
        return {**(os.environ if env is None else env), _TOKEN_VARIABLE: str(job.token)}
    return env


def pass_folder_variable_on() -> None:
    """Adds the variable that identifies this child to the environment of a program that is given its own."""
    _folder_variable[FOLDER_VARIABLE] = os.environ[FOLDER_VARIABLE]
    _wrap_popen(_with_folder)


class SharedPrograms(Programs):
    """For a child whose jobs overlap. Only the library that starts a program can tell which job it is for.

    Each program's environment names its job, so that those that detach can still be told apart. A process pool
    may serve every job, so it belongs to none.
    """

    def __init__(self, on_cleared: Callable[[bytes], None] = lambda token: None) -> None:
        from multiprocessing.process import BaseProcess

        self._on_cleared = on_cleared
        self._started: dict[int, list[_Program]] = {}
        self._killed: set[int] = set()
        self._orphans = _Orphans()
        start_process = BaseProcess.start

        @functools.wraps(start_process)
        def starting(process: Any) -> None:
            start_process(process)
            self._record(process._popen)

        BaseProcess.start = starting  # type: ignore[method-assign, assignment]
        _wrap_popen(_with_token, self._record)
        _wrap_uvloop(lambda env: _with_folder(_with_token(env)), self._record)

    def _record(self, program: _Program) -> None:
        if job := current.running.get():
            earlier = [each for each in self._started.get(job.token, ()) if each.returncode is None]
            self._started[job.token] = [*earlier, program]

    def _running(self, token: int) -> list[int]:
        if token not in self._started:
            return []
        own = {program.pid for program in self._started.get(token, ()) if program.returncode is None}
        own -= job_reapers | _pool_processes(idle_only=False)
        return [pid for pid in (*own, *self._orphans.of_job(token)) if _is_running(pid)]

    def end(self, token: bytes) -> bool:
        if not self._started:
            return False
        number = int(token)
        give_up = time.monotonic() + (0.05 if number in self._killed else 0)
        while (running := self._running(number)) and time.monotonic() < give_up:
            time.sleep(0.001)
        if running:
            # Without the thread, the job's slot is held until the child is replaced.
            start_thread(functools.partial(self._wait_until_ended, token), "fleet-programs")
        else:
            self._forget(number)
        return bool(running)

    def _wait_until_ended(self, token: bytes) -> None:
        while True:
            time.sleep(0.2)
            if not self._running(int(token)):
                break
        self._forget(int(token))
        self._on_cleared(token)

    def _forget(self, token: int) -> None:
        self._started.pop(token, None)
        self._killed.discard(token)

    def kill(self, token: bytes) -> None:
        if self._running(number := int(token)):
            self._killed.add(number)
            kill_with_descendants(lambda: self._running(number))


def kill_with_descendants(find: Callable[[], list[int]]) -> None:
    kill_together(lambda: _with_descendants(find()))


def _with_descendants(pids: list[int]) -> "list[psutil.Process]":
    import psutil

    found: list[psutil.Process] = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            found += (program := psutil.Process(pid), *program.children(recursive=True))
    return found


def _pool_processes(*, idle_only: bool) -> set[int]:
    """The processes of the pools in this process: joblib's, and the standard library's two."""
    return {process.pid for processes, work in _pools() if not (idle_only and work) for process in processes}


def _pools() -> Iterator[tuple[list[Any], object]]:
    """Each pool's processes and unfinished work. No library lists its pools, but each has a thread that knows both."""
    for thread in threading.enumerate():
        state = vars(thread)
        if "pending_work_items" in state:  # ProcessPoolExecutor, and joblib's copy of it
            yield list(state["processes"].values()), state["pending_work_items"]
        elif getattr(state.get("_target"), "__qualname__", "") == "Pool._handle_workers" and (
            arguments := state.get("_args")
        ):
            yield [each for each in arguments[5] if hasattr(each, "pid")], arguments[0]
