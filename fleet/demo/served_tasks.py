"""The app of `fleet demo --serve`: the same work at a pace to watch, and a service that sometimes fails."""

import random
import time

from fleet import Fleet, Profile, Scaling, current_job
from fleet.demo import archive
from fleet.demo.tasks import HEAVY, QUICK
from fleet.demo.workspace import Workspace

NAMESPACE = "demo"
FLAKY = "flaky"
SLOTS = 2
_STEP_SECONDS = 0.5


class ServedTasks:
    def __init__(self, workspace: Workspace, url: str) -> None:
        self._workspace = workspace
        self.app = Fleet(url, NAMESPACE)
        heavy = self._profile(HEAVY, budget=6)
        # A lookup should never wait for a worker to start.
        quick = self._profile(QUICK, budget=4, min_workers=1)
        flaky = self._profile(FLAKY, budget=2, rate=2)
        self.compress = heavy.task(self._compress, name="compress", keep_result=60)
        self.look_up = quick.task(self._look_up, name="look_up", keep_result=60)
        self.upload = flaky.task(self._upload, name="upload", keep_result=60, retries=1, retry_delay=2)

    def _profile(self, name: str, budget: int, rate: float | None = None, min_workers: int = 0) -> Profile:
        # Far below the defaults, so that workers come and go within one wave of the load.
        scaling = Scaling(min_workers=min_workers, worker_slots=SLOTS, cooldown=5, lead=5)
        # All is bounded, since the demo may be left running, or paused, for days.
        return self.app.profile(
            name, budget, max_queue=200, rate=rate, executor="thread", keep_dead=600, scaling=scaling
        )

    def _compress(self, files: list[tuple[int, bytes]]) -> int:
        """Pauses after each file, so that the slots are busy and the host is not."""
        job, packed = current_job(), 0
        for done, (number, path) in enumerate(files):
            if job:
                job.progress(done, len(files))
            packed += archive.pack(self._workspace.archives, number, path).packed_size
            time.sleep(_STEP_SECONDS)
        return packed

    def _look_up(self, number: int) -> str | None:
        return archive.stored_checksum(self._workspace.archives, number)

    def _upload(self, number: int) -> None:
        """Sends nothing anywhere. It is there to make retries and dead letters."""
        time.sleep(random.uniform(0.1, 0.5))
        if random.random() < 0.25:
            raise ConnectionError(f"the make-believe store refused archive {number}")
