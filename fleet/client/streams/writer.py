"""Takes the items of a running generator task, and makes the task wait for its reader."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Callable

from fleet.client.backend import Backend
from fleet.client.streams import open_readers
from fleet.client.streams.buffer import Buffer
from fleet.client.streams.chunk_sender import ChunkSender
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, start_in_background
from fleet.errors import FleetError, LeaseLost, PayloadTooLarge, StreamNotRead
from fleet.model.current import CurrentJob
from fleet.model.definitions import ProfileDef
from fleet.store import streams
from fleet.util import checks

# Nothing interrupts a thread, so it looks this often whether its job has been told to stop.
_STOP_CHECK_SECONDS = 0.05
_AWAITED_STOP_CHECK_SECONDS = 1.0
# A task that kept the GIL would hold its item back, so it waits until that has been sent, for this long at most.
_SEND_WAIT_SECONDS = 0.005
# These waits take no more than this part of its time, after a first few. So a fast generator seldom has one.
_SEND_WAIT_SHARE = 0.1
_SEND_WAIT_BURST_SECONDS = 0.002
_LEAST_SEND_WAIT_SECONDS = 0.0001
# If so many coroutines wait for a send, the background loop is busy, and more waits would only take its time.
_MOST_AWAITING_SEND = 2
# On memory://, each of the first items is made only when the reader asks for it, so that tests are repeatable.
_ITEMS_IN_STEP = 100

_awaiting_send: set["Writer"] = set()
os.register_at_fork(after_in_child=_awaiting_send.clear)


class Writers:
    """One profile's. It implements `fleet.model.definitions.StreamStore`."""

    def __init__(self, backend: Backend, profile: ProfileDef) -> None:
        self._backend = backend
        self._profile = profile

    def prepare(self) -> None:
        """A write that no lease allows opens a connection and has Redis load the script. Its errors do not matter."""
        backend = self._backend
        plan = streams.write(backend.keys(self._profile.name), "-", b"0", 0)
        start_in_background(backend.connections.on_loop.run(plan, backend.timeout))

    def open(self, job: CurrentJob, *, blocking: bool) -> "Writer":
        return Writer(self._backend, self._profile, job, BLOCKING if blocking else AWAITING)


