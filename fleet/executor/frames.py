"""How messages go over a child's socket: in frames, each a length and then a MessagePack list of messages.

The length lets the reader take a large payload straight into one buffer, so that each side copies it only once.
"""

import socket
import struct
from collections.abc import Sequence
from typing import Any

import msgspec

_LENGTH = struct.Struct("Q")
_FIRST_BUFFER = 64 * 1024
# A buffer that has grown beyond this is given up once its frame has been read.
_LARGEST_KEPT = 1024 * 1024

_encode_into = msgspec.msgpack.Encoder().encode_into
_decode = msgspec.msgpack.Decoder().decode


def frame(messages: Sequence[object]) -> bytearray:
    _encode_into(messages, data := bytearray(128), _LENGTH.size)
    _LENGTH.pack_into(data, 0, len(data))
    return data


class FrameReader:
    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(_FIRST_BUFFER))
        # The buffer starts with this many bytes of a frame that is not complete.
        self._filled = 0

    def receive(self, channel: socket.socket, flags: int = 0) -> list[Any] | None:
        """The messages that one read completes, with lists for their tuples. None once the other side has hung up."""
        buffer = self._buffer
        try:
            size = channel.recv_into(buffer[self._filled :], 0, flags)
        except ConnectionError:
            size = 0
        if not size:
            return None
        messages: list[Any] = []
        start, filled, length = 0, self._filled + size, 0
        while filled - start >= _LENGTH.size and start + (length := _LENGTH.unpack_from(buffer, start)[0]) <= filled:
            messages += _decode(buffer[start + _LENGTH.size : start + length])
            start, length = start + length, 0
        if length > len(buffer) or (start and len(buffer) > _LARGEST_KEPT):
            self._buffer = memoryview(bytearray(max(length, _FIRST_BUFFER)))
        self._filled = filled - start
        if self._filled and (start or self._buffer is not buffer):
            self._buffer[: self._filled] = buffer[start:filled]
        return messages
