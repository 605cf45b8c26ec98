"""Records the leases that a child's processes take through `slot()` or `dispatch`, as files in the child's folder.

The supervisor frees those leases as soon as the child is gone. Every process that the child starts inherits the
folder's name, so it can write lease files too. If a file cannot be written, its lease runs out by itself.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from _fleet_reaper import FOLDER_VARIABLE


class NestedLease(NamedTuple):
    # As shown in logs, with no password.
    address: str
    namespace: str
    profile: str
    short_id: str
    # A slot, or a wait for one, is identified by the sender that asks for it, and a job by its token.
    sender: str = ""
    token: str = ""


def in_child() -> bool:
    return FOLDER_VARIABLE in os.environ


def note(lease: NestedLease) -> Path:
    """Writes the lease's file, and returns its path for `discard`."""
    path = Path(os.environ[FOLDER_VARIABLE], f"{lease.short_id}-{lease.token}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.write_text(json.dumps(lease))
    return path


def discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def any_noted() -> bool:
    """Whether a process of this child holds a lease."""
    return any(names for _, _, names in os.walk(os.environ[FOLDER_VARIABLE]))


def collect(child_folder: str) -> list[NestedLease]:
    """Reads and deletes the files of a child that is gone, and of the children that its jobs had started."""
    leases = []
    for folder, _, names in os.walk(child_folder):
        for name in names:
            # A process may have been killed as it wrote, and then it had not yet used the lease.
            with contextlib.suppress(OSError, ValueError):
                leases.append(NestedLease(*json.loads(Path(folder, name).read_bytes())))
    shutil.rmtree(child_folder, ignore_errors=True)
    return leases
