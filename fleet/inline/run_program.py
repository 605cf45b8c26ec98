"""Runs a program under a slot, for `fleet run`. The program is killed if the slot is lost or this process dies."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections.abc import Sequence

from _fleet_reaper import new_child_folder
from fleet.executor import launch, lease_files
from fleet.inline.nested_leases import free
from fleet.inline.slot import Slot

_CHECK_SECONDS = 0.02


def run_program(argv: Sequence[str], slot: Slot) -> int:
    """Returns the exit code as a shell would give it, once all that the program started has ended too."""
    os.environ["FLEET_TOKEN"] = str(slot.token)
    lifeline, theirs = socket.socketpair()
    received, unsent, folder = b"", [], new_child_folder()
    # The terminal sends its signals to the program itself.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda number, _: unsent.append(number))
    with theirs:
        reaper = launch.spawn(theirs.fileno(), folder, ["program", *argv])
    with lifeline, reaper:
        lifeline.settimeout(_CHECK_SECONDS)
        while True:
            with contextlib.suppress(TimeoutError):
                if not (data := lifeline.recv(64)):
                    break
                received += data
            with contextlib.suppress(OSError):
                if slot.lost:
                    lifeline.shutdown(socket.SHUT_WR)
                if unsent and received and launch.exit_code(received) is None:
                    os.kill(launch.child_pid(received), unsent.pop())
        since = time.monotonic()
        code = launch.exit_code(received)
        while code is None and launch.kill_strays(reaper.pid, folder, since):
            time.sleep(_CHECK_SECONDS)
    asyncio.run(free(lease_files.collect(folder)))
    code = reaper.returncode if code is None else code
    return code if code >= 0 else 128 - code
