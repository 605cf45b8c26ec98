"""Starts programs, and leaves nothing of them behind."""

import contextlib
import os
import signal
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.errors import BenchError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Nothing that a program does on its way out is measured, and some peers take seconds over it.
_GRACE = 0.3


@dataclass(frozen=True)
class Program:
    process: subprocess.Popen[bytes]
    log: Path

    def failure(self, message: str) -> BenchError:
        output = self.log.read_text(errors="replace")[-3000:].strip()
        return BenchError(f"{message}; its last output:\n{output}" if output else message)


def cpu_seconds(programs: Sequence[Program]) -> float:
    """Of the programs, and of all that they have started."""
    roots = [psutil.Process(program.process.pid) for program in programs]
    # One walk of the process table serves a hundred workers.
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)
    total = 0.0
    while roots:
        process = roots.pop()
        roots += children.pop(process.pid, [])
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


@contextlib.contextmanager
def running(command: Sequence[str], log: Path, environment: Mapping[str, str]) -> Iterator[Program]:
    with contextlib.ExitStack() as stack:
        with _uninterrupted(), log.open("wb") as output:
            # In a session of its own, it misses the terminal's Ctrl-C, so workers stop before their Redis.
            process = subprocess.Popen(
                command,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            stack.callback(_stop, process)
        yield Program(process, log)


def _stop(process: subprocess.Popen[bytes]) -> None:
    with _uninterrupted():
        # Noted first, because some leave the process group, and orphans cannot be traced.
        descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        for descendant in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.wait()


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C until the block ends. A signal mask would be inherited by programs started in it."""
    caught: list[int] = []
    handlers = {each: signal.signal(each, lambda number, _: caught.append(number)) for each in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if caught:
        signal.raise_signal(caught[0])
