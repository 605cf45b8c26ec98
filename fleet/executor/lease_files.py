"""Notes of the leases that the processes of a child hold, so that they can be freed as soon as the child is gone.

A note is a file in the folder that the child's mark names. Every process that the child starts inherits the mark,
so it can leave notes too. Where no note can be written, the lease runs out by itself.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from fleet.executor.reaper import MARK


class NestedLease(NamedTuple):
    # As shown in logs, with no password.
    address: str
    namespace: str
    profile: str
    short_id: str
    # A slot, or a place in the line for one, has the sender that asks for it. A job has its token.
    sender: str = ""
    token: str = ""


def in_child() -> bool:
    return MARK in os.environ


def note(lease: NestedLease) -> Path:
    """Returns the note, for `discard`."""
    path = Path(os.environ[MARK], f"{lease.short_id}-{lease.token}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.write_text(json.dumps(lease))
    return path


def discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def collect(mark: str) -> list[NestedLease]:
    """Takes the notes of a child that is gone, and of the children that its jobs had started."""
    leases = []
    for folder, _, names in os.walk(mark):
        for name in names:
            # A process may have been killed as it wrote, and then it had not yet used the lease.
            with contextlib.suppress(OSError, ValueError):
                leases.append(NestedLease(*json.loads(Path(folder, name).read_bytes())))
    shutil.rmtree(mark, ignore_errors=True)
    return leases
