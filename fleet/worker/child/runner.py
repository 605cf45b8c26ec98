"""The process that imports the user's app and runs its jobs."""

import contextlib
import importlib
import inspect
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from functools import partial

from fleet import current, logs
from fleet.address import parse_address
from fleet.client.app import Fleet
from fleet.client.profile import Profile
from fleet.errors import FleetError, FleetWarning
from fleet.records import ErrorInfo
from fleet.runtime import failures, messages, programs
from fleet.runtime.attempts import Attempts
from fleet.runtime.board import Board
from fleet.runtime.callbacks import call_safely
from fleet.store import work
from fleet.worker import loading
from fleet.worker.child import executors
from fleet.worker.child.cancelling import Cancellable
from fleet.worker.child.channel import Channel

# This process's, for the calls that a user's executor makes.
_attempts: Attempts | None = None


def _default_signals() -> None:
    """For processes that a task forks: multiprocessing ends its own with SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def main(descriptor: int, app: Fleet | None) -> None:
    os.register_at_fork(after_in_child=_default_signals)
    loading.in_child = True
    current.running.set(None)
    # A child may be killed at any time, and what its tasks printed should not die with it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    channel = Channel(descriptor)
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        while (received := channel.receive()) == []:
            pass
        if received:
            _serve(channel, received[0], app)


def _load(setup: messages.Setup, app: Fleet | None) -> Profile:
    warnings.simplefilter("ignore", FleetWarning)  # the supervisor has logged them
    app = app or loading.load_app(setup["app"])
    for module in setup["modules"]:
        importlib.import_module(module)
    app.backend.move_to(parse_address(setup["url"]))
    if setup["log_level"]:
        logs.set_up_child(setup["log_level"], setup["log_format"])
    return app.profiles[setup["profile"]]


def _serve(channel: Channel, setup: messages.Setup, app: Fleet | None) -> None:
    global _attempts
    executor = setup["executor"]
    try:
        profile = _load(setup, app)
        attempts = _attempts = Cancellable(profile, programs.Programs(), partial(_progress, profile, channel))
        if executor != "on_error":
            _run_hooks([*profile.app.child_starts, *profile.child_starts], attempts)
    except Exception as error:
        info = ErrorInfo.of(error)
        cause = info.message if isinstance(error, FleetError) else f"{info.type}: {info.message}"
        channel.send(messages.report(messages.BROKEN, body=cause.encode(errors="backslashreplace")))
        return
    if executor == "process":
        attempts.programs = programs.OwnChild()
    else:
        attempts.programs = programs.SharedChild(lambda token: channel.send(messages.report(messages.CLEARED, token)))
    board = None if setup["board"] is None else Board(setup["board"])
    channel.send(messages.report(messages.READY))
    if executor == "on_error":
        _run_error_hooks(channel, profile)
        return
    if executor == "process":
        executors.run_in_turn(channel, attempts, setup["tickets"])
    elif executor == "thread":
        executors.run_on_threads(channel, attempts, board)
    elif executor == "async":
        executors.run_on_loop(channel, attempts, board)
    elif own := profile.own_executor:
        executors.run_on_executor(channel, attempts, own, partial(_run_anywhere, setup))
    current.running.set(None)
    for hook in (*profile.child_stops, *profile.app.child_stops):
        call_safely("on_child_stop", _run_hooks, [hook], attempts)


def _run_hooks(hooks: Iterable[Callable[[], object]], attempts: Cancellable) -> None:
    for hook in hooks:
        if inspect.iscoroutine(result := hook()):
            attempts.loop.run_until_complete(result)


def _progress(profile: Profile, channel: Channel | None, short_id: bytes, token: bytes, mark: bytes) -> None:
    with contextlib.suppress(OSError, FleetError):
        if channel and not channel.forked:
            channel.send(messages.report(messages.PROGRESS, token, mark))
        else:
            profile.app.backend.run(work.note_progress(profile.keys, [(short_id, token, mark)]))


def _run_anywhere(setup: messages.Setup, order: messages.Order) -> messages.Report:
    """Also in a process of the user's pool, which may not have the app yet."""
    global _attempts
    if _attempts is None:
        profile = _load(setup, None)
        _attempts = Attempts(profile, programs.SharedChild(), partial(_progress, profile, None))
    return _attempts.run(order)


def _run_error_hooks(channel: Channel, profile: Profile) -> None:
    def run(order: messages.Order) -> None:
        copy, info = failures.local_codec.decode(order[5], "a failure")
        if (task := profile.tasks.get(info.task)) and (hook := task.settings.on_error):
            call_safely(f"on_error of task {task.name}", lambda: hook(failures.rebuild(copy, info), info))
        channel.send(messages.report(messages.SUCCEEDED, order[1]))

    while (orders := channel.receive()) is not None:
        for order in orders:
            threading.Thread(target=run, args=(order,), name="fleet-on-error", daemon=True).start()
