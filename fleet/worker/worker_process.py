"""One worker process that the autoscaler or `--reload` has started."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Sequence

from _fleet_reaper import FOLDER_VARIABLE
from fleet.worker.control_channel import ControlChannel, ControlMessage, WorkerStatus

# All that a worker starts inherits this variable.
_ID_VARIABLE = "FLEET_WORKER_ID"
# A longer time between two polls means that this process was frozen too.
_LONGEST_POLL_SECONDS = 1.0


class WorkerProcess:
    def __init__(
        self, command: Sequence[str], url: str | None, *, keeps_stdin: bool = False, inherited: Sequence[int] = ()
    ) -> None:
        """With no `url`, the worker uses its own --url or the app's. It keeps the `inherited` descriptors open."""
        self.started_at = time.monotonic()
        self.draining = False
        self._id = os.urandom(8).hex()
        # None until it has imported the app.
        self.report: WorkerStatus | None = None
        # The seconds since its last report, if it has made one.
        self.silent_for = 0.0
        self._polled_at = self.started_at
        ours, theirs = socket.socketpair()
        self._control_channel = ControlChannel(ours)
        self._control_channel.send(url)
        with theirs:
            try:
                # In a session of its own, it does not get the terminal's Ctrl-C, which is for its parent.
                self._process = subprocess.Popen(
                    [*command, "--control-channel", str(theirs.fileno())],
                    pass_fds=[theirs.fileno(), *inherited],
                    env=os.environ | {_ID_VARIABLE: self._id},
                    stdin=None if keeps_stdin else subprocess.DEVNULL,
                    start_new_session=True,
                )
            except OSError:
                ours.close()
                raise
        self.pid = self._process.pid

    @property
    def running(self) -> int:
        return self.report.running if self.report else 0

    @property
    def leaving(self) -> bool:
        return bool(self.report and self.report.leaving)

    @property
    def loading(self) -> bool:
        return not self.report or self.report.loading

    def has_left_processes(self) -> bool:
        """The children of a worker that was killed take a moment to follow it. Their reapers are the last to go."""
        import psutil

        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if (variables := process.environ()).get(_ID_VARIABLE) == self._id and FOLDER_VARIABLE in variables:
                    return True
        return False

    def poll(self) -> int | None:
        """Reads the worker's status messages. Returns its exit code once it has one."""
        status, now = self._process.poll(), time.monotonic()
        self.silent_for += min(now - self._polled_at, _LONGEST_POLL_SECONDS) if self.report else 0
        self._polled_at = now
        for report in self._control_channel.receive():
            self.report, self.silent_for = WorkerStatus(*report), 0
        if status is not None:
            self._control_channel.end.close()
        return status

    def drain(self) -> None:
        self.draining = True
        self._control_channel.send(ControlMessage.DRAIN)

    def resume(self) -> None:
        self.draining = False
        self._control_channel.send(ControlMessage.RESUME)

    def stop(self, *, now: bool) -> None:
        self._control_channel.send(ControlMessage.STOP_NOW if now else ControlMessage.STOP)
        if self.report is None:
            self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
