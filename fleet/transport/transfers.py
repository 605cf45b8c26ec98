"""Sends a large request without copying its values, and in chunks, so that a slow link does not look like silence."""

import contextlib
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from fleet.transport.nodes import Attempt, Piece
from fleet.transport.plans import Word

CHUNK = 128 * 1024
# A smaller value is copied in with its neighbours, which costs less than sending it by itself.
_LEAST_APART = 16 * 1024
# TCP_NOTSENT_LOWAT. Builds of Python for old C libraries, such as conda's, lack the name.
_NOTSENT_LOWAT = 25 if sys.platform == "linux" else 0x201


def pieces(commands: Iterable[tuple[Word, ...]]) -> list[Piece]:
    """The commands as Redis reads them, with each value as a piece of its own."""
    written: list[Piece] = []
    for words in commands:
        written.append(b"*%d\r\n" % len(words))
        for word in words:
            value = word.encode() if isinstance(word, str) else word
            written += b"$%d\r\n" % len(value), value, b"\r\n"
    return written


def is_large(attempt: Attempt) -> bool:
    return bool(attempt.first) or len(attempt.packed) > CHUNK


def chunks(attempt: Attempt, over: Any) -> Iterator[Piece]:
    """The whole request, for sending over this socket."""
    # Otherwise the kernel takes megabytes at once, and the wait while it sends them looks like silence.
    # A Unix socket has no such option, and no such buffer.
    with contextlib.suppress(OSError):
        over.setsockopt(socket.IPPROTO_TCP, _NOTSENT_LOWAT, CHUNK)
    small: list[Piece] = []
    for piece in (*attempt.first, attempt.packed):
        if len(piece) < _LEAST_APART:
            small.append(piece)
            continue
        if small:
            yield b"".join(small)
            small.clear()
        whole = memoryview(piece)
        yield from (whole[start : start + CHUNK] for start in range(0, len(whole), CHUNK))
    if small:
        yield b"".join(small)
