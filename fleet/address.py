"""Where Redis is. No message made here repeats a URL, since it may hold a password."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from fleet.errors import ConfigError

DEFAULT_URL = "redis://localhost:6379/0"
_ESCAPE_HINT = "if the password holds any of / ? # @ [ ], percent-encode it"


@dataclass(frozen=True, slots=True)
class Address:
    url: str = field(repr=False)
    shown: str

    def __str__(self) -> str:
        return self.shown

    @property
    def in_memory(self) -> bool:
        return self.shown == "memory://"


def parse_address(url: str | None) -> Address:
    """The given URL, else $FLEET_URL, else Redis on this host."""
    if url is None:
        url = os.environ.get("FLEET_URL") or DEFAULT_URL
    if not isinstance(url, str):
        raise ConfigError(f"the Redis URL must be a string, not {type(url).__name__}")
    url = url.strip()
    scheme, separator, _ = url.lower().partition("://")
    if not separator or scheme not in ("redis", "rediss", "unix", "memory"):
        raise ConfigError("the Redis URL must start with redis://, rediss://, unix:// or memory://")
    if scheme == "memory":
        return Address(url, "memory://")
    try:
        parts = urlsplit(url)
        port = parts.port or 6379
    except ValueError:
        parts = None
    # Raised out here, so that the error above, which quotes part of the URL, is not even chained.
    if parts is None:
        raise ConfigError(f"the Redis URL has a bad host or port; {_ESCAPE_HINT}")
    if "@" in parts.query + parts.fragment or (scheme != "unix" and "@" in parts.path):
        raise ConfigError(f"the Redis URL has an '@' after its host; {_ESCAPE_HINT}")
    if scheme == "unix":
        if not parts.path or parts.hostname:
            raise ConfigError("the Redis URL needs the socket's full path, as in unix:///run/redis.sock")
        return Address(url, f"unix://{parts.path}")
    if not parts.hostname:
        raise ConfigError("the Redis URL has no host; write it like redis://localhost:6379/0")
    if not re.fullmatch(r"/?|/[0-9]+/?", parts.path):
        raise ConfigError("the Redis URL's path must be a database number, as in redis://localhost:6379/0")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return Address(url, f"{scheme}://{host}:{port}/{parts.path.strip('/') or 0}")
