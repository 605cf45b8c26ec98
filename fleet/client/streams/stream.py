"""What `task.stream()` and `job.stream()` give: an iterator over a job's items."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any, Generic, Self, TypeVar

from fleet.client.streams import open_readers
from fleet.client.streams.reader import Reader, StreamedJob
from fleet.client.wait_modes import AWAITING, BLOCKING, run_blocking
from fleet.errors import FleetError

T_co = TypeVar("T_co", covariant=True)


class _BaseStream:
    _reader: Reader
    _has_job = False

    def _begin(self, reader: Reader) -> None:
        self._reader, self._has_job = reader, True
        open_readers.add(reader)

    def __del__(self) -> None:
        if self._has_job:
            self._reader.abandon()

    @property
    def job(self) -> Any:
        """The `Job`. That module imports this one, so the type cannot be named here."""
        return self._reader.job

    @property
    def position(self) -> int:
        """How many of the job's items lie behind. `job.stream(start=position)` goes on from here, in any process."""
        return self._reader.position


class Stream(_BaseStream, Generic[T_co]):
    """After the last item it raises the job's error, if that has failed."""

    def __init__(self, reader: Reader) -> None:
        self._begin(reader)

    @classmethod
    def of_new_job(cls, job: StreamedJob, *, owns_job: bool) -> Self:
        stream = cls(Reader(job, owns_job=owns_job))
        run_blocking(stream._reader.announce(BLOCKING))
        return stream

    def __iter__(self) -> Iterator[T_co]:
        return self._until_left() if self._reader.owns_job else self

    def _until_left(self) -> Iterator[T_co]:
        """A loop drops its iterator as it is left, even if a variable still has the stream."""
        with self, contextlib.suppress(StopIteration):
            while True:
                yield next(self)

    def __next__(self) -> T_co:
        reader = self._reader
        if not (reader.items and time.monotonic() < reader.report_at) and not run_blocking(reader.fill(BLOCKING)):
            raise StopIteration
        reader.position += 1
        return reader.items.popleft()  # type: ignore[no-any-return]

    def close(self) -> None:
        """Stops reading. For `task.stream()` it also cancels the job, unless that has ended."""
        run_blocking(self._reader.leave(BLOCKING))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Stream of job {self.job.id} at item {self.position}>"


class AsyncStream(_BaseStream, Generic[T_co]):
    """The same, for `async for`. That of `task.aio.stream()` submits its job when it is first used or awaited."""

    def __init__(self, source: Reader | Callable[[], Awaitable[StreamedJob]], *, owns_job: bool = False) -> None:
        self._owns_job = owns_job
        self._submit = None if isinstance(source, Reader) else source
        self._submitting: asyncio.Future[StreamedJob] | None = None
        if isinstance(source, Reader):
            self._begin(source)

    @property
    def job(self) -> Any:
        if not self._has_job:
            raise FleetError("this stream has no job yet; await it, enter it with `async with`, or read from it")
        return super().job

    @property
    def position(self) -> int:
        return super().position if self._has_job else 0

    async def _start(self) -> Self:
        if not self._has_job:
            assert self._submit
            self._submitting = self._submitting or asyncio.ensure_future(self._submit())
            try:
                job = await asyncio.shield(self._submitting)
            except asyncio.CancelledError:
                self._submitting.add_done_callback(self._cancel_job)
                raise
            self._own(job)
            await self._reader.announce(AWAITING)
        return self

    def _own(self, job: StreamedJob) -> None:
        if not self._has_job:
            self._begin(Reader(job, owns_job=self._owns_job))

    def _cancel_job(self, submitting: "asyncio.Future[StreamedJob]") -> None:
        if not submitting.cancelled() and not submitting.exception():
            self._own(submitting.result())
            self._reader.abandon()

    def __await__(self) -> Generator[Any, None, Self]:
        return self._start().__await__()

    def __aiter__(self) -> AsyncIterator[T_co]:
        return _UntilLeft(self) if self._owns_job else self

    async def __anext__(self) -> T_co:
        if not self._has_job:
            await self._start()
        reader = self._reader
        if not (reader.items and time.monotonic() < reader.report_at) and not await reader.fill(AWAITING):
            raise StopAsyncIteration
        reader.position += 1
        return reader.items.popleft()  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        if self._has_job:
            await self._reader.leave(AWAITING)
        elif self._submitting:
            self._submitting.add_done_callback(self._cancel_job)

    async def __aenter__(self) -> Self:
        return await self._start()

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<AsyncStream of job {self.job.id} at item {self.position}>" if self._has_job else "<AsyncStream>"


class _UntilLeft(Generic[T_co]):
    """A loop drops its iterator as it is left. An async generator would hear of that only if its event loop goes on."""

    def __init__(self, stream: AsyncStream[T_co]) -> None:
        self._stream = stream

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[T_co]:
        return self._stream.__anext__()

    async def aclose(self) -> None:
        await self._stream.aclose()

    def __del__(self) -> None:
        self._stream.__del__()
