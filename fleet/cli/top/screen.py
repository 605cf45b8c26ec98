"""The terminal that `fleet top` draws on: takes it over, redraws it, and gives it back."""

import contextlib
import io
import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live

from fleet.api.app import Fleet
from fleet.cli.top.frame import Frame
from fleet.cli.top.snapshot import SnapshotReader
from fleet.errors import AccessDenied, FleetError

_PIPE_WIDTH = 120
_SIZE_SECONDS = 0.2


def show(app: Fleet, interval: float, once: bool) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    on_terminal = sys.stdout.isatty()
    console = Console(width=None if on_terminal or "COLUMNS" in os.environ else _PIPE_WIDTH)
    reader, frame = SnapshotReader(app), Frame(f"{app.namespace} at {app.backend.address}")
    if once or not on_terminal or console.is_dumb_terminal:
        frame.snapshot = reader.read()
        for line in frame.lines(console.width, None, console.options.ascii_only):
            console.print(line, soft_wrap=True)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    live = Live(frame, console=console, screen=True, auto_refresh=False)
    with contextlib.suppress(KeyboardInterrupt), _keyboard() as keys, live:
        live.refresh()
        while True:
            try:
                frame.snapshot, frame.error = reader.read(), None
            except FleetError as error:
                if isinstance(error, AccessDenied) and frame.snapshot is None:
                    raise
                frame.error = str(error)
            live.refresh()
            if _asked_to_leave(live, keys, time.monotonic() + interval):
                return


@contextlib.contextmanager
def _keyboard() -> Iterator[list[int]]:
    """The descriptor to read single keys from, if there is one."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0, termios.TCSANOW)
        yield [0]
    finally:
        with contextlib.suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _asked_to_leave(live: Live, keys: list[int], by: float) -> bool:
    size = live.console.size
    while (left := by - time.monotonic()) > 0:
        if select.select(keys, [], [], min(left, _SIZE_SECONDS))[0]:
            typed = os.read(keys[0], 1024)
            if not typed or b"q" in typed.lower():
                return True
        if size != (size := live.console.size):
            live.refresh()
    return False
