"""The work itself: compresses a file, and proves that it can be had back."""

import hashlib
import os
import stat
from pathlib import Path

from fleet.demo.files import MAX_FILE_BYTES, NOT_REGULAR, TOO_LARGE, UNREADABLE
from fleet.demo.journal import Packed

try:
    from lzma import compress, decompress
except ImportError:  # a Python that was built without liblzma
    from zlib import compress, decompress  # type: ignore[assignment]


def pack(archives: Path, number: int, path: bytes) -> Packed:
    """Safe to run again after an attempt that was cut off anywhere."""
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
