"""What the pool knows of one child."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from fleet.engine.active_job import ActiveJob
from fleet.executor import messages
from fleet.executor.activity_table import Sample
from fleet.executor.child_process import ChildProcess

PROBE_SECONDS = 0.25


class Stall(NamedTuple):
    """The child did not answer. `blocker` is the job that kept it from doing so, if that is clear."""

    blocker: ActiveJob | None


class Child:
    process: ChildProcess

    def __init__(self, *, shared: bool) -> None:
        # False for as long as it runs a job that must be alone.
        self.shared = shared
        self.started_at = time.monotonic()
        # What it is doing until it is ready.
        self.step = "starting Python"
        self.ready = False
        self.retiring = False
        self.killed = False
        self.trouble = ""
        self.traceback = ""
        self.served = 0
        # How many jobs it can run at once, for a while after it has failed to start a thread.
        self.most_jobs: int | None = None
        self.jobs: dict[bytes, ActiveJob] = {}
        # Tokens of jobs that were told to stop and did not.
        self.stuck: set[bytes] = set()
        # Jobs that have returned, but whose programs run on, with their reports.
        self.lingering: dict[bytes, tuple[ActiveJob, messages.Report]] = {}
        # The jobs of its streak that have not been heard from.
        self.streak: deque[ActiveJob] = deque()
        # Not after a recall, until it has seen that: it would spend new tickets on the old jobs.
        self.may_streak = False
        self._probes: list[Callable[[Stall | None], None]] = []

    def memory(self) -> int:
        import psutil

        with contextlib.suppress(psutil.Error):
            return psutil.Process(self.process.pid).memory_info().rss
        return 0

    def probe(self, then: Callable[[Stall | None], None]) -> None:
        """Finds out whether the child can run Python code at all."""
        self._probes.append(then)
        if len(self._probes) == 1:
            self._silence = asyncio.get_running_loop().call_later(PROBE_SECONDS, self._stalled, self._sample())
            self.process.send([messages.instruction(messages.PING)])

    def answered(self, stall: Stall | None = None) -> None:
        probes, self._probes = self._probes, []
        if probes:
            self._silence.cancel()
        for then in probes:
            then(stall)

    def _sample(self) -> Sample | None:
        return Sample(self.process.activity_table, self.process.pid) if self.process.activity_table else None

    def _stalled(self, earlier: Sample | None) -> None:
        token = earlier and (later := self._sample()) and later.blocker_since(earlier)
        only = next(iter(self.jobs.values())) if len(self.jobs) == 1 else None
        self.answered(Stall(self.jobs.get(token or b"", only)))
