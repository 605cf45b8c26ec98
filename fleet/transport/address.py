"""Where Redis is. No message made here repeats a URL, since it may hold a password."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import SplitResult, unquote, urlsplit

from fleet.errors import ConfigError

DEFAULT_URL = "redis://localhost:6379/0"
_ESCAPE_HINT = "if the password holds any of / ? # @ [ ], percent-encode it"
SEPARATOR_HINT = "write ? before the first option, and & between options"
# After memory://, this leads a child to the Redis in its parent's memory.
_SHARED_MEMORY = re.compile(r":\w+@127\.0\.0\.1:[0-9]+")
# Python reads bytes that are not UTF-8, in a variable or an argument, as these.
_SURROGATE = re.compile("[\ud800-\udfff]")
_SCHEME = re.compile(r"(?:redis|valkey)(s?)(?:\+(sentinel|cluster))?|unix|memory")
_PATHS = {
    "": (r"(?:/([0-9]{1,9}))?/?", "a database number, as in redis://localhost:6379/0"),
    "sentinel": (
        r"/([^/]+)(?:/([0-9]{1,9}))?/?",
        "the service's name, as in redis+sentinel://a:26379,b:26379/mymaster",
    ),
    "cluster": (r"(?:/(0))?/?", "empty, as in redis+cluster://a:6379,b:6379"),
}

Place = tuple[str, int]


class Provider(Protocol):
    """What Fleet uses of redis-py's CredentialProvider."""

    def get_credentials(self) -> tuple[str] | tuple[str, str]: ...


def check_provider(what: str, value: Provider) -> Provider:
    if isinstance(value, type) or not callable(getattr(value, "get_credentials", None)):
        raise ConfigError(f"{what} must be an object with a get_credentials method, not {type(value).__name__}")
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
    if _SURROGATE.search(url):
        raise ConfigError("the Redis URL has bytes that are not UTF-8")
    if scheme == "memory":
        return Address(url, "memory://", _split(f"redis://{rest}").geturl() if _SHARED_MEMORY.fullmatch(rest) else "")
    if scheme == "unix":
        parts = _split(url)
        if not parts.path or parts.hostname:
            raise ConfigError("the Redis URL needs the socket's full path, as in unix:///run/redis.sock")
        return Address(url, _fit_to_show(f"unix://{parts.path}"), url)

    plain_scheme, topology = f"redis{kind[1]}", kind[2] or ""
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    user, at, hosts = authority.rpartition("@")
    if "," in hosts and not topology:
        raise ConfigError("the Redis URL lists several hosts, which takes redis+sentinel:// or redis+cluster://")
    listed = [host.strip() for host in hosts.split(",")]
    first = _split(f"{plain_scheme}://{user}{at}{listed[0]}{rest[len(authority) :]}")
    seeds = tuple(_place(host, 26379 if topology == "sentinel" else 6379) for host in listed)
    pattern, expected = _PATHS[topology]
    if not (path := re.fullmatch(pattern, first.path)):
        raise ConfigError(f"the Redis URL's path must be {expected}")
    service, database = path[1] if topology == "sentinel" else "", path.groups()[-1]
    shown_path = "" if topology == "cluster" else f"{service and '/'}{service}/{database or 0}"
    shown = _fit_to_show(f"{scheme}://{','.join(map(show_place, seeds))}{shown_path}")
    return Address(url, shown, first._replace(path=f"/{database or ''}").geturl(), topology, seeds, unquote(service))


def _place(host_and_port: str, default_port: int) -> Place:
    parts = _split(f"redis://{host_and_port}")
    if not parts.hostname:
        raise ConfigError("the Redis URL has no host; write it like redis://localhost:6379/0")
    # The socket module does the same as it connects, and what it raises then is not an OSError.
    with contextlib.suppress(UnicodeError):
        if parts.hostname.encode("idna") and unquote(parts.hostname).encode("idna"):
            return parts.hostname, parts.port or default_port
    raise ConfigError("the Redis URL's host is not a valid name; between its dots, each part takes 1 to 63 characters")


def _fit_to_show(shown: str) -> str:
    if "password=" in shown.lower():
        raise ConfigError(f"the Redis URL has a password in its host or path; {SEPARATOR_HINT}")
    if not unquote(shown).isprintable():
        raise ConfigError("the Redis URL has a control character in its host or path")
    return shown


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        parts = None
    # Raised out here, so that the error above, which quotes part of the URL, is not even chained.
    if parts is None:
        raise ConfigError(f"the Redis URL has a bad host or port; {_ESCAPE_HINT}")
    # A socket's path may have an "@". But after credentials, "@/" is where a password that has a "/" ends.
    in_path = (parts.netloc and "@/" in parts.path) if parts.scheme == "unix" else "@" in parts.path
    if in_path or "@" in parts.query + parts.fragment:
        raise ConfigError(f"the Redis URL has an '@' after its host; {_ESCAPE_HINT}")
    return parts
