"""Chooses the files to work on, and divides them into jobs."""

import os
import stat
import sysconfig
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from fleet.demo import signals
from fleet.demo.errors import DemoError

# These keep the demo short, whatever it is pointed at.
MAX_FILES = 4_000
MAX_BYTES = 64_000_000
MAX_FILE_BYTES = 16_000_000
MAX_ENTRIES = 100_000
_JOBS = 120

TOO_LARGE = f"over {MAX_FILE_BYTES // 1_000_000} MB"
NOT_REGULAR = "not regular"
UNREADABLE = "unreadable"

_NOT_THE_LIBRARY = ("site-packages", "dist-packages", "__pycache__", "config-3*")


class File(NamedTuple):
    number: int
    path: str
    size: int


@dataclass
class Selection:
    folder: Path
    files: list[File] = field(default_factory=list)
    size: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    cut_short: bool = False

    def batches(self) -> list[list[File]]:
        """Runs of files that are about equally much work."""
        batches: list[list[File]] = [[]]
        size = 0
        for file in self.files:
            if size > self.size / _JOBS or len(batches[-1]) >= 2 * len(self.files) / _JOBS:
                batches.append([])
                size = 0
            batches[-1].append(file)
            size += file.size
        return batches


def describe_skipped(skipped: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(skipped.items()))


def select(folder: Path | None) -> Selection:
    """The regular files under the folder, or else those of Python's standard library."""
    selection = Selection(Path(os.path.realpath(folder or sysconfig.get_path("stdlib"))))
    try:
        os.scandir(selection.folder).close()
    except OSError as error:
        raise DemoError(f"cannot read {folder or selection.folder}: {error.strerror}") from None
    for seen, (path, status) in enumerate(_walk(selection.folder, () if folder else _NOT_THE_LIBRARY)):
        signals.check()
        if seen == MAX_ENTRIES or not _take(selection, path, status):
            selection.cut_short = True
            break
    if not selection.files:
        skipped = f" (skipped: {describe_skipped(selection.skipped)})" if selection.skipped else ""
        raise DemoError(f"found no file to compress in {selection.folder}{skipped}")
    return selection


def _take(selection: Selection, path: str, status: os.stat_result | None) -> bool:
    """False if there is no room for the file."""
    if status is None:
        selection.skipped[UNREADABLE] += 1
    elif stat.S_ISDIR(status.st_mode):
        pass
    elif not stat.S_ISREG(status.st_mode):
        selection.skipped[NOT_REGULAR] += 1
    elif status.st_size > MAX_FILE_BYTES:
        selection.skipped[TOO_LARGE] += 1
    elif not os.access(path, os.R_OK):
        selection.skipped[UNREADABLE] += 1
    elif len(selection.files) == MAX_FILES or selection.size + status.st_size > MAX_BYTES:
        return False
    else:
        selection.files.append(File(len(selection.files), path, status.st_size))
        selection.size += status.st_size
    return True


def _walk(root: Path, ignored: tuple[str, ...]) -> Iterator[tuple[str, os.stat_result | None]]:
    """Follows no link. Unlike os.walk, it never lists a whole folder, which may hold millions of names."""
    folders = [str(root)]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if any(fnmatch(entry.name, pattern) for pattern in ignored):
                        continue
                    status = _status(entry)
                    if status and stat.S_ISDIR(status.st_mode):
                        folders.append(entry.path)
                    yield entry.path, status
        except OSError:
            yield folder, None


def _status(entry: os.DirEntry[str]) -> os.stat_result | None:
    try:
        return entry.stat(follow_symlinks=False)
    except OSError:
        return None
