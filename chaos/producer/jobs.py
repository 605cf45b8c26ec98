"""Keeps each profile supplied with jobs."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from chaos.producer.loops import Loops
from chaos.producer.reading import record_outcome, record_stream
from chaos.records import Kind, digest
from chaos.setting import FAST_PROFILES, OLD_NUMBERS, PRODUCERS
from chaos.workload.common import journals, setting
from chaos.workload.everything import app, basic, callers, checkpoints, large, resources, streams
from fleet import Fleet, Job, JobNotFound, Task, Unavailable

_DELAY_MS = 300
# Half of a wrong clock's error, and longer than any job waits.
_DEADLINE = 300
# Some jobs meet this one in the queue, some as they run, and some never.
_SHORT_DEADLINE = 0.5
# A replica that starts afresh must copy all the large results that are kept, so there are about this many.
_LARGE_RESULTS = 170
_TURNS = 16
# In a soak, each slow profile is offered this share of the rate, so that the rate sets the whole load.
_SOAK_SHARE = 0.02
# A dead worker holds hundreds of reserved jobs until its leases run out. At a high rate, those must not stop the feed.
_FAST_BACKLOG = max(2000, round(setting.rate / 2))

_app_without_tasks = Fleet()


class Feed(NamedTuple):
    profile: str
    tasks: Sequence[Task[..., Any]]
    batch: int
    backlog: int
    """The most that are unfinished at once."""

    @property
    def fast(self) -> bool:
        """The fast feeds share the rate. A slow one keeps its backlog full, and has delays, deadlines and cancels."""
        return self.profile in FAST_PROFILES

    @property
    def interval(self) -> float:
        """The seconds between two batches."""
        if self.profile == "large":
            return setting.keep * PRODUCERS / _LARGE_RESULTS
        if self.fast:
            return self.batch * PRODUCERS * sum(name in setting.profiles for name in FAST_PROFILES) / setting.rate
        return self.batch * PRODUCERS / (setting.rate * _SOAK_SHARE) if setting.gentle else 0

    def arguments(self, number: int) -> tuple[Any, ...]:
        return (number, large.argument_of(number)) if self.profile == "large" else (number,)


FEEDS = (
    Feed("threads", [basic.on_thread], 500, _FAST_BACKLOG),
    Feed("coroutines", [basic.on_loop], 500, _FAST_BACKLOG),
    Feed("tenants", [basic.for_tenant], 4, 24),
    Feed("processes", [basic.in_process], 1, 4),
    Feed("short", [basic.briefly], 10, 30),
    Feed("large", [large.with_large_values], 1, 6),
    Feed("weighted", [resources.with_weight], 10, 30),
    Feed("metered", [resources.with_cost], 10, 30),
    Feed("batches", [resources.in_batch], 4, 16),
    Feed("streams", [streams.from_generator, streams.from_async_generator], 1, 3),
    Feed("checkpoints", [checkpoints.in_steps], 1, 3),
    Feed("defaults", [callers.with_no_options], 1, 3),
)


class Feeder:
    def __init__(self, feed: Feed, loops: Loops) -> None:
        self._feed = feed
        self._loops = loops
        self._journal = journals[feed.profile]
        self._unfinished = 0

    async def run(self) -> None:
        feed, next_at = self._feed, time.monotonic()
        numbers = itertools.count(OLD_NUMBERS * setting.upgrades + self._loops.index, PRODUCERS)
        turns = itertools.count()
        while not self._loops.stopping:
            if time.monotonic() < next_at or self._unfinished + feed.batch > feed.backlog:
                await asyncio.sleep(0.02)
                continue
            # It makes up for an outage, though for no more than a few seconds of one.
            next_at = max(next_at + feed.interval, time.monotonic() - 5)
            batch, turn = list(itertools.islice(numbers, feed.batch)), next(turns) % _TURNS
            submit = self._submit_until_accepted if feed.profile == "defaults" else self._submit
            self._follow(list(zip(batch, await submit(batch, turn), strict=False)), turn)

    async def _submit(self, numbers: list[int], turn: int) -> list[Job[Any]]:
        """After an error the rest may or may not be jobs. They are never offered again, so no number has two."""
        feed, journal, options = self._feed, self._journal, dict[str, Any]()
        if not feed.fast and turn == 3:
            options["delay"] = _DELAY_MS / 1000
            journal.write(*(journal.pack(Kind.DUE, number=number, extra=_DELAY_MS) for number in numbers))
        elif not feed.fast and turn == 7:
            options["deadline"] = _DEADLINE
        task = feed.tasks[turn % len(feed.tasks)]
        try:
            if feed.profile in ("weighted", "metered", "batches") and turn == 13:
                # Without the task's code, so that a worker has to work out the job's weight and cost.
                key = resources.weighted_key(numbers[0]) if feed.profile == "weighted" else None
                return [await _app_without_tasks.aio.submit(feed.profile, task.name, numbers[:1], key=key)]
            return await task.options(**options).aio.submit_many(list(map(feed.arguments, numbers)))
        except Unavailable as error:
            await self._note_refusal(error)
            return list(error.accepted)

    async def _submit_until_accepted(self, numbers: list[int], turn: int) -> list[Job[Any]]:
        """A chosen id makes that safe."""
        [number], [task] = numbers, self._feed.tasks
        options: dict[str, Any] = {"id": f"job-{number}"}
        if turn % 4 == 2:
            options["deadline"] = _SHORT_DEADLINE
            self._journal.note(Kind.MAY_EXPIRE, number=number)
        while True:
            try:
                # The job that a submit returns would raise JobExpired at its deadline even with Redis away.
                return [app.job((await task.options(**options).aio.submit(number)).id)]
            except Unavailable as error:
                await self._note_refusal(error)

    async def _note_refusal(self, error: Unavailable) -> None:
        if "out of memory" in str(error):
            self._journal.note(Kind.REFUSED)
        # A refusal may come at once.
        await asyncio.sleep(0.1)

    def _follow(self, accepted: list[tuple[int, Job[Any]]], turn: int) -> None:
        journal, every = self._journal, setting.read_every if self._feed.fast else 1
        journal.write(
            *(
                journal.pack(Kind.ACCEPTED, detail=place % every == 0, number=number, extra=digest(job.id))
                for place, (number, job) in enumerate(accepted)
            )
        )
        self._loops.accepted += len(accepted)
        self._unfinished += len(accepted)
        for place in range(0, len(accepted), every):
            self._loops.spawn(self._watch(*accepted[place], min(every, len(accepted) - place)))
        if not self._feed.fast and turn == 11 and accepted:
            self._loops.spawn(self._cancel(*accepted[0]))

    async def _cancel(self, number: int, job: Job[Any]) -> None:
        # A large job does not wait in the queue, so it would have ended.
        await asyncio.sleep(number % 7 / 7 * (self._feed.profile != "large"))
        self._journal.note(Kind.CANCEL, number=number)
        with contextlib.suppress(Unavailable, JobNotFound):
            await job.aio.cancel()

    async def _watch(self, number: int, job: Job[Any], stands_for: int) -> None:
        profile = self._feed.profile
        # So there are always values that have not been read, which a full Redis must keep, and readers that come late.
        lateness = {"large": number % 5 / 2, "streams": (number % 7 == 0) / 2}.get(profile, 0)
        read_at = time.monotonic() + lateness * setting.unit
        while time.monotonic() < read_at and not self._loops.stopping:
            await asyncio.sleep(0.1)
        if profile == "streams":
            await record_stream(number, job)
        await record_outcome(profile, number, job)
        self._unfinished -= stands_for
        self._loops.note_progress()
