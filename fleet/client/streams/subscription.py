"""Hears of a job's new items for one reader. A message may carry a small chunk, which saves the reader a request."""

import contextvars
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet.client.streams.changes import Changes
from fleet.client.wait_modes import background_loop

if TYPE_CHECKING:
    from fleet.transport.subscriber import Subscriber

# A reader that is further behind than this meets a gap, and asks Redis.
_MOST_MESSAGES = 100


class Subscription:
    """Any thread may call `start` and `end`, even from a finaliser."""

    def __init__(self, subscriber: "Subscriber", channel: bytes) -> None:
        self.changes = Changes()
        # Whether the reader should ask Redis.
        self.has_news = True
        self.messages: deque[bytes] = deque(maxlen=_MOST_MESSAGES)
        self._subscriber = subscriber
        self._channel = channel
        self._loop = background_loop()
        self._is_subscribed = self._has_ended = False

    def take_chunk(self, run: bytes, position: int) -> bytes | None:
        """The items of this run that begin at this position, if a message has brought them."""
        while self.messages:
            its_run, first, data = self.messages.popleft().split(b" ", 2)
            if its_run != run or int(first) > position:
                self.has_news = True
            elif int(first) == position:
                return data
        return None

    def start(self) -> None:
        self._post(self._subscribe)

    def end(self, then: Callable[[], object]) -> None:
        """`then` is called on the background loop."""
        self._post(self._unsubscribe)
        self._post(then)
        self.changes.notify()

    def _post(self, action: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(action, context=contextvars.Context())

    # On the background loop

    def _subscribe(self) -> None:
        if not (self._is_subscribed or self._has_ended):
            self._is_subscribed = True
            self._subscriber.subscribe(self._channel, self._on_message)
            # The channel may have another reader, and then nothing says that the subscription has started.
            self._on_message(None)

    def _unsubscribe(self) -> None:
        if self._is_subscribed:
            self._subscriber.unsubscribe(self._channel, self._on_message)
        self._is_subscribed, self._has_ended = False, True

    def _on_message(self, message: bytes | None) -> None:
        if message:
            self.messages.append(message)
        else:
            self.has_news = True
        self.changes.notify()
