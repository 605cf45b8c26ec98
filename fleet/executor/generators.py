"""Runs the generator that a task has returned, and passes each of its items to the job's stream."""

import asyncio
import contextlib
from collections.abc import Iterator
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from fleet.errors import EncodeError, Stopped
from fleet.model.current import CurrentJob
from fleet.model.flows import Continuation

# What makes a job stop. It is raised at the `yield` too, since that is where the task is.
_STOPS = (Stopped, KeyboardInterrupt, asyncio.CancelledError)


async def run(job: CurrentJob, generator: Any, *, blocking: bool) -> bytes:
    """Returns the job's result, which is the encoded list of its items, or empty if that is not kept.

    With `blocking` it never suspends, and the generator must be a plain one.
    """
    writer = job.host.streams.open(job, blocking=blocking)
    encode, what = job.definition.codec.encode, f"an item of {job.task}"

    def add(item: object) -> bool:
        try:
            return writer.add(encode(item, what))
        except EncodeError as error:
            job.codec_error = error
            raise

    try:
        try:
            if isinstance(generator, GeneratorType):
                for item in _items(job, generator):
                    if add(item):
                        await writer.wait()
            else:
                async for item in generator:
                    if add(item):
                        await writer.wait()
        except _STOPS as stop:
            await _throw(generator, stop)
            raise
        finally:
            await generator.aclose() if isinstance(generator, AsyncGeneratorType) else generator.close()
        return await writer.finish()
    except Exception:
        await writer.flush()
        raise
    finally:
        writer.close()


def _items(job: CurrentJob, generator: Iterator[object]) -> Iterator[object]:
    """The job's result is the list of its items, so any value that the generator returned would be lost."""
    while True:
        try:
            item = next(generator)
        except StopIteration as end:
            if end.value is None:
                return
            advice = "write task.step(...).then(...)" if isinstance(end.value, Continuation) else "yield it"
            kind = type(end.value).__name__
            job.codec_error = EncodeError(f"generator task {job.task} returned a {kind}, which would be lost; {advice}")
            raise job.codec_error from None
        yield item


async def _throw(generator: Any, stop: BaseException) -> None:
    with contextlib.suppress(StopIteration, StopAsyncIteration):
        if isinstance(generator, GeneratorType):
            generator.throw(stop)
        elif generator.ag_frame:
            await generator.athrow(stop)
