"""What the measures share."""

import contextlib
import importlib
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.errors import BenchError
from bench.processes import Program, running
from bench.server import Server

Row = tuple[str, str]


def until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError("a measure did not finish")
        time.sleep(0.02)


def seconds_for(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


@dataclass(frozen=True)
class Rig:
    server: Server
    folder: Path

    @property
    def tasks(self) -> Any:
        os.environ["FLEET_URL"] = self.server.url
        return importlib.import_module("bench.timings.tasks")

    @contextlib.contextmanager
    def workers(self, count: int, *options: str) -> Iterator[list[Program]]:
        command = ["fleet-worker", "bench.timings.tasks:app", "--grace", "0", "--url", self.server.url, *options]
        with contextlib.ExitStack() as stack:
            programs = [stack.enter_context(running(command, self.folder / f"{n}.log", {})) for n in range(count)]
            pids = {program.process.pid for program in programs}
            until(lambda: pids <= {worker.pid for worker in self.tasks.app.workers()})
            yield programs

    def script_microseconds(self, action: Callable[[], object]) -> float:
        """Redis's own time in scripts for one run of the action: the median of several spells."""
        spent: list[float] = []
        for _ in range(15):
            self.server.client.config_resetstat()
            for _ in range(20):
                action()
            spent.append(self.server.client.info("commandstats")["cmdstat_evalsha"]["usec"] / 20)
        return statistics.median(spent)
