"""`fleet demo --serve`: a coordinator with its console, an autoscaler, and a load for them, until a signal."""

import contextlib
import http.client
import shlex
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import NoReturn

from fleet import ProfileMetrics
from fleet.console.listening import DEFAULT_PORT
from fleet.demo import signals
from fleet.demo.errors import DemoError
from fleet.demo.load import WAVE_SECONDS, Load
from fleet.demo.programs import Parent, python_module
from fleet.demo.screen import Screen
from fleet.demo.served_tasks import NAMESPACE, SLOTS, ServedTasks
from fleet.demo.stage import stage
from fleet.demo.workspace import Workspace

_HOST = "127.0.0.1"
_TICK_SECONDS = 0.1
_TICKS_A_LINE = 50
_START_SECONDS = 60
_STOP_SECONDS = 5


def serve_demo(folder: Path | None, port: int | None, screen: Screen) -> NoReturn:
    """By the time it raises, all that it started and wrote is gone."""
    with signals.deferred(), ExitStack() as stack:
        port = _choose_port(port)
        selection, workspace, url = stack.enter_context(stage(folder, screen))
        tasks = ServedTasks(workspace, url)
        stack.enter_context(tasks.app)

        commands = (
            ["coordinator", "--namespace", NAMESPACE, "--host", _HOST, "--port", str(port)],
            # Nobody reads the log unless it fails, and it grows for as long as the demo runs.
            ["autoscale", "fleet.demo.served_app:app", f"--slots={SLOTS}", "--grace=0s", "--log-level=error"],
        )
        coordinator, autoscaler = (stack.enter_context(_fleet(each, workspace, url)) for each in commands)
        _wait_for_console(coordinator, port)
        workspace.url_file.write_text(url)
        screen.say("Console", f"http://{_HOST}:{port}/", "good")
        screen.offer("Top", f"FLEET_URL=$(cat {shlex.quote(str(workspace.url_file))}) fleet top -n {NAMESPACE}")
        screen.say("Load", f"rises and falls every {WAVE_SECONDS} s, and workers follow it; Ctrl-C stops the demo")

        load, ticks = Load(tasks, selection.files), count()
        while True:
            tick = next(ticks)
            load.submit(tick * _TICK_SECONDS, _TICK_SECONDS)
            if tick % _TICKS_A_LINE == _TICKS_A_LINE // 2:
                screen.say("Now", _summary(tasks.app.metrics()))
            for program in (coordinator, autoscaler):
                if not program.running:
                    raise DemoError(f"`fleet {program.name}` has ended: {program.last_words()}")
            signals.pause(_TICK_SECONDS)


@contextlib.contextmanager
def _fleet(arguments: list[str], workspace: Workspace, url: str) -> Iterator[Parent]:
    env = {"FLEET_URL": url, "FLEET_DEMO_WORKSPACE": str(workspace.root)}
    program = Parent(arguments[0], [*python_module("fleet"), *arguments], workspace, **env)
    try:
        yield program
    finally:
        program.process.terminate()
        program.wait_until_gone(time.monotonic() + _STOP_SECONDS)


def _choose_port(wanted: int | None) -> int:
    for port in (DEFAULT_PORT, 0) if wanted is None else (wanted,):
        try:
            with socket.create_server((_HOST, port)) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            why = error.strerror
    raise DemoError(f"the console cannot listen on port {port}: {why}")


def _wait_for_console(coordinator: Parent, port: int) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while coordinator.running and time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(http.client.HTTPConnection(_HOST, port, timeout=1)) as connection,
        ):
            connection.request("GET", "/healthz")
            if connection.getresponse().status == http.client.OK:
                return
        signals.pause(_TICK_SECONDS)
    raise DemoError(f"the console did not start: {coordinator.last_words()}")


def _summary(metrics: Mapping[str, ProfileMetrics]) -> str:
    profiles = metrics.values()
    workers = ", ".join(f"{p.workers} {p.name}" for p in profiles)
    running, queued = sum(p.in_flight for p in profiles), sum(p.queued for p in profiles)
    return f"{running:>2} running, {queued:>3} queued; workers: {workers}"
