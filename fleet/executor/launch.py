"""Starts a keeper: as a new interpreter or, for an app that cannot be imported, as a fork."""

import contextlib
import json
import os
import stat
import subprocess
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

from fleet.executor import reaper

# The keepers that this process has started for jobs. Each has its own lease, so none is a program of a job here.
keepers: set[int] = set()
os.register_at_fork(after_in_child=keepers.clear)


def spawn(
    lifeline: int, mark: str, arguments: Sequence[str], descriptors: Sequence[int] = (), **options: Any
) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", reaper.__file__, str(lifeline), str(os.getpid()), *arguments],
        pass_fds=(lifeline, *descriptors),
        env=os.environ | {"FLEET_CHILD_PATH": json.dumps(list(map(str, sys.path))), reaper.MARK: mark},
        **options,
    )


class Fork:
    """A forked keeper, with the part of Popen's interface that is needed."""

    def __init__(self, lifeline: int, mark: str, channel: int, app: object) -> None:
        self.returncode: int | None = None
        supervisor = os.getpid()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                os.setsid()
                os.environ[reaper.MARK] = mark
                _disconnect(keep={1, 2, lifeline, channel})
                reaper.keep(lifeline, supervisor, lambda: reaper.run_jobs(channel, app))
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)

    def poll(self) -> int | None:
        if self.returncode is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:
                pid, status = self.pid, 0
            self.returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self.returncode


def _disconnect(keep: set[int]) -> None:
    """Two processes on one database connection would read each other's rows. This way it fails loudly."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - keep:
        with contextlib.suppress(OSError):
            if descriptor == 0 or stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                os.dup2(nothing, descriptor, inheritable=descriptor == 0)
