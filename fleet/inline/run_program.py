"""Runs any program under a slot. It ends with the slot, and with this process, however that ends."""

import asyncio
import contextlib
import os
import signal
import socket
import time
from collections.abc import Sequence

from fleet.executor import launch, lease_files
from fleet.executor.reaper import new_mark
from fleet.executor.strays import kill_strays
from fleet.inline.nested_leases import free
from fleet.inline.slot import Slot

_CHECK_SECONDS = 0.02


def run_program(argv: Sequence[str], slot: Slot) -> int:
    """Returns the exit code as a shell would give it, once all that the program started has ended too."""
    os.environ["FLEET_TOKEN"] = str(slot.token)
    lifeline, theirs = socket.socketpair()
    said, unsent, mark = b"", [], new_mark()
    # The terminal sends its signals to the program itself.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda number, _: unsent.append(number))
    with theirs:
        keeper = launch.spawn(theirs.fileno(), mark, ["program", *argv])
    with lifeline, keeper:
        lifeline.settimeout(_CHECK_SECONDS)
        while True:
            with contextlib.suppress(TimeoutError):
                if not (data := lifeline.recv(64)):
                    break
                said += data
            with contextlib.suppress(OSError):
                if slot.lost:
                    lifeline.shutdown(socket.SHUT_WR)
                if unsent and said and b"status=" not in said:
                    os.kill(int(said), unsent.pop())
        since = time.monotonic()
        while b"status=" not in said and kill_strays(keeper.pid, mark, since):
            time.sleep(_CHECK_SECONDS)
    asyncio.run(free(lease_files.collect(mark)))
    code = int(said.partition(b"status=")[2] or keeper.returncode)
    return code if code >= 0 else 128 - code
