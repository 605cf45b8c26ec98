"""Starts the demo's server and workers."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial

from fleet.demo.workspace import Workspace

_PR_SET_PDEATHSIG = 1


def python_module(name: str) -> list[str]:
    return [sys.executable, "-P", "-m", name]


def _die_with_parent() -> Callable[[], object] | None:
    """For the one signal that the demo cannot clean up after."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)


class Program:
    """Runs in the workspace, with its output in a log there and none of the user's Fleet settings."""

    def __init__(self, name: str, command: Sequence[str], workspace: Workspace, **env: str) -> None:
        self._log = workspace.root / f"{name}.log"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("FLEET_")}
        inherited["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with self._log.open("wb") as log:
            # Its own session keeps a terminal's Ctrl-C for the demo, which stops things in order.
            self.process = subprocess.Popen(
                command,
                cwd=workspace.root,
                env=inherited | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def last_words(self) -> str:
        lines = self.output().strip().splitlines()
        return lines[-1] if lines else "it printed nothing"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
