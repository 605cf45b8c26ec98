"""`fleet demo --serve`: a coordinator with its console, an autoscaler, and a load for them, until a signal."""

import contextlib
import http.client
import math
import os
import random
import re
import shlex
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import NoReturn

from fleet import ProfileMetrics, QueueFull
from fleet.console.server_socket import DEFAULT_PORT
from fleet.demo import files
from fleet.demo.sandbox import HOST, DemoError, ProgramTree, Workspace, deferred_signals, pause, python_module, sandbox
from fleet.demo.screen import Screen
from fleet.demo.tasks import APP_SPEC, NAMESPACE, SERVED_SLOTS, ServedTasks, app_environment

WAVE_SECONDS = 90
_BUSY_SECONDS = 50
_TICK_SECONDS = 0.1
_TICKS_A_LINE = 50
_START_SECONDS = 60
_STOP_SECONDS = 5


def serve_demo(folder: Path | None, port: int | None, screen: Screen) -> NoReturn:
    """By the time it raises, all that it started and wrote is gone."""
    with deferred_signals(), ExitStack() as stack:
        port = _choose_port(port)
        selection = files.select(folder)
        screen.show_selection(selection)
        workspace, url = stack.enter_context(sandbox(selection.folder, screen.say))
        tasks = ServedTasks(workspace, url)
        stack.enter_context(tasks.app)

        commands = (
            ["coordinator", "--namespace", NAMESPACE, "--host", HOST, "--port", str(port)],
            # Nobody reads the log unless it fails, and it grows for as long as the demo runs.
            ["autoscale", APP_SPEC, f"--slots={SERVED_SLOTS}", "--grace=0s", "--log-level=error"],
        )
        coordinator, autoscaler = (stack.enter_context(_fleet_command(each, workspace, url)) for each in commands)
        link = _wait_for_console(coordinator, port)
        workspace.url_file.write_text(url)
        screen.say_to_copy("Console", link)
        screen.say_to_copy("Top", f"FLEET_URL=$(cat {shlex.quote(str(workspace.url_file))}) fleet top -n {NAMESPACE}")
        screen.say("Load", f"rises and falls every {WAVE_SECONDS} s, and workers follow it; Ctrl-C stops the demo")

        load, ticks = _Load(tasks, selection.files), count()
        while True:
            tick = next(ticks)
            load.submit(tick * _TICK_SECONDS, _TICK_SECONDS)
            if tick % _TICKS_A_LINE == _TICKS_A_LINE // 2:
                screen.say("Now", _summary(tasks.app.metrics()))
            for program in (coordinator, autoscaler):
                if not program.running:
                    raise DemoError(f"`fleet {program.name}` has ended: {program.last_line()}")
            pause(_TICK_SECONDS)


@contextlib.contextmanager
def _fleet_command(arguments: list[str], workspace: Workspace, url: str) -> Iterator[ProgramTree]:
    env = app_environment(workspace, url)
    program = ProgramTree(arguments[0], [*python_module("fleet"), *arguments], workspace, **env)
    try:
        yield program
    finally:
        program.process.terminate()
        program.wait_until_gone(time.monotonic() + _STOP_SECONDS)


def _choose_port(wanted: int | None) -> int:
    for port in (DEFAULT_PORT, 0) if wanted is None else (wanted,):
        try:
            with socket.create_server((HOST, port)) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            why = error.strerror
    raise DemoError(f"the console cannot listen on port {port}: {why}")


def _wait_for_console(coordinator: ProgramTree, port: int) -> str:
    """Returns the link that the coordinator has printed, with its token."""
    deadline = time.monotonic() + _START_SECONDS
    while coordinator.running and time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=1)) as connection,
        ):
            connection.request("GET", "/healthz")
            healthy = connection.getresponse().status == http.client.OK
            if healthy and (link := re.search(r"http://\S+#token=\S+", coordinator.output())):
                return link[0]
        pause(_TICK_SECONDS)
    raise DemoError(f"the console did not start: {coordinator.last_line()}")


def _summary(metrics: Mapping[str, ProfileMetrics]) -> str:
    profiles = metrics.values()
    workers = ", ".join(f"{p.workers} {p.name}" for p in profiles)
    running, queued = sum(p.in_flight for p in profiles), sum(p.queued for p in profiles)
    return f"{running:>2} running, {queued:>3} queued; workers: {workers}"


def load_level(seconds: float) -> float:
    """From 0 to 1. It rises and falls, and then stays at 0 for long enough that workers leave."""
    return math.sin(math.pi * min(1, seconds % WAVE_SECONDS / _BUSY_SECONDS))


class _Load:
    def __init__(self, tasks: ServedTasks, inputs: Sequence[files.File]) -> None:
        def compress() -> object:
            chosen = random.choices(inputs, k=random.randint(2, 6))
            return tasks.compress.submit([(file.number, os.fsencode(file.path)) for file in chosen])

        # Jobs a second, at the lowest load and at the peak. The peak is more than heavy's budget can take.
        self._streams: list[tuple[Callable[[], object], float, float]] = [
            (compress, 0, 4),
            (lambda: tasks.look_up.submit(random.choice(inputs).number), 2, 15),
            (lambda: tasks.upload.submit(random.choice(inputs).number), 0, 1.8),
        ]
        self._owed = [1.0] * len(self._streams)

    def submit(self, at: float, seconds: float) -> None:
        """Submits the jobs that arrive in a span of `seconds`, which begins `at` seconds after the start."""
        for index, (submit, low, high) in enumerate(self._streams):
            due, self._owed[index] = divmod(self._owed[index] + (low + (high - low) * load_level(at)) * seconds, 1)
            for _ in range(int(due)):
                with contextlib.suppress(QueueFull):
                    submit()
