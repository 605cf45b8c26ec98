"""A socket between the autoscaler and one worker, with a JSON value on each line.

Unlike a signal, a message waits until the worker has started, and is harmless when repeated. Unlike
an order through Redis, it arrives during an outage. And the socket closes however either end dies.
"""

import contextlib
import json
import socket
from enum import StrEnum
from typing import Any, NamedTuple


class ControlMessage(StrEnum):
    """The autoscaler sends Redis's URL, which so stays off the command line, and then these."""

    # Take no more jobs, and leave when the last has finished, unless told to RESUME first.
    DRAIN = "drain"
    RESUME = "resume"
    # As SIGTERM once, and twice.
    STOP = "stop"
    STOP_NOW = "stop now"


class WorkerStatus(NamedTuple):
    """The worker sends one when it has started, and then whenever it would differ."""

    running: int
    # Past recall.
    leaving: bool


class ControlChannel:
    def __init__(self, end: socket.socket) -> None:
        self.end = end
        self.cut = False
        self._unfinished = b""
        end.set_inheritable(False)
        end.setblocking(False)

    def send(self, message: object) -> None:
        """Never waits. The socket only fills when the other end has been frozen for long."""
        with contextlib.suppress(OSError):
            self.end.send(json.dumps(message).encode() + b"\n")

    def receive(self) -> list[Any]:
        """All that has come since the last call."""
        try:
            while data := self.end.recv(64 * 1024):
                self._unfinished += data
            self.cut = True
        except BlockingIOError:
            pass
        except OSError:
            self.cut = True
        *lines, self._unfinished = self._unfinished.split(b"\n")
        return [json.loads(line) for line in lines]
