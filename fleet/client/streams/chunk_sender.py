"""Sends a task's items to Redis from the background loop, and keeps the task informed of its readers.

It has one request under way at a time. So the items that are yielded during one request share the next, and no item
needs a later one to push it out.
"""

import contextvars
from functools import partial

from fleet.client import outages
from fleet.client.backend import Backend
from fleet.client.streams.buffer import BUFFER_BYTES, Buffer, Chunk
from fleet.client.streams.changes import Changes
from fleet.client.wait_modes import AWAITING, background_loop, start_in_background
from fleet.model.current import CurrentJob
from fleet.model.definitions import ProfileDef
from fleet.store import streams
from fleet.store.streams import Ending
from fleet.util.alarm import Alarm

_POLL_SECONDS = 1.0


class ChunkSender:
    def __init__(
        self, backend: Backend, profile: ProfileDef, job: CurrentJob, buffer: Buffer, *, limits_result: bool
    ) -> None:
        """With `limits_result`, the items that go to a caller of task.stream() are kept only if they are few."""
        self._backend = backend
        self._pool = backend.connections.on_loop
        self._subscriber = backend.connections.for_leases.subscriber
        self._outage_seconds = outages.survived_seconds(profile.settings)
        keys, short_id = backend.keys(profile.name), job.id.partition(":")[2]
        self._plan = partial(streams.write, keys, short_id, b"%d" % job.token)
        self._channel = streams.readers_channel(keys, short_id)
        self._buffer = buffer
        self._limits_result = limits_result
        self._loop = background_loop()
        self.changes = Changes()
        # The task writes these.
        self.task_waits = False
        self._ending: Ending | None = None
        self._questions = 0
        # The background loop writes these. Until Redis has answered, there may be a reader.
        self.has_reader = True
        self.lacks_room = False
        self.is_idle = False
        self._answered = 0
        self._alarm: Alarm | None = None
        # Whether Redis is to send a message when a reader moves, and has sent none yet.
        self._expects_message = False
        # Whether a full Redis has turned the next chunk away. It is offered again at the next poll, or for a reader.
        self._redis_is_full = False
        # Its result is why Redis has refused a write, or "".
        self.task = start_in_background(self._send_all())
        self.task.add_done_callback(lambda _: self.changes.notify())

    # In the task

    def wake(self) -> None:
        self.is_idle = False
        self._loop.call_soon_threadsafe(self._wake, context=contextvars.Context())

    def ask_again(self) -> None:
        self._questions += 1
        self.wake()

    @property
    def is_up_to_date(self) -> bool:
        """Whether Redis has answered a request that was sent after the last `ask_again`."""
        return self._answered == self._questions

    def end(self, ending: Ending) -> None:
        """With "closed", it sends all items. Otherwise it sends those for which Redis has room."""
        self._ending = ending
        self.wake()

    # On the background loop

    def _wake(self) -> None:
        if self._alarm:
            self._alarm.wake()

    def _on_message(self, message: bytes | None = None) -> None:
        self._expects_message = self._redis_is_full = False
        self._wake()

    async def _send_all(self) -> str:
        buffer, poll = self._buffer, None
        self._alarm = alarm = Alarm()
        try:
            while True:
                ending, count = self._ending, buffer.count
                is_wanted = self.has_reader or not (ending == "in_result" or self._redis_is_full)
                chunk = buffer.next_chunk() if is_wanted else None
                has_more = count > (chunk.end if chunk else buffer.sent).items
                self.lacks_room = has_more and not chunk
                if ending is not None and not (has_more and (chunk or ending == "closed")):
                    refused = await self._write(chunk, waits=False, ending=ending)
                    if refused or not chunk or buffer.sent == chunk.end:
                        return refused
                    continue
                waits = self.task_waits or self.lacks_room
                if chunk or (waits and not self._expects_message) or not self.is_up_to_date:
                    if waits:
                        poll.cancel() if poll else self._subscriber.subscribe(self._channel, self._on_message)
                        poll = self._loop.call_later(_POLL_SECONDS, self._on_message)
                    if refused := await self._write(chunk, waits=waits, ending=""):
                        return refused
                    continue
                self.changes.notify()
                self.is_idle = not self.lacks_room
                # An item may have come before the task could see that.
                if self.lacks_room or buffer.count == buffer.sent.items:
                    await alarm.wait()
                self.is_idle = False
        finally:
            if poll:
                poll.cancel()
                self._subscriber.unsubscribe(self._channel, self._on_message)

    async def _write(self, chunk: Chunk | None, *, waits: bool, ending: Ending) -> str:
        buffer, backend, questions = self._buffer, self._backend, self._questions
        if chunk:
            items = chunk.start.items, chunk.end.items - chunk.start.items, chunk.data
        else:
            items = buffer.count if ending else buffer.sent.items, 0, b""
        # A reader that gets its items from messages says only about once a second where it is.
        in_message = bool(chunk and not (waits or buffer.is_far_ahead(chunk.end)))
        plan = partial(
            self._plan, *items, keep_from=buffer.keep_from, waits=waits, ending=ending, in_message=in_message
        )
        self._expects_message = waits
        readers = await outages.persist(
            AWAITING, backend, self._outage_seconds, lambda: self._pool.run(plan(), backend.timeout)
        )
        if readers is None:
            # Redis has not noted that the task waits, either.
            self._redis_is_full, self.has_reader, self._expects_message = True, False, False
            return ""
        if readers.refused:
            return readers.refused
        if chunk:
            buffer.note_sent()
        if readers.owned and self._limits_result:
            buffer.result_bytes = min(buffer.result_bytes, BUFFER_BYTES)
        buffer.note_taken(readers.taken)
        self.has_reader, self._answered = readers.any, questions
        self.changes.notify()
        return ""
