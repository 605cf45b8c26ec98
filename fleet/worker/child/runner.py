"""The process that imports the user's app and runs its jobs."""

import contextlib
import io
import os
import signal
import sys
import warnings

from fleet.address import parse_address
from fleet.errors import FleetError, FleetWarning
from fleet.worker import logs, messages
from fleet.worker.child import programs
from fleet.worker.child.attempts import Attempts
from fleet.worker.child.channel import Channel
from fleet.worker.child.executors import EXECUTORS
from fleet.worker.loading import load_app


def _default_signals() -> None:
    """For processes that a task forks: multiprocessing ends its own with SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def main(descriptor: int) -> None:
    os.register_at_fork(after_in_child=_default_signals)
    # A child may be killed at any time, and what its tasks printed should not die with it.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    channel = Channel(descriptor)
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        while (received := channel.receive()) == []:
            pass
        if received:
            _serve(channel, received[0])


def _serve(channel: Channel, setup: messages.Setup) -> None:
    warnings.simplefilter("ignore", FleetWarning)  # the supervisor has logged them
    try:
        app = load_app(setup["app"])
        app.backend.move_to(parse_address(setup["url"]))
        profile = app.profiles[setup["profile"]]
    except FleetError as error:
        channel.send([(messages.BROKEN, b"", 0, str(error).encode(errors="backslashreplace"), False)])
        return
    logs.set_up_child(setup["log_level"], setup["log_format"])
    executor = setup["executor"]
    attempts = Attempts(profile, programs.OwnChild() if executor == "process" else programs.SharedChild())
    channel.send([(messages.READY, b"", 0, b"", False)])
    EXECUTORS[executor](channel, attempts)
