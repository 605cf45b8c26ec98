"""The supervisor's handle on one child process: starts it, exchanges messages with it, and sees it end."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from _fleet_reaper import job_reapers, new_child_folder
from fleet.executor import launch, lease_files, messages
from fleet.executor.activity_table import ActivityTable, new_activity_table
from fleet.executor.code_versions import Versions
from fleet.executor.frames import FrameReader, frame
from fleet.executor.permits import Permits
from fleet.util import gpu_devices

# How long a child that was asked to exit may spend on its shut-down hooks and exit handlers.
EXIT_SECONDS = 10.0
# The jobs of a dead child may have taken leases through `slot()` or `dispatch`. `on_gone` waits this long for those to
# be freed. If it takes longer, the freeing goes on in the background.
_FREE_SECONDS = 1.0
# With the system's default, a large payload takes many turns of both processes to get through.
_CHANNEL_BYTES = 1024 * 1024
# The event loop holds only weak references to its tasks.
_freeing: set["asyncio.Task[None]"] = set()


class AppSpec(NamedTuple):
    """Where children get the app from, and how they log."""

    app: object
    # As in `tasks:app`; or "" if the app cannot be imported, and children must be forks.
    spec: str
    modules: list[str]
    url: Callable[[], str]
    log_level: str | None = None
    log_format: str = "text"
    # Frees the leases that the processes of a dead child held.
    free_leases: Callable[[list[lease_files.NestedLease]], Coroutine[Any, Any, None]] | None = None
    # Shared by the pools of a worker. A caller's pool has its own.
    versions: Versions | None = None
    # The child's CUDA_VISIBLE_DEVICES, or None if it has this process's.
    gpus: str | None = None
    # How long this process took to import the app, if it knows.
    import_seconds: float = 0


class ChildProcess:
    """Calls `on_reports` as reports come. Last it calls `on_gone`, once the child and all that it started have ended.

    Two sockets lead to it. The channel carries the child's instructions and reports. The lifeline goes to its reaper,
    which kills the child when that socket closes.
    """

    def __init__(
        self,
        app_spec: AppSpec,
        profile: str,
        executor: str,
        on_reports: Callable[[list[Any]], None],
        on_gone: Callable[[str], None],
        *,
        with_activity_table: bool = False,
        with_permits: bool = False,
        inherited: Sequence[int] = (),
    ) -> None:
        """The reaper keeps the `inherited` descriptors open until it exits."""
        self._loop = asyncio.get_running_loop()
        url = app_spec.url()
        self._on_reports = on_reports
        self._on_gone = on_gone
        self._free_leases = app_spec.free_leases
        self._folder = new_child_folder()
        self._reader = FrameReader()
        self._unsent: deque[memoryview] = deque()
        self._from_lifeline = b""
        variables = {} if app_spec.gpus is None else {gpu_devices.VARIABLE: app_spec.gpus}
        self._reaper: subprocess.Popen[bytes] | launch.Fork
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            self._channel, channel = socket.socketpair()
            ours.enter_context(self._channel), theirs.enter_context(channel)
            for end in (self._channel, channel):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _CHANNEL_BYTES)
            self._lifeline, lifeline = socket.socketpair()
            ours.enter_context(self._lifeline), theirs.enter_context(lifeline)
            activity_table = theirs.enter_context(new_activity_table()) if with_activity_table else None
            self.activity_table = None if activity_table is None else ActivityTable(activity_table)
            self.permits = ours.enter_context(contextlib.closing(Permits())) if with_permits else None
            permits = self.permits.descriptor if self.permits else None
            if app_spec.spec:
                # A new interpreter, since CUDA, threads and database connections do not survive a fork. It gets a
                # session of its own, so that a terminal's Ctrl-C reaches only the supervisor.
                self._reaper = launch.spawn(
                    lifeline.fileno(),
                    self._folder,
                    ["jobs", str(channel.fileno()), profile],
                    [each for each in (channel.fileno(), activity_table, permits, *inherited) if each is not None],
                    variables,
                    stdin=subprocess.DEVNULL,
                    start_new_session=True,
                )
            else:
                self._reaper = launch.Fork(lifeline.fileno(), self._folder, channel.fileno(), app_spec.app, variables)
            self._ours = ours.pop_all()
        job_reapers.add(self._reaper.pid)
        for end, read in ((self._channel, self.read), (self._lifeline, self._read_lifeline)):
            end.setblocking(False)
            self._loop.add_reader(end.fileno(), read)
        setup = messages.Setup(
            app=app_spec.spec,
            modules=app_spec.modules,
            url=url,
            profile=profile,
            executor=executor,
            activity_table=activity_table,
            permits=permits,
            log_level=app_spec.log_level,
            log_format=app_spec.log_format,
        )
        self.send([messages.pack(setup)])

    @property
    def pid(self) -> int:
        """The id of the child, and not of its reaper. It is 0 until the child has started."""
        return launch.child_pid(self._from_lifeline)

    def send(self, instructions: Sequence[object]) -> None:
        data = frame(instructions)
        if self._unsent:
            self._unsent.append(memoryview(data))
        elif (written := self._write(data)) < len(data):
            self._unsent.append(memoryview(data)[written:])
            self._loop.add_writer(self._channel.fileno(), self._write_rest)

    def _write(self, data: bytearray | memoryview) -> int:
        try:
            return self._channel.send(data)
        except BlockingIOError:
            return 0
        except OSError:  # the child is dead, and the lifeline will say so
            return len(data)

    def _write_rest(self) -> None:
        while self._unsent:
            if (written := self._write(self._unsent[0])) < len(self._unsent[0]):
                self._unsent[0] = self._unsent[0][written:]
                return
            self._unsent.popleft()
        self._loop.remove_writer(self._channel.fileno())

    def read(self) -> bool:
        """Passes on the reports that have arrived, and returns whether there was anything to read."""
        try:
            reports = self._reader.receive(self._channel)
        except BlockingIOError:
            return False
        if reports:
            self._on_reports(reports)
        elif reports is None and self._loop.remove_reader(self._channel.fileno()):
            self._on_reports([messages.report(messages.CLOSED)])
        return reports is not None

    def send_stop_signal(self) -> None:
        with contextlib.suppress(OSError):
            if pid := self.pid:
                os.kill(pid, messages.STOP_SIGNAL)

    def ask_to_exit(self) -> None:
        """Asks an idle child to exit."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        self._loop.call_later(EXIT_SECONDS, self.kill)

    def kill(self) -> None:
        """Has the reaper kill the child, and all that it started."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def _read_lifeline(self) -> None:
        if data := self._lifeline.recv(64):
            self._from_lifeline += data
            return
        self._loop.remove_reader(self._lifeline.fileno())
        if (status := launch.exit_code(self._from_lifeline)) is not None:
            self._finish(status)
        else:
            self._kill_strays(time.monotonic())

    def _kill_strays(self, since: float) -> None:
        """The reaper was killed, and could not clean up."""
        try:
            some_run = launch.kill_strays(self._reaper.pid, self._folder, since)
        except OSError:  # out of descriptors, for now
            some_run = True
        if some_run:
            self._loop.call_later(0.05, self._kill_strays, since)
        else:
            self._finish(None)

    def _finish(self, status: int | None) -> None:
        if self._reaper.poll() is None:
            self._loop.call_later(0.001, self._finish, status)
            return
        job_reapers.discard(self._reaper.pid)
        while self.read():
            pass
        self._loop.remove_reader(self._channel.fileno())
        self._loop.remove_writer(self._channel.fileno())
        cause = describe_exit((self._reaper.returncode or 0) if status is None else status)
        if (leases := lease_files.collect(self._folder)) and self._free_leases:
            freeing = self._loop.create_task(self._free_leases(leases))
            _freeing.add(freeing)
            freeing.add_done_callback(_freeing.discard)
            self._waiting = self._loop.create_task(asyncio.wait([freeing], timeout=_FREE_SECONDS))
            self._waiting.add_done_callback(lambda _: self._gone(cause))
        else:
            self._gone(cause)

    def _gone(self, cause: str) -> None:
        with self._ours:
            self._on_gone(cause)
        # They refer back to this handle, whose buffers would otherwise wait for a full garbage collection.
        del self._on_reports, self._on_gone


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with code {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
