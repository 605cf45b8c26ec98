"""The supervisor's handle on one child process."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fleet.worker import messages

_KEEPER = str(Path(__file__).parent / "child" / "keeper.py")
# How long a child that was asked to leave may spend on its exit handlers.
_EXIT_SECONDS = 2.0


class ChildProcess:
    """Calls `on_reports` as they come, and last `on_gone`, once the child and all it started have ended."""

    def __init__(
        self,
        setup: messages.Setup,
        on_reports: Callable[[Iterable[Any]], None],
        on_gone: Callable[[str], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_reports = on_reports
        self._on_gone = on_gone
        self._reader = messages.reader()
        self._unsent = bytearray()
        self._keeper_said = b""
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self._channel, their_channel = socket.socketpair()
            ours.enter_context(self._channel), theirs.enter_context(their_channel)
            self._lifeline, their_lifeline = socket.socketpair()
            ours.enter_context(self._lifeline), theirs.enter_context(their_lifeline)
            descriptors = (their_channel.fileno(), their_lifeline.fileno())
            # A new interpreter, not a fork: CUDA, threads and open database connections survive no fork.
            # Its own session keeps a terminal's Ctrl-C for the supervisor.
            self._keeper = subprocess.Popen(
                [sys.executable, "-P", _KEEPER, *map(str, descriptors), str(os.getpid()), setup["profile"]],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                env=os.environ | {"FLEET_CHILD_PATH": json.dumps(sys.path)},
            )
            ours.pop_all()
        for end, read in ((self._channel, self._read), (self._lifeline, self._read_lifeline)):
            end.setblocking(False)
            self._loop.add_reader(end.fileno(), read)
        self.send([setup])

    def send(self, orders: Iterable[object]) -> None:
        data = b"".join(map(messages.pack, orders))
        if not self._unsent:
            data = data[self._write(data) :]
            if data:
                self._loop.add_writer(self._channel.fileno(), self._write_rest)
        self._unsent += data

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._channel.send(data)
        except BlockingIOError:
            return 0
        except OSError:  # the child is dead, and the lifeline will say so
            return len(data)

    def _write_rest(self) -> None:
        del self._unsent[: self._write(self._unsent)]
        if not self._unsent:
            self._loop.remove_writer(self._channel.fileno())

    def _read(self) -> bool:
        try:
            data = self._channel.recv(64 * 1024)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._loop.remove_reader(self._channel.fileno())
            self.leave()
            return False
        self._reader.feed(data)
        self._on_reports(self._reader)
        return True

    def leave(self) -> None:
        """Asks an idle child to exit."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        self._loop.call_later(_EXIT_SECONDS, self.kill)

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def _read_lifeline(self) -> None:
        if data := self._lifeline.recv(64):
            self._keeper_said += data
            return
        self._loop.remove_reader(self._lifeline.fileno())
        runner, _, status = self._keeper_said.partition(b"status=")
        if not status and runner:
            # The keeper was killed, and could not clean up.
            with contextlib.suppress(OSError):
                os.killpg(int(runner), signal.SIGKILL)
        self._loop.call_later(0 if status else 0.05, self._finish, int(status) if status else None)

    def _finish(self, status: int | None) -> None:
        if self._keeper.poll() is None:
            self._loop.call_later(0.001, self._finish, status)
            return
        while self._read():
            pass
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        self._channel.close()
        self._lifeline.close()
        self._on_gone(_describe(self._keeper.returncode if status is None else status))


def _describe(status: int) -> str:
    if status >= 0:
        return f"exited with code {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
