"""Serves fakeredis to several processes: `python -m fleet.transport.fake_server PORT`.

It listens on loopback only. The password comes in $FLEET_SERVER_PASSWORD, since any user can read a
command line.
"""

import contextlib
import hmac
import os
import secrets
import socket
import sys
import threading
import weakref
from typing import Any

from fakeredis import FakeServer, TcpFakeServer

from fleet.transport.nodes import pack

_AUTH_SECONDS = 10


class PasswordServer(TcpFakeServer):
    """fakeredis has `requirepass`, but serves clients that never send AUTH. Here that must come first."""

    request_queue_size = 128

    def __init__(self, port: int, password: str) -> None:
        super().__init__(("127.0.0.1", port))
        self._auth = pack((b"AUTH", password.encode()))

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._admits(request):
                request.sendall(b"+OK\r\n")
                super().finish_request(request, client_address)
            else:
                request.sendall(b"-NOAUTH Authentication required.\r\n")

    def _admits(self, connection: socket.socket) -> bool:
        connection.settimeout(_AUTH_SECONDS)
        said = b""
        while len(said) < len(self._auth) and (more := connection.recv(len(self._auth) - len(said))):
            said += more
        connection.settimeout(None)
        return hmac.compare_digest(said, self._auth)


def share(memory: FakeServer, owner: object) -> str:
    """Serves a Redis that this process has in memory, until `owner` is collected. Returns its URL."""
    password = secrets.token_hex(16)
    server = PasswordServer(0, password)
    server.fake_server, server.daemon_threads = memory, True
    collected = threading.Event()
    weakref.finalize(owner, collected.set)

    def serve() -> None:
        with server:
            server.timeout = 1
            while not collected.is_set():
                server.handle_request()

    threading.Thread(target=serve, name="fleet-memory", daemon=True).start()
    return f"memory://:{password}@127.0.0.1:{server.server_address[1]}"


if __name__ == "__main__":
    server = PasswordServer(int(sys.argv[1]), os.environ["FLEET_SERVER_PASSWORD"])
    print("Ready to accept connections", flush=True)
    server.serve_forever()
