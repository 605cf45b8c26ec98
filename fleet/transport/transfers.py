"""Sends a large request without copying its values, and notes its progress, so that a slow link is not silence."""

import contextlib
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from fleet.transport.nodes import Attempt, Piece
from fleet.transport.plans import Word

CHUNK = 128 * 1024
# A smaller value is copied in with its neighbours, which costs less than sending it by itself.
_LEAST_APART = 16 * 1024
# A system call takes 1,024 at most.
_PARTS_AT_ONCE = 256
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


def _parts(attempt: Attempt, over: Any) -> Iterator[memoryview]:
    """The whole request, for sending over this socket."""
    # Otherwise the kernel takes megabytes at once, and the wait while it sends them looks like silence.
    # A Unix socket has no such option, and no such buffer.
    with contextlib.suppress(OSError):
        over.setsockopt(socket.IPPROTO_TCP, _NOTSENT_LOWAT, CHUNK)
    for is_small, run in groupby((*attempt.first, attempt.packed), lambda piece: len(piece) < _LEAST_APART):
        if is_small:
            yield memoryview(b"".join(run))
        else:
            yield from (memoryview(piece) for piece in run)


def chunks(attempt: Attempt, over: Any) -> Iterator[memoryview]:
    """The request for an event loop, which would copy whatever the socket does not take at once."""
    return (part[start : start + CHUNK] for part in _parts(attempt, over) for start in range(0, len(part), CHUNK))


def send(attempt: Attempt, over: socket.socket) -> None:
    """Blocks. The socket's timeout holds for each step, where it would for the whole of a `sendall`."""
    began, unsent = time.monotonic(), list(_parts(attempt, over))
    # A TLS socket has no sendmsg. gevent's is not of the standard class, so a method tells them apart.
    is_encrypted = hasattr(over, "cipher")
    while unsent:
        sent = over.send(unsent[0]) if is_encrypted else over.sendmsg(unsent[:_PARTS_AT_ONCE])
        attempt.progressed_for = time.monotonic() - began
        while unsent and sent >= len(unsent[0]):
            sent -= len(unsent.pop(0))
        if sent:
            unsent[0] = unsent[0][sent:]
