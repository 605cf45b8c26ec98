"""Makes connections to one Redis, and turns its errors into Fleet's."""

import inspect
from collections.abc import Callable
from typing import Any

import hiredis
import redis
import redis.asyncio
from redis import exceptions

from fleet import checks
from fleet.address import Address
from fleet.errors import AccessDenied, ConfigError, FleetError, NewerFormat, Unavailable, UnknownProfile
from fleet.store.plans import Command, Word

# RESP2 needs no handshake, and gives replies one shape. Links set their own time limits and resend
# for themselves, so a URL written for another library cannot change those.
_FIXED: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": False,
    "socket_timeout": None,
    "socket_connect_timeout": None,
    "socket_keepalive": True,
    "health_check_interval": 0,
    "retry_on_timeout": False,
    "retry_on_error": [],
    "driver_info": None,
}
_POOL_ONLY = ("max_connections", "timeout")
_PASSING = ("BUSY ", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "NOREPLICAS")


def pack(words: tuple[Word, ...]) -> list[bytes]:
    return [hiredis.pack_command(words)]  # type: ignore[arg-type]


def _maker(parsed: dict[str, Any], default: type) -> Callable[[], Any]:
    kind = parsed.pop("connection_class", default)
    for name in _POOL_ONLY:
        parsed.pop(name, None)
    known = {name for base in kind.__mro__ for name in inspect.signature(base.__init__).parameters}
    checks.known_options("the Redis URL", parsed, known - {"self", "args", "kwargs"})
    return lambda: kind(**parsed | {name: value for name, value in _FIXED.items() if name in known})


class Server:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.answered_at = 0.0
        self.blocking_connection: Callable[[], Any]
        self.async_connection: Callable[[], Any]
        if address.in_memory:
            import fakeredis

            options: dict[str, Any] = _FIXED | {"server": fakeredis.FakeServer()}
            self.blocking_connection = lambda: fakeredis.FakeRedisConnection(**options)
            self.async_connection = lambda: fakeredis.FakeAsyncRedisConnection(**options)
            return
        try:
            blocking = dict(redis.connection.parse_url(address.url))  # type: ignore[no-untyped-call]
            on_loop = dict(redis.asyncio.connection.parse_url(address.url))
        except ValueError as error:
            raise ConfigError(f"the Redis URL is wrong: {error}") from None
        self.blocking_connection = _maker(blocking, redis.Connection)
        self.async_connection = _maker(on_loop, redis.asyncio.Connection)

    def set_timeout(self, blocking_connection: Any, seconds: float) -> None:
        blocking_connection.socket_timeout = blocking_connection.socket_connect_timeout = seconds
        if not self.address.in_memory:
            blocking_connection.update_current_socket_timeout(seconds)

    @staticmethod
    def is_reply(error: BaseException) -> bool:
        """Whether the connection is still good. After READONLY, the name may lead to a new primary."""
        return isinstance(error, exceptions.ResponseError) and not isinstance(error, exceptions.ReadOnlyError)

    def unavailable(self, reason: object) -> Unavailable:
        return Unavailable(f"Redis at {self.address} is unavailable: {str(reason) or 'it did not answer in time'}")

    def explain(self, error: Exception, command: Command) -> FleetError | None:
        """The error to raise, or None if sending the command again may help."""
        text = str(error)
        if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
            return AccessDenied(f"Redis at {self.address} refused access: {text}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return self.unavailable("it is out of memory")
        if not isinstance(error, exceptions.ResponseError):
            return None
        if isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError) or text.startswith(_PASSING):
            return None
        if "FLEET_UNDECLARED" in text:
            return UnknownProfile(f"Redis at {self.address} has no profile {command.profile!r}")
        if "FLEET_NEWER_FORMAT" in text:
            stored, known = text.partition("FLEET_NEWER_FORMAT")[2].split()[:2]
            return NewerFormat(
                f"profile {command.profile!r} is stored in format {stored}, and this release of Fleet"
                f" reads up to format {known}; upgrade fleet-worker"
            )
        return Unavailable(f"Redis at {self.address} refused a request: {text}")
