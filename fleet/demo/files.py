"""The files that the demo works on: choosing them, and compressing each in a way that can be verified."""

import hashlib
import os
import stat
import sysconfig
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from fleet.demo.sandbox import DemoError, check_signals
from fleet.util.text import many

try:
    from lzma import compress, decompress
except ImportError:  # a Python that was built without liblzma
    from zlib import compress, decompress  # type: ignore[assignment]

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
    is_standard_library: bool
    files: list[File] = field(default_factory=list)
    size: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    cut_short: bool = False

    def batches(self) -> list[list[File]]:
        """The files of each job. All jobs are about the same amount of work."""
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
    selection = Selection(Path(os.path.realpath(folder or sysconfig.get_path("stdlib"))), folder is None)
    try:
        os.scandir(selection.folder).close()
    except OSError as error:
        raise DemoError(f"cannot read {folder or selection.folder}: {error.strerror}") from None
    for seen, (path, status) in enumerate(_walk(selection.folder, () if folder else _NOT_THE_LIBRARY)):
        check_signals()
        if seen == MAX_ENTRIES or not _take(selection, path, status):
            selection.cut_short = True
            break
    if not selection.files:
        skipped = f" (skipped: {describe_skipped(selection.skipped)})" if selection.skipped else ""
        raise DemoError(f"found no file to compress in {selection.folder}{skipped}")
    return selection


def _take(selection: Selection, path: str, status: os.stat_result | None) -> bool:
    """Adds the file, or counts it as skipped. Returns False if the selection is full."""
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


def describe_size(bytes_: int) -> str:
    if bytes_ < 1_000:
        return many(bytes_, "byte")
    return f"{bytes_ / 1e3:.1f} kB" if bytes_ < 1_000_000 else f"{bytes_ / 1e6:.1f} MB"


# Compressing


@dataclass(frozen=True)
class Packed:
    """What became of one file."""

    number: int
    skipped: str = ""
    size: int = 0
    packed_size: int = 0
    checksum: str = ""
    unpacked_checksum: str = ""

    @property
    def verified(self) -> bool:
        return not self.skipped and self.checksum == self.unpacked_checksum


def pack(archives: Path, number: int, path: bytes) -> Packed:
    """Compresses a file and reads it back. It is safe to run again after an attempt that was killed anywhere."""
    try:
        # The file may have turned into a link or a FIFO since it was chosen.
        with open(path, "rb", opener=_open_without_following_or_waiting) as source:
            status = os.fstat(source.fileno())
            if not stat.S_ISREG(status.st_mode):
                return Packed(number, skipped=NOT_REGULAR)
            if status.st_size > MAX_FILE_BYTES:
                return Packed(number, skipped=TOO_LARGE)
            data = source.read(status.st_size) or b""
    except OSError:
        return Packed(number, skipped=UNREADABLE)
    archive, checksum = archives / f"{number}.packed", _checksum(data)
    _write_whole(archive, compress(data))
    _write_whole(archives / f"{number}.sha256", checksum.encode())
    stored = archive.read_bytes()
    return Packed(
        number,
        size=len(data),
        packed_size=len(stored),
        checksum=checksum,
        unpacked_checksum=_checksum(decompress(stored)),
    )


def stored_checksum(archives: Path, number: int) -> str | None:
    try:
        return (archives / f"{number}.sha256").read_text()
    except FileNotFoundError:
        return None


def _open_without_following_or_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write_whole(path: Path, data: bytes) -> None:
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_bytes(data)
    partial.replace(path)
