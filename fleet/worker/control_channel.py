"""A socket between the autoscaler or `--reload` and one worker, with a JSON value on each line.

Unlike a signal, a message waits until the worker has started, and is harmless when repeated. Unlike an operator's
order, which goes through Redis, it arrives during an outage. And the socket closes if either end dies, for any reason.
"""

import contextlib
import json
import socket
from enum import StrEnum
from typing import Any, NamedTuple


class ControlMessage(StrEnum):
    """The autoscaler first sends Redis's URL, to keep it off the command line, and then these."""

    # Take no more jobs, and exit when the last has finished, unless told to RESUME first.
    DRAIN = "drain"
    RESUME = "resume"
    # The same as a first SIGTERM, and a second.
    STOP = "stop"
    STOP_NOW = "stop now"


class WorkerStatus(NamedTuple):
    """The worker sends one when it has started, whenever it changes, and every second to show that it is not frozen."""

    running: int
    # The worker is exiting, so the autoscaler can no longer resume it.
    leaving: bool
    loading: bool = False
    # The longest of its profiles' leases, in seconds.
    lease: float = 0


class ControlChannel:
    def __init__(self, end: socket.socket) -> None:
        self.end = end
        self.closed = False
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
            self.closed = True
        except BlockingIOError:
            pass
        except OSError:
            self.closed = True
        *lines, self._unfinished = self._unfinished.split(b"\n")
        return [json.loads(line) for line in lines]
