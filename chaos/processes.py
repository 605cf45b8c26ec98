"""Keeps track of every process that descends from this one, and of no other."""

import contextlib
import ctypes
import os
from collections.abc import Iterable

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A process whose parent is killed stays a descendant, so it can still be found."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)


def descendants(pid: int | None = None, *, recursive: bool = True) -> list[psutil.Process]:
    """Those that are alive, of this process unless another is named."""
    alive = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
    return alive


def send(number: int, processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def kill_descendants() -> None:
    # More than one round, as a process may fork between the look and the signal.
    for _ in range(100):
        if not (found := descendants()):
            break
        send(9, found)
        psutil.wait_procs(found, timeout=0.2)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