class Writer:
    """One attempt's. It implements `fleet.model.definitions.ItemWriter`."""

    def __init__(self, backend: Backend, profile: ProfileDef, job: CurrentJob, waits: WaitMode) -> None:
        settings = job.definition.settings
        self._job = job
        self._token = b"%d" % job.token
        self._waits = waits
        self._pid = os.getpid()
        self._may_wait_at = 0.0
        self._is_step = job.depth > 0
        self._max_payload = backend.registry.max_payload
        runs_for_reader = job.host.caller.streamed_job == job.id
        self._items_in_step = _ITEMS_IN_STEP if runs_for_reader and backend.address.in_memory else 0
        self._holds_up_reader = open_readers.is_held_up_by(job)
        is_alone = self._holds_up_reader or (backend.environment.always_blocks and not runs_for_reader)
        self._patience = 0 if is_alone else settings.stream_timeout
        # The position at which the reader was last found to have stood still for too long.
        self._stuck_at = -1
        keeps_items = settings.keep_result or self._is_step or job.host.caller.takes_value
        self._buffer = Buffer(settings.stream_buffer, self._max_payload if keeps_items else 0)
        self._sender = ChunkSender(backend, profile, job, self._buffer, limits_result=not self._holds_up_reader)

    def add(self, item: bytes) -> bool:
        buffer = self._buffer
        buffer.add(item)
        if self._sender.is_idle:
            self._sender.wake()
        return (
            time.monotonic() >= self._may_wait_at
            or buffer.count <= self._items_in_step
            or (buffer.is_full and not self._may_run_ahead())
        )

    async def wait(self) -> None:
        self._check_size()
        if (began := time.monotonic()) >= self._may_wait_at:
            await self._wait_for_send(began + _SEND_WAIT_SECONDS)
            cost = max(time.monotonic() - began, _LEAST_SEND_WAIT_SECONDS)
            earliest = began - _SEND_WAIT_BURST_SECONDS / _SEND_WAIT_SHARE
            self._may_wait_at = max(self._may_wait_at, earliest) + min(cost, _SEND_WAIT_SECONDS) / _SEND_WAIT_SHARE
        await self._wait_for_reader(self._may_go_on)

    async def finish(self) -> bytes:
        self._check_size()
        buffer = self._buffer
        buffer.seal()
        if not (result := buffer.result()):
            await self._wait_for_reader(lambda: not buffer.is_full)
        self._sender.end("in_result" if result else "closed")
        await self._until(self._sender.task.done, math.inf)
        return result

    async def flush(self) -> None:
        with contextlib.suppress(FleetError):
            self._sender.end("")
            await self._until(self._sender.task.done, math.inf)

    def close(self) -> None:
        self._sender.task.cancel()

    async def _wait_for_send(self, until: float) -> None:
        if self._waits.blocking:
            await self._until(self._is_sent, until)
        elif self._is_sent() or len(_awaiting_send) >= _MOST_AWAITING_SEND:
            # The generator may never await, and its loop has other work.
            await asyncio.sleep(0)
        else:
            _awaiting_send.add(self)
            try:
                await self._until(self._is_sent, until)
            finally:
                _awaiting_send.discard(self)

    def _check_size(self) -> None:
        if self._is_step and not self._buffer.fits_result:
            raise PayloadTooLarge(
                f"the items of {self._job.task} are the value of a step, and are over the limit of"
                f" {self._max_payload:,} bytes, which Fleet(max_payload=...) sets"
            )

    def _is_sent(self) -> bool:
        return self._buffer.sent.items == self._buffer.count or self._sender.lacks_room

    def _may_run_ahead(self) -> bool:
        """With nobody reading, the task is like any other, for as long as its result can hold all its items."""
        is_unread = not self._sender.has_reader or self._holds_up_reader or self._stuck_at == self._buffer.taken.items
        return is_unread and self._buffer.fits_result

    def _may_go_on(self) -> bool:
        buffer = self._buffer
        is_ahead = buffer.count > buffer.taken.items if buffer.count <= self._items_in_step else buffer.is_full
        return not is_ahead or self._may_run_ahead()

    async def _wait_for_reader(self, is_over: Callable[[], bool]) -> None:
        buffer, sender = self._buffer, self._sender
        try:
            while not is_over():
                sender.task_waits = True
                sender.wake()
                taken = buffer.taken.items

                def has_moved(taken: int = taken) -> bool:
                    return is_over() or buffer.taken.items > taken

                if await self._until(has_moved, time.monotonic() + self._patience):
                    continue
                # Redis has the last word, as an outage is not the reader's fault.
                sender.ask_again()
                await self._until(lambda: has_moved() or sender.is_up_to_date, math.inf)
                if not has_moved():
                    self._stuck_at = taken
                    if not is_over():
                        raise self._not_read()
        finally:
            sender.task_waits = False
        await self._raise_if_stopped()

    def _not_read(self) -> StreamNotRead:
        job = self._job
        waited = f" for {checks.show_duration(self._patience)}, its stream_timeout" if self._patience else ""
        why = "they are too large to be kept as its result" if self._buffer.result_bytes else "it has keep_result=0"
        return StreamNotRead(f"nobody read the items of {job.task}{waited}, and {why}; read them with stream()")

    async def _until(self, has_happened: Callable[[], bool], until: float) -> bool:
        """Returns False if it has not happened by this monotonic time."""
        sender, step = self._sender, _STOP_CHECK_SECONDS if self._waits.blocking else _AWAITED_STOP_CHECK_SECONDS
        while True:
            is_done = has_happened()
            await self._raise_if_stopped()
            if is_done or (left := until - time.monotonic()) <= 0:
                return is_done
            await sender.changes.wait(self._waits, lambda: has_happened() or sender.task.done(), min(left, step))

    async def _raise_if_stopped(self) -> None:
        if os.getpid() != self._pid:
            raise LeaseLost("the task has forked, and its stream belongs to the parent process")
        host, sending = self._job.host, self._sender.task
        if reason := sending.done() and sending.result():
            host.note_stop(self._token, reason, raised=True)
            if not self._waits.blocking:
                # If the coroutine is about to be cancelled too, that must not land in its cleaning up.
                await asyncio.sleep(0)
        host.raise_if_stopped(self._token, lease_lost=bool(reason))
