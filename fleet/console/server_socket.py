"""Where the coordinator listens, and the rule that only loopback goes without a token."""

import errno
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path

from fleet.errors import ConfigError

DEFAULT_PORT = 8765
TOKEN_VARIABLE = "FLEET_CONSOLE_TOKEN"
_MAX_TOKEN = 1024


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def read_token(file: Path | None, environment: Mapping[str, str]) -> str | None:
    """Prefers the file to the variable. No error message contains the token."""
    if file is None:
        source, token = f"${TOKEN_VARIABLE}", environment.get(TOKEN_VARIABLE, "").strip()
        if not token:
            return None
    else:
        try:
            with file.open(encoding="latin-1") as opened:
                source, token = str(file), opened.read(2 * _MAX_TOKEN).strip()
        except OSError as error:
            raise ConfigError(f"cannot read the token file {file}: {error.strerror}") from None
    if not re.fullmatch(f"[!-~]{{1,{_MAX_TOKEN}}}", token):
        raise ConfigError(f"the token in {source} must be 1 to {_MAX_TOKEN} ASCII characters, with no spaces")
    return token


class ServerSocket:
    """Checks the address when it is made, and binds nothing before `open`. No port means the default."""

    def __init__(self, host: str, port: int | None, token: str | None) -> None:
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ConfigError(f"--host {host!r} is not an address, or a name that resolves to one") from None
        # The name is resolved once, so that the address that is checked is the one that is bound.
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        self._family: socket.AddressFamily = family
        self._ip = str(address[0])
        if token is None and not is_loopback(self._ip):
            raise ConfigError(
                f"other hosts could reach {host}, so it needs a token: set ${TOKEN_VARIABLE}, or give --token-file"
            )
        self.host = host
        self.port = DEFAULT_PORT if port is None else port
        self.token = token
        self.socket: socket.socket | None = None
        self._port_was_given = port is not None

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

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
