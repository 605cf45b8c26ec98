"""Puts Redis at a distance: `python -m bench.proxy PORT REDIS-PORT SECONDS` holds back all that Redis sends.

It needs no privileges, as netem would. It is one thread around select(), whose timeout is finer than the
millisecond of an event loop. Its writes block, which is safe while every client reads its replies.
"""

import contextlib
import select
import socket
import sys
import time
from collections import deque

_CHUNK = 1 << 18


class Proxy:
    def __init__(self, port: int, redis_port: int, delay: float) -> None:
        self._listener = socket.create_server(("127.0.0.1", port), backlog=512)
        self._redis_port = redis_port
        self._delay = delay
        self._other_end: dict[socket.socket, socket.socket] = {}
        self._clients: set[socket.socket] = set()
        # When it is due, the client, and what Redis sent. One delay for all keeps it in order.
        self._held: deque[tuple[float, socket.socket, bytes]] = deque()

    def step(self) -> None:
        timeout = max(0, self._held[0][0] - time.monotonic()) if self._held else None
        for source in select.select([self._listener, *self._other_end], [], [], timeout)[0]:
            if source is self._listener:
                self._accept()
            elif source in self._other_end:
                self._read(source)
        while self._held and self._held[0][0] <= time.monotonic():
            _, client, data = self._held.popleft()
            with contextlib.suppress(OSError):
                client.sendall(data)

    def _accept(self) -> None:
        client, redis = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._redis_port))
        for end in (client, redis):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._other_end |= {client: redis, redis: client}
        self._clients.add(client)

    def _read(self, source: socket.socket) -> None:
        target = self._other_end[source]
        with contextlib.suppress(OSError):
            if data := source.recv(_CHUNK):
                if source in self._clients:
                    target.sendall(data)
                else:
                    self._held.append((time.monotonic() + self._delay, target, data))
                return
        for end in (source, target):
            del self._other_end[end]
            self._clients.discard(end)
            end.close()


if __name__ == "__main__":
    proxy = Proxy(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
    while True:
        proxy.step()
