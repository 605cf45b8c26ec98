"""The apps of the two demos. Their workers load one as `fleet.demo.tasks:app`."""

import json
import os
import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from fleet import Fleet, Profile, Scaling, current_job
from fleet.demo.files import pack, stored_checksum
from fleet.demo.sandbox import Workspace

NAMESPACE = "demo"
HEAVY = "heavy"
QUICK = "quick"
FLAKY = "flaky"
BUDGETS = {HEAVY: 2, QUICK: 3}
# Far below the default, so that nobody has to wait long to see a recovery.
LEASE = 2.0
SERVED_SLOTS = 2
_STEP_SECONDS = 0.5
# Above the default, since fakeredis can take seconds over its first scripts on a busy machine.
_TIMEOUT = 15.0

APP_SPEC = "fleet.demo.tasks:app"
_WORKSPACE_VARIABLE = "FLEET_DEMO_WORKSPACE"
_WORKER_VARIABLE = "FLEET_DEMO_WORKER"


class CheckedTasks:
    """The app of `fleet demo`: a heavy profile that compresses files, and a quick one that looks checksums up.

    Its jobs write what they do to a journal, under the name `worker`.
    """

    def __init__(self, workspace: Workspace, url: str, worker: str = "") -> None:
        self._workspace = workspace
        self._worker = worker
        self.url = url
        self.app = Fleet(url, NAMESPACE, timeout=_TIMEOUT)
        heavy = self.app.profile(HEAVY, budget=BUDGETS[HEAVY], lease=LEASE)
        quick = self.app.profile(QUICK, budget=BUDGETS[QUICK], lease=LEASE, executor="thread")
        self.compress = heavy.task(self._compress, name="compress")
        self.look_up = quick.task(self._look_up, name="look_up")
        self.worker_name = quick.task(self._worker_name, name="worker_name")

    def _compress(self, job: int, submitted: float, files: list[tuple[int, bytes]], hold: bool) -> None:
        """With `hold`, an attempt that starts before a worker has been killed never finishes."""
        hold = hold and not self._workspace.kill_marker.exists()
        with self._journal(HEAVY, job, submitted) as note:
            for index, (number, path) in enumerate(files):
                note("open", number=number)
                # It waits to be killed, since a job on small files would end before the signal came.
                # It keeps writing, so that the journal shows for how long the attempt really lived.
                while hold and index == len(files) // 2:
                    note("hold")
                    time.sleep(0.02)
                note("packed", **asdict(pack(self._workspace.archives, number, path)))

    def _look_up(self, job: int, submitted: float, number: int) -> str | None:
        """A file's checksum, or None if it has not been compressed yet."""
        with self._journal(QUICK, job, submitted):
            return stored_checksum(self._workspace.archives, number)

    def _worker_name(self) -> str:
        time.sleep(0.05)  # so that one worker does not answer for all
        return self._worker

    @contextmanager
    def _journal(self, profile: str, job: int, submitted: float) -> Iterator[Callable[..., None]]:
        """Records one attempt, for `checks.Journal` to read.

        Each JSON line is appended in one write, so lines from different processes do not mix, and a killed job
        loses none. Times are from the host's monotonic clock, which processes share.
        """
        descriptor, attempt_id = os.open(self._workspace.journal, os.O_WRONLY | os.O_APPEND), uuid.uuid4().hex

        def note(event: str, **details: object) -> None:
            line = json.dumps([attempt_id, event, time.monotonic(), details])
            os.write(descriptor, f"{line}\n".encode())

        try:
            note("start", profile=profile, job=job, worker=self._worker, pid=os.getpid(), submitted=submitted)
            yield note
            note("finish")
        finally:
            os.close(descriptor)


class ServedTasks:
    """The app of `fleet demo --serve`: the same work at a pace to watch, and a service that sometimes fails."""

    def __init__(self, workspace: Workspace, url: str) -> None:
        self._workspace = workspace
        self.app = Fleet(url, NAMESPACE, timeout=_TIMEOUT)
        heavy = self._profile(HEAVY, budget=6)
        # A lookup should never wait for a worker to start.
        quick = self._profile(QUICK, budget=4, min_workers=1)
        flaky = self._profile(FLAKY, budget=2, rate=2)
        self.compress = heavy.task(self._compress, name="compress", keep_result=60)
        self.look_up = quick.task(self._look_up, name="look_up", keep_result=60)
        self.upload = flaky.task(self._upload, name="upload", keep_result=60, retries=1, retry_delay=2)

    def _profile(self, name: str, budget: int, rate: float | None = None, min_workers: int = 0) -> Profile:
        # Far below the defaults, so that workers come and go within one wave of the load.
        scaling = Scaling(min_workers=min_workers, worker_slots=SERVED_SLOTS, cooldown=5, lead=5)
        # Queues and dead letters are bounded, since the demo may be left running, or paused, for days.
        return self.app.profile(
            name, budget, max_queue=200, rate=rate, executor="thread", keep_dead=600, scaling=scaling
        )

    def _compress(self, files: list[tuple[int, bytes]]) -> int:
        """Pauses after each file, so that the slots are busy and the host is not."""
        job, packed = current_job(), 0
        for done, (number, path) in enumerate(files):
            if job:
                job.progress(done, len(files))
            packed += pack(self._workspace.archives, number, path).packed_size
            time.sleep(_STEP_SECONDS)
        return packed

    def _look_up(self, number: int) -> str | None:
        return stored_checksum(self._workspace.archives, number)

    def _upload(self, number: int) -> None:
        """Sends nothing anywhere. It is there to make retries and dead letters."""
        time.sleep(random.uniform(0.1, 0.5))
        if random.random() < 0.25:
            raise ConnectionError(f"the make-believe store refused archive {number}")


def app_environment(workspace: Workspace, url: str, worker: str = "") -> dict[str, str]:
    """What a process needs to load APP_SPEC. It gets CheckedTasks with a worker's name, and else ServedTasks."""
    return {"FLEET_URL": url, _WORKSPACE_VARIABLE: str(workspace.root), _WORKER_VARIABLE: worker}


def _app_from_environment() -> Fleet:
    workspace, url = Workspace(Path(os.environ[_WORKSPACE_VARIABLE])), os.environ["FLEET_URL"]
    worker = os.environ.get(_WORKER_VARIABLE)
    return (CheckedTasks(workspace, url, worker) if worker else ServedTasks(workspace, url)).app


if _WORKSPACE_VARIABLE in os.environ:
    app = _app_from_environment()
