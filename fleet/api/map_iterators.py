"""The iterators that `task.map` returns.

They read the inputs in the caller's own thread, as a database cursor needs, and outside the client's code, so that a
job can be stopped while it waits for one.
"""

import asyncio
import operator
import time
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Generator, Iterable, Sequence
from typing import Any

from fleet.api.progress_bar import ProgressBar
from fleet.client.mapping import TURN_SECONDS, MapRun
from fleet.client.wait_modes import AWAITING, BLOCKING, run_blocking

# After an input that was slow to come, its value is waited for before the next is read: for this part of that time,
# and no longer than the most.
_WAIT_PART = 0.1
_MOST_WAIT_SECONDS = 0.1

# Takes the iterator. It is called for the first value, which may be asked for in a forked process.
Start = Callable[[object], MapRun]


class _Reader:
    """Reads plain iterables. No value can reach the caller while one of them blocks."""

    def __init__(self, inputs: Sequence[Iterable[Any]]) -> None:
        iterators = list(map(iter, inputs))
        self._may_block = any(operator.length_hint(each, -1) < 0 for each in iterators)
        self._calls = zip(*iterators, strict=False)
        self._resume_at = 0.0

    def read(self, run: MapRun) -> float:
        """Reads for one turn. Returns how long to wait for a value before the next turn."""
        run.inbox.check_process()
        answers, now = run.inbox.answers if self._may_block else (), time.monotonic()
        if not run.wants_inputs or answers or (self._may_block and run.ready):
            return 0
        # If earlier jobs have not ended either, jobs take longer than inputs, and the wait would be for nothing.
        if now < self._resume_at and run.read - run.ended == 1:
            return self._resume_at - now
        until = now + TURN_SECONDS
        try:
            while now < until and not answers and run.has_room():
                before = now
                if (args := next(self._calls, None)) is None:
                    run.end_inputs()
                    break
                run.add(args)
                if (now := time.monotonic()) - before > TURN_SECONDS and self._may_block:
                    self._resume_at = now + min((now - before) * _WAIT_PART, _MOST_WAIT_SECONDS)
        except Exception as error:
            run.end_inputs(error)
        return 0


def iterate(start: Start, inputs: Sequence[Iterable[Any]], bar: ProgressBar) -> Generator[Any, None, None]:
    def values(reader: _Reader) -> Generator[Any, None, None]:
        run = start(itself())
        try:
            bar.start()
            while run_blocking(run.advance(BLOCKING, reader.read(run))):
                bar.show(run.ended)
                yield from run.take()
        finally:
            try:
                run_blocking(run.close(BLOCKING))
            finally:
                bar.stop(run.ended)

    itself = weakref.ref(iterator := values(_Reader(inputs)))
    return iterator


async def _as_async(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


async def _read_async(run: MapRun, iterators: list[AsyncIterator[Any]], room: asyncio.Event) -> None:
    """It has a task of its own, so that values go on coming while it waits for an input."""
    try:
        while run.wants_inputs:
            if not run.has_room():
                room.clear()
                await room.wait()
                continue
            run.add(tuple([await anext(each) for each in iterators]))
            # A caller with no job under way waits only for this task.
            if run.read - run.ended == 1:
                run.inbox.notify()
    except StopAsyncIteration:
        run.end_inputs()
    except (Exception, asyncio.CancelledError) as error:
        run.end_inputs(error)
    run.inbox.notify()


def iterate_async(
    start: Start, inputs: Sequence[Iterable[Any] | AsyncIterable[Any]], bar: ProgressBar
) -> AsyncGenerator[Any, None]:
    async def values(source: _Reader | list[AsyncIterator[Any]]) -> AsyncGenerator[Any, None]:
        run, room, reading = start(itself()), asyncio.Event(), None
        try:
            bar.start()
            if isinstance(source, list):
                reading = asyncio.create_task(_read_async(run, source, room))
            while await run.advance(AWAITING, None if isinstance(source, list) else source.read(run)):
                bar.show(run.ended)
                room.set()
                for value in run.take():
                    room.set()
                    yield value
                # If values are always ready, nothing else would let the loop's other tasks run.
                await asyncio.sleep(0)
        finally:
            if reading:
                run.end_inputs()
                reading.cancel()
            try:
                await run.close(AWAITING)
                if reading:
                    await asyncio.wait([reading])
            finally:
                bar.stop(run.ended)

    plain = [each for each in inputs if not isinstance(each, AsyncIterable)]
    if len(plain) == len(inputs):
        iterator = values(_Reader(plain))
    else:
        iterator = values([aiter(it) if isinstance(it, AsyncIterable) else _as_async(iter(it)) for it in inputs])
    itself = weakref.ref(iterator)
    return iterator
