"""Notes which files the processes of a worker write, so that `--reload` does not take those for edits."""

import contextlib
import os
import sys
from typing import Any

# Names the file of notes, each of which is a path and a zero byte. `_fleet_start.py` has the name too.
VARIABLE = "FLEET_WRITTEN_FILES"
_WRITING = os.O_WRONLY | os.O_RDWR
_NO_FOLDER = -1


def start_noting() -> None:
    notes, noted = os.environ[VARIABLE], set[str]()

    def on_audit_event(event: str, args: tuple[Any, ...]) -> None:
        for path in _written(event, args):
            with contextlib.suppress(OSError, TypeError, ValueError):  # it may be a file descriptor
                if path != notes and (real := os.path.realpath(os.fsdecode(path))) not in noted:
                    noted.add(real)
                    # The watcher removes the file when this worker has ended, so it is never created here.
                    descriptor = os.open(notes, os.O_WRONLY | os.O_APPEND)
                    os.write(descriptor, os.fsencode(real) + b"\0")
                    os.close(descriptor)

    sys.addaudithook(on_audit_event)


def _written(event: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The paths that are about to be changed. A folder stands for all that is in it."""
    match event, args:
        case "open", (path, _, flags) if flags & _WRITING and not os.path.isdir(path):
            return (path,)
        case "os.mkdir", (path, _, folder) if folder == _NO_FOLDER and not os.path.exists(path):
            return (path,)
        case "os.remove", (path, folder) if folder == _NO_FOLDER:
            return (path,)
        case "os.rename", (old, new, old_folder, new_folder) if old_folder == new_folder == _NO_FOLDER:
            return old, new
        case "shutil.rmtree", (path, *_):
            return (path,)
    return ()


def read(notes: str) -> set[str]:
    with contextlib.suppress(FileNotFoundError), open(notes, "rb") as file:
        return set(map(os.fsdecode, file.read().split(b"\0")[:-1]))
    return set()
