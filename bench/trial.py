"""What a measure works with: one contender's workers and producers, around a Redis."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.contenders import Contender, Setting
from bench.figures import Figures
from bench.processes import Program, cpu_seconds, running
from bench.server import Server
from bench.tally import Tally

# Any one wait is given up after this many seconds.
_PATIENCE = 120

# Workers are at rest once they use less than this share of a core, and a little more for each, over one glance.
_RESTING, _RESTING_EACH, _GLANCE = 0.2, 0.005, 0.2


@dataclass(frozen=True)
class Trial:
    contender: Contender
    setting: Setting
    server: Server
    folder: Path
    # The module in apps/, the kind of work in apps/work.py, and where the app finds Redis.
    app: str
    work: str
    url: str

    def begin(self, jobs: int) -> Tally:
        """Empties Redis, and makes room for the marks of this many jobs."""
        self.server.client.flushall()
        return Tally.create(self.folder / "tally", jobs)

    def produce(self, action: str, *arguments: int) -> Figures:
        """Runs an action of producer.py to its end."""
        output = self.folder / "producer.json"
        command = [sys.executable, "-m", "bench.producer", self.app, str(output), action, *map(str, arguments)]
        with running(command, self.folder / "producer.log", self._environment()) as producer:
            try:
                if producer.process.wait(_PATIENCE) != 0:
                    raise producer.failure("the producer failed")
            except subprocess.TimeoutExpired:
                raise producer.failure(f"the producer took over {_PATIENCE} s") from None
        return dict(json.loads(output.read_text()))

    @contextlib.contextmanager
    def workers(self, tally: Tally, count: int | None = None) -> Iterator["Workers"]:
        command = [*self.contender.command.format(app=self.app, url=self.url).split(), *self.setting.options.split()]
        with contextlib.ExitStack() as stack:
            programs = [
                stack.enter_context(running(command, self.folder / f"worker-{index}.log", self._environment()))
                for index in range(count or self.setting.copies)
            ]
            yield Workers(programs, tally)
        if repeated := tally.repeated():
            raise programs[0].failure(f"{repeated:,} jobs ran more than once")

    def _environment(self) -> dict[str, str]:
        return {
            **self.contender.variant,
            **self.setting.environment,
            "BENCH_URL": self.url,
            "BENCH_WORK": self.work,
            "BENCH_TALLY": str(self.folder / "tally"),
            # A worker that is killed cannot remove its temporary files.
            "TMPDIR": str(self.folder),
        }


@dataclass(frozen=True)
class Workers:
    programs: Sequence[Program]
    tally: Tally

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.programs)

    def await_jobs(self, count: int) -> None:
        self.await_that(lambda: self.tally.done() >= count, f"the workers had not run {count:,} jobs")

    def await_that(self, condition: Callable[[], bool], complaint: str) -> None:
        for _ in self._glances(0.1, complaint):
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
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            for program in self.programs:
                if program.process.poll() is not None:
                    raise program.failure("a worker exited")
            yield
            time.sleep(interval)
        raise self.programs[0].failure(f"{complaint} after {_PATIENCE} s")
