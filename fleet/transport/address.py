"""Where Redis is. No message made here repeats a URL, since it may hold a password."""

import os
import re
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import SplitResult, unquote, urlsplit

from fleet.errors import ConfigError

DEFAULT_URL = "redis://localhost:6379/0"
_ESCAPE_HINT = "if the password holds any of / ? # @ [ ], percent-encode it"
# After memory://, this leads a child to the Redis in its parent's memory.
_SHARED_MEMORY = re.compile(r":\w+@127\.0\.0\.1:\d+")
_SCHEME = re.compile(r"(?:redis|valkey)(s?)(?:\+(sentinel|cluster))?|unix|memory")
_PATHS = {
    "": (r"(?:/([0-9]+))?/?", "a database number, as in redis://localhost:6379/0"),
    "sentinel": (r"/([^/]+)(?:/([0-9]+))?/?", "the service's name, as in redis+sentinel://a:26379,b:26379/mymaster"),
    "cluster": (r"(?:/(0))?/?", "empty, as in redis+cluster://a:6379,b:6379"),
}

Place = tuple[str, int]


class Provider(Protocol):
    """What Fleet uses of redis-py's CredentialProvider."""

    def get_credentials(self) -> tuple[str] | tuple[str, str]: ...


def check_provider(what: str, value: Provider) -> Provider:
    if isinstance(value, type) or not callable(getattr(value, "get_credentials", None)):
        raise ConfigError(f"{what} must be an object with a get_credentials method, not a {type(value).__name__}")
    return value


@dataclass(frozen=True, slots=True)
class Address:
    url: str = field(repr=False)
    shown: str
    # A URL as redis-py takes it, with the credentials and options for every node.
    node_url: str = field(default="", repr=False)
    # "", "sentinel" or "cluster"; whom to ask about it first; and Sentinel's name for the service.
    topology: str = ""
    seeds: tuple[Place, ...] = ()
    service: str = ""
    # It takes the place of the URL's user and password.
    provider: Provider | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.shown

    @property
    def in_memory(self) -> bool:
        return self.shown == "memory://"


def show_place(place: Place) -> str:
    host, port = place
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_address(url: str | None) -> Address:
    """The given URL, else $FLEET_URL, else Redis on this host."""
    if url is None:
        url = os.environ.get("FLEET_URL") or DEFAULT_URL
    if not isinstance(url, str):
        raise ConfigError(f"the Redis URL must be a string, not {type(url).__name__}")
    url = url.strip()
    scheme, separator, rest = url.partition("://")
    if not separator or not (kind := _SCHEME.fullmatch(scheme := scheme.lower())):
        raise ConfigError(
            "the Redis URL must start with redis://, rediss://, redis+sentinel://, redis+cluster://,"
            " valkey://, unix:// or memory://"
        )
    if scheme == "memory":
        return Address(url, "memory://", f"redis://{rest}" if _SHARED_MEMORY.fullmatch(rest) else "")
    if scheme == "unix":
        parts = _split(url)
        if not parts.path or parts.hostname:
            raise ConfigError("the Redis URL needs the socket's full path, as in unix:///run/redis.sock")
        return Address(url, f"unix://{parts.path}", url)

    plain_scheme, topology = f"redis{kind[1]}", kind[2] or ""
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    user, at, hosts = authority.rpartition("@")
    if "," in hosts and not topology:
        raise ConfigError("the Redis URL lists several hosts, which takes redis+sentinel:// or redis+cluster://")
    each = [_split(f"{plain_scheme}://{user}{at}{host.strip()}{rest[len(authority) :]}") for host in hosts.split(",")]
    if not all(parts.hostname for parts in each):
        raise ConfigError("the Redis URL has no host; write it like redis://localhost:6379/0")
    seeds = tuple((parts.hostname or "", parts.port or (26379 if topology == "sentinel" else 6379)) for parts in each)
    pattern, expected = _PATHS[topology]
    if not (path := re.fullmatch(pattern, each[0].path)):
        raise ConfigError(f"the Redis URL's path must be {expected}")
    service, database = path[1] if topology == "sentinel" else "", path.groups()[-1]
    shown_path = "" if topology == "cluster" else f"{service and '/'}{service}/{database or 0}"
    shown = f"{scheme}://{','.join(map(show_place, seeds))}{shown_path}"
    return Address(url, shown, each[0]._replace(path=f"/{database or ''}").geturl(), topology, seeds, unquote(service))


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        parts = None
    # Raised out here, so that the error above, which quotes part of the URL, is not even chained.
    if parts is None:
        raise ConfigError(f"the Redis URL has a bad host or port; {_ESCAPE_HINT}")
    if "@" in parts.query + parts.fragment or (parts.scheme != "unix" and "@" in parts.path):
        raise ConfigError(f"the Redis URL has an '@' after its host; {_ESCAPE_HINT}")
    return parts
