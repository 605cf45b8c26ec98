"""The app of `fleet demo --serve`: the same work at a pace to watch, and a service that sometimes fails."""

import random
import time

from fleet import Fleet, Scaling, current_job
from fleet.demo import archive
from fleet.demo.tasks import HEAVY, QUICK
from fleet.demo.workspace import Workspace

NAMESPACE = "demo"
FLAKY = "flaky"
SLOTS = 2
# Far below the defaults, so that workers come and go within one wave of the load.
_SCALING = Scaling(worker_slots=SLOTS, cooldown=5, lead=5)
_KEEP_SECONDS = 600
_STEP_SECONDS = 0.5


class ServedTasks:
    def __init__(self, workspace: Workspace, url: str) -> None:
        self._workspace = workspace
        self.app = Fleet(url, NAMESPACE)
        # Queues and outcomes are bounded, since it may be left running, or paused, for days.
        heavy, quick, flaky = (
            self.app.profile(
                name, budget, max_queue=200, rate=rate, executor="thread", keep_dead=_KEEP_SECONDS, scaling=_SCALING
            )
            for name, budget, rate in ((HEAVY, 6, None), (QUICK, 4, None), (FLAKY, 2, 2))
        )
        self.compress = heavy.task(self._compress, name="compress", keep_result=60)
        self.look_up = quick.task(self._look_up, name="look_up", keep_result=60)
        self.upload = flaky.task(self._upload, name="upload", keep_result=60, retries=1, retry_delay=2)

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
