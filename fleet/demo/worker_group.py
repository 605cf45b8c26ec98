"""The demo's workers: ordinary `fleet-worker` processes."""

import contextlib
import time
from collections.abc import Iterator

from fleet import ResultTimeout
from fleet.demo import signals
from fleet.demo.errors import DemoError
from fleet.demo.programs import Parent, python_module
from fleet.demo.tasks import Tasks
from fleet.demo.workspace import Workspace

NAMES = ("worker-1", "worker-2", "worker-3")
_START_SECONDS = 60
_STOP_SECONDS = 3


class Worker(Parent):
    def __init__(self, name: str, workspace: Workspace, url: str) -> None:
        command = [*python_module("fleet.cli.worker"), "fleet.demo.worker_app:app"]
        command += ["--slots", "1", "--grace", "0s"]
        env = {"FLEET_URL": url, "FLEET_DEMO_WORKSPACE": str(workspace.root), "FLEET_DEMO_WORKER": name}
        super().__init__(name, command, workspace, **env)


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
