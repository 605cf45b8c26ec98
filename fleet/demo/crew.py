"""The demo's workers: ordinary `fleet-worker` processes."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence

import psutil

from fleet import ResultTimeout
from fleet.demo import signals
from fleet.demo.errors import DemoError
from fleet.demo.programs import Program, python_module
from fleet.demo.tasks import Tasks
from fleet.demo.workspace import Workspace

NAMES = ("worker-1", "worker-2", "worker-3")
_START_SECONDS = 60
_STOP_SECONDS = 3


class Parent(Program):
    """A program that starts others, which must be gone too before the workspace is."""

    def __init__(self, name: str, command: Sequence[str], workspace: Workspace, **env: str) -> None:
        super().__init__(name, command, workspace, **env)
        self.name = name
        self._orphans: list[psutil.Process] = []

    def runs(self, pid: int) -> bool:
        return any(child.pid == pid and _alive(child) for child in self._children())

    def kill(self) -> None:
        """SIGKILL to the main process alone. That its children die with it is Fleet's doing."""
        # Frozen, it can start no child after they have been listed.
        self.process.send_signal(signal.SIGSTOP)
        self._orphans += self._children()
        super().kill()

    def wait_until_gone(self, deadline: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(max(0, deadline - time.monotonic()))
        self.kill()
        deadline = time.monotonic() + _STOP_SECONDS
        while any(map(_alive, self._orphans)) and time.monotonic() < deadline:
            time.sleep(0.01)
        for orphan in self._orphans:
            with contextlib.suppress(psutil.Error):
                orphan.kill()

    def _children(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.running:
                return psutil.Process(self.process.pid).children(recursive=True)
        return []


class Worker(Parent):
    def __init__(self, name: str, workspace: Workspace, url: str) -> None:
        command = [*python_module("fleet.cli.worker"), "fleet.demo.worker_app:app"]
        command += ["--slots", "1", "--grace", "0s"]
        env = {"FLEET_URL": url, "FLEET_DEMO_WORKSPACE": str(workspace.root), "FLEET_DEMO_WORKER": name}
        super().__init__(name, command, workspace, **env)


def _alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextlib.contextmanager
def crew(workspace: Workspace, tasks: Tasks) -> Iterator[dict[str, Worker]]:
    """The workers by name, once each of them has run a job."""
    workers: dict[str, Worker] = {}
    try:
        for name in NAMES:
            workers[name] = Worker(name, workspace, tasks.url)
        _call_roll(workers, tasks)
        yield workers
    finally:
        for worker in workers.values():
            worker.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for worker in workers.values():
            worker.wait_until_gone(deadline)


def _call_roll(workers: dict[str, Worker], tasks: Tasks) -> None:
    absent = set(workers)
    deadline = time.monotonic() + _START_SECONDS
    while absent:
        calls = tasks.roll_call.submit_many([()] * len(workers))
        while calls:
            signals.check()
            for name, worker in workers.items():
                if not worker.running or (name in absent and time.monotonic() > deadline):
                    raise DemoError(f"{name} did not start: {worker.last_words()}")
            with contextlib.suppress(ResultTimeout):
                absent.discard(calls[-1].result(timeout=0.1))
                calls.pop()
