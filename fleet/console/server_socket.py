"""Where the coordinator listens."""

import errno
import ipaddress
import os
import socket

from fleet.errors import ConfigError

DEFAULT_PORT = 8765


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


class ServerSocket:
    """Checks the address when it is made, and binds nothing before `open`. No port means the default."""

    def __init__(self, host: str, port: int | None) -> None:
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ConfigError(f"--host {host!r} is not an address, or a name that resolves to one") from None
        # The name is resolved once, so that the address that is checked is the one that is bound.
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        self._family: socket.AddressFamily = family
        self._ip = str(address[0])
        self.host = host
        self.port = DEFAULT_PORT if port is None else port
        self.socket: socket.socket | None = None
        self._port_was_given = port is not None

    @property
    def address(self) -> str:
        return self._with_port(self.host)

    @property
    def url(self) -> str:
        """For a browser on this host. Browsers refuse an address such as 0.0.0.0, so loopback stands in for it."""
        host = self.host
        if ipaddress.ip_address(self._ip).is_unspecified:
            host = "127.0.0.1" if self._family == socket.AF_INET else "::1"
        return f"http://{self._with_port(host)}/"

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self._ip)

    def _with_port(self, host: str) -> str:
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    def open(self) -> None:
        """Leaves `socket` None if the default port is taken, as it is by another coordinator on this host."""
        try:
            self.socket = socket.create_server((self._ip, self.port), family=self._family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ConfigError(f"cannot listen on {self.address}: {os.strerror(error.errno or 0)}") from None
            if self._port_was_given:
                raise ConfigError(f"{self.address} is already in use; give another --port, or --no-http") from None
        else:
            self.port = self.socket.getsockname()[1]
