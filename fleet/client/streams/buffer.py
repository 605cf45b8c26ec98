"""What a task knows of the items that it has yielded: which are to be sent, which are unread, and which may go."""

import threading
from collections import deque
from typing import NamedTuple

from fleet.codec import join_list

# Beside the task's `stream_buffer`, this bounds the unread items.
BUFFER_BYTES = 1024 * 1024
# Of the items that have been read, so many stay for a reader that comes back, within the same bytes.
HISTORY_ITEMS = 1000
# A chunk is a part of the buffer, so that the reader can work on one while the task makes the next.
_CHUNKS_IN_BUFFER = 2
_MOST_CHUNK_ITEMS = 1000
_LIST_HEADER_BYTES = 5


class Place(NamedTuple):
    """A place in the stream, as the number of items and of bytes that come before it."""

    items: int
    size: int


class Chunk(NamedTuple):
    start: Place
    end: Place
    # The items, as one encoded list.
    data: bytes


class Buffer:
    """The task's thread calls `add` and `seal`, and the background loop the rest. It does no I/O."""

    def __init__(self, most_items: int, result_bytes: int) -> None:
        self.most_items = most_items
        self.result_bytes = result_bytes
        self.count = self.size = 0
        self.sent = self.taken = Place(0, 0)
        self._lock = threading.Lock()
        self._chunk_items = min(max(1, most_items // _CHUNKS_IN_BUFFER), _MOST_CHUNK_ITEMS)
        # The items that are in no chunk yet, and where they start.
        self._open: list[bytes] = []
        self._sealed = Place(0, 0)
        self._unsent: deque[Chunk] = deque()
        # Where each unread chunk ends. The history has where Redis's first chunk starts, and each read chunk ends.
        self._unread: deque[Place] = deque()
        self._history = deque([Place(0, 0)])
        # All sealed items, for as long as they fit in a result.
        self._all: bytearray | None = bytearray()

    def add(self, item: bytes) -> None:
        with self._lock:
            self._open.append(item)
            self.count += 1
            self.size += len(item)
        if len(self._open) >= self._chunk_items or self.size - self._sealed.size >= BUFFER_BYTES // _CHUNKS_IN_BUFFER:
            self.seal()

    def seal(self) -> None:
        """Makes a chunk of the items that are in none."""
        with self._lock:
            if not self._open:
                return
            items, end = b"".join(self._open), Place(self.count, self.size)
            self._unsent.append(Chunk(self._sealed, end, join_list(len(self._open), items)))
            self._open, self._sealed = [], end
            if self._all is not None and self.fits_result:
                self._all += items
            else:
                self._all = None

    @property
    def fits_result(self) -> bool:
        return self._all is not None and self.size + _LIST_HEADER_BYTES <= self.result_bytes

    def result(self) -> bytes:
        """All items as one encoded list, or nothing if they do not fit. Call `seal` first."""
        return join_list(self.count, self._all) if self._all is not None and self.fits_result else b""

    @property
    def is_full(self) -> bool:
        return self.count - self.taken.items >= self.most_items or self.size - self.taken.size >= BUFFER_BYTES

    def next_chunk(self) -> Chunk | None:
        """The chunk to send now, if there is one and Redis has room for it."""
        sent, taken = self.sent, self.taken
        if sent.items - taken.items >= self.most_items or sent.size - taken.size >= BUFFER_BYTES:
            return None
        if not self._unsent:
            self.seal()
        if not self._unsent or (self._unread and self._unsent[0].end.items - taken.items > self.most_items):
            return None
        return self._unsent[0]

    def is_far_ahead(self, place: Place) -> bool:
        """Whether the items up to this place take half the buffer, so that it is time to hear from the reader."""
        taken = self.taken
        return 2 * (place.items - taken.items) >= self.most_items or 2 * (place.size - taken.size) >= BUFFER_BYTES

    def note_sent(self) -> None:
        self.sent = self._unsent.popleft().end
        self._unread.append(self.sent)

    def note_taken(self, position: int) -> None:
        """Bytes count as read a chunk at a time."""
        size, history = self.taken.size, self._history
        while self._unread and self._unread[0].items <= position:
            history.append(end := self._unread.popleft())
            size = end.size
        self.taken = taken = Place(max(self.taken.items, min(position, self.sent.items)), size)
        while len(history) > 1 and (
            taken.items - history[1].items >= HISTORY_ITEMS or taken.size - history[1].size >= BUFFER_BYTES
        ):
            history.popleft()

    @property
    def keep_from(self) -> int:
        """The position of the first item that must stay in Redis."""
        return self._history[0].items
