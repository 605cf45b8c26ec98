"""Serves fakeredis to several processes: `python -m fleet.transport.fake_server PORT`.

It listens on loopback only. The password comes in $FLEET_SERVER_PASSWORD, since any user can read a
command line.
"""

import contextlib
import hmac
import os
import socket
import sys
from typing import Any

from fakeredis import TcpFakeServer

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


if __name__ == "__main__":
    server = PasswordServer(int(sys.argv[1]), os.environ["FLEET_SERVER_PASSWORD"])
    print("Ready to accept connections", flush=True)
    server.serve_forever()
