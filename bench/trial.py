"""What a measure works with: one contender's workers and producer, around a Redis."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench.contenders import Contender, Setting
from bench.errors import PATIENCE
from bench.payloads import payload_of
from bench.processes import Program, cpu_seconds, running
from bench.producer_process import ProducerProcess, producer_process
from bench.server import Server
from bench.tally import Tally
from bench.work import Work

# Workers are at rest once they use less than this share of a core, and a little more for each, over one glance.
_RESTING, _RESTING_EACH, _GLANCE = 0.4, 0.005, 0.2


@dataclass(frozen=True)
class Trial:
    contender: Contender
    setting: Setting
    work: Work
    # About how long each thing is timed.
    seconds: float
    server: Server
    folder: Path
    # A module in apps/, in place of the contender's own.
    app: str = ""

    def begin(self, jobs: int | None = None) -> Tally:
        """Empties Redis, and makes room for the marks of this many jobs, or of the most that the payload allows."""
        self.server.empty()
        return Tally.create(Path(self.work.tally), jobs or payload_of(self.work).most)

    def at(self, url: str) -> "Trial":
        return replace(self, work=replace(self.work, url=url))

    def producer(self) -> contextlib.AbstractContextManager[ProducerProcess]:
        # At a larger size, one flow can take Celery about a minute.
        patience = PATIENCE * (3 if self.work.size > 1 else 1)
        return producer_process(
            self._module("cli" if self.contender.is_command else "app"), self.environment(), patience
        )

    @contextlib.contextmanager
    def workers(self, tally: Tally, count: int | None = None) -> Iterator["Workers"]:
        command = f"{self.contender.command} {self.setting.options}".format(app=self._module("app"), url=self.work.url)
        with contextlib.ExitStack() as stack:
            programs = [
                stack.enter_context(running(command.split(), self.folder / f"worker-{index}.log", self.environment()))
                for index in range(count or self.setting.copies)
            ]
            yield Workers(programs, tally)
        if repeated := tally.repeated():
            raise programs[0].failure(f"{repeated:,} jobs ran more than once")

    def environment(self) -> dict[str, str]:
        return {
            **self.contender.variant,
            **self.setting.environment,
            **self.work.environment(),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            # Celery refuses pickle as root without it.
            "C_FORCE_ROOT": "1",
            # A worker that is killed cannot remove its temporary files.
            "TMPDIR": str(self.folder),
        }

    def _module(self, suffix: str) -> str:
        return f"bench.apps.{self.app or f'{self.contender.library}_{suffix}'}"


@dataclass(frozen=True)
class Workers:
    programs: Sequence[Program]
    tally: Tally

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.programs)

    def await_jobs(self, count: int) -> None:
        self.await_that(lambda: self.tally.done() >= count, f"the workers had not run {count:,} jobs")

    def await_that(self, condition: Callable[[], object], complaint: str) -> None:
        for _ in self._glances(0.05, complaint):
            if condition():
                return

    def await_rest(self) -> None:
        """Waits out start-up, in a way that needs no word from the library."""
        most = (_RESTING + _RESTING_EACH * len(self.programs)) * _GLANCE
        before = float("-inf")
        for _ in self._glances(_GLANCE, "the workers had not come to rest"):
            if (now := self.cpu_seconds()) - before < most:
                return
            before = now

    def _glances(self, interval: float, complaint: str) -> Iterator[None]:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for program in self.programs:
                if program.process.poll() is not None:
                    raise program.failure("a worker exited")
            yield
            time.sleep(interval)
        raise self.programs[0].failure(f"{complaint} after {PATIENCE} s")
