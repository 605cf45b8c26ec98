"""The demo's app: a heavy profile that compresses files, and a quick one that looks their checksums up."""

import time
from dataclasses import asdict

from fleet import Fleet
from fleet.demo import archive
from fleet.demo.journal import Recorder, recording
from fleet.demo.workspace import Workspace

HEAVY = "heavy"
QUICK = "quick"
BUDGETS = {HEAVY: 2, QUICK: 3}
# Far below the default, so that nobody has to wait long to see a recovery.
LEASE = 2.0


class Tasks:
    """The app, bound to one workspace. `worker` is the name under which this process's jobs sign."""

    def __init__(self, workspace: Workspace, url: str, worker: str = "") -> None:
        self._workspace = workspace
        self._worker = worker
        self.url = url
        self.app = Fleet(url, "demo")
        heavy = self.app.profile(HEAVY, budget=BUDGETS[HEAVY], lease=LEASE)
        quick = self.app.profile(QUICK, budget=BUDGETS[QUICK], lease=LEASE, executor="thread")
        self.compress = heavy.task(self._compress, name="compress")
        self.look_up = quick.task(self._look_up, name="look_up")
        self.roll_call = quick.task(self._roll_call, name="roll_call")

    def _compress(self, job: int, submitted: float, files: list[tuple[int, bytes]], hold: bool) -> None:
        """With `hold`, an attempt that starts before a worker has been killed never finishes."""
        hold = hold and not self._workspace.kill_marker.exists()
        with recording(self._workspace.journal, HEAVY, job, self._worker, submitted) as recorder:
            for index, (number, path) in enumerate(files):
                recorder.note("open", number=number)
                if hold and index == len(files) // 2:
                    _hold(recorder)
                recorder.note("packed", **asdict(archive.pack(self._workspace.archives, number, path)))

    def _look_up(self, job: int, submitted: float, number: int) -> str | None:
        """A file's checksum, or None if its turn has not come."""
        with recording(self._workspace.journal, QUICK, job, self._worker, submitted):
            return archive.stored_checksum(self._workspace.archives, number)

    def _roll_call(self) -> str:
        time.sleep(0.05)  # so that one worker does not answer for all
        return self._worker


def _hold(recorder: Recorder) -> None:
    """Waits to be killed, since a job on small files is over before a signal could be aimed at it.

    It keeps writing, so the record shows for how long the attempt really lived.
    """
    while True:
        recorder.note("hold")
        time.sleep(0.02)
