"""Gives a process a source address of its own on loopback, by which the proxies tell the hosts apart."""

import socket
from typing import Any


def connect_from(address: str) -> None:
    connect = socket.socket.connect

    def bind_and_connect(self: socket.socket, target: Any) -> None:
        if self.family == socket.AF_INET:
            self.bind((address, 0))
        connect(self, target)

    socket.socket.connect = bind_and_connect  # type: ignore[assignment, method-assign]
