"""What every task does: it records its run, and works for a while."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

from chaos.records import Ending, Kind, digest
from chaos.workload.common import dice_of, journals, setting
from fleet import Abort, Window, current_job

BEAT = 0.025

# Each attempt sets it, and none may find it set.
_touched = ContextVar("touched", default=False)


def beats(seconds: float) -> Iterator[float]:
    """The sleeps that make up this much time."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        yield min(left, BEAT)


class Attempt:
    """Records one run of a job, from its start to its end."""

    def __init__(
        self,
        profile: str,
        number: int,
        key: int = 0,
        window: Window[Any] | None = None,
        weight: int = 1,
        costs: Sequence[int] = (),
    ) -> None:
        job = current_job()
        assert job
        self.token, self.first, self.dice = job.token, job.attempt == 1, dice_of(number) % 1000
        self._journal, self._number, self._key = journals[profile], number, key
        own = {"key": key, "token": self.token}
        self._opening = [self._journal.pack(Kind.START, detail=weight, number=number, extra=digest(job.id), **own)]
        self._opening += self._journal.pack_costs(self.token, costs)
        if _touched.get() and not setting.old_release:
            self._opening.append(self._journal.pack(Kind.INHERITED, number=number))
        _touched.set(True)
        if window:
            for place, (item, _) in enumerate(window.items):
                overlap, size = place < window.overlap, len(window.items)
                self._opening.append(self._journal.pack(Kind.ITEM, detail=overlap, number=item, extra=size, **own))

    def __enter__(self) -> Self:
        self._journal.write(*self._opening)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        ending = Ending.ABORTED if isinstance(error, Abort) else Ending.INTERRUPTED if error else Ending.RETURNED
        self._journal.note(Kind.END, detail=ending, key=self._key, number=self._number, token=self.token)

    def work(self, seconds: float) -> None:
        for pause in beats(seconds):
            time.sleep(pause)
            self._journal.note(Kind.ALIVE, token=self.token)

    async def work_async(self, seconds: float) -> None:
        for pause in beats(seconds):
            await asyncio.sleep(pause)
            self._journal.note(Kind.ALIVE, token=self.token)

    def spend(self, tokens: int) -> None:
        """Reports it in two parts, which must add up."""
        job = current_job()
        assert job
        self._journal.note(Kind.SPENT, extra=tokens, token=self.token)
        job.spent(tokens=tokens // 2)
        job.spent(tokens=tokens - tokens // 2)

    def run_program(self, seconds: float) -> None:
        subprocess.run([sys.executable, "-Sm", "chaos.program", str(self.token), str(seconds)], check=True)

    def conclude(self) -> int:
        """One job in a hundred needs a retry, and one in a thousand is a dead letter. Both name their attempt."""
        if self.dice == 0:
            raise Abort(str(self.token))
        if self.dice <= 10 and self.first:
            raise ValueError("the first attempt fails")
        return self.token

    def slow_length(self, usual: float) -> float:
        """A rerun is long, so that it is still going when a frozen worker wakes and reports on the same job."""
        if self.dice >= 990 or (not self.first and self.dice >= 100):
            return setting.unit * 1.5
        return usual * (0.2 + self.dice % 9 / 5)
