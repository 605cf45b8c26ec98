"""One Redis process as this process knows it, and one try at talking to it."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any

import hiredis
import redis
import redis.asyncio

from fleet.transport import url_options
from fleet.transport.address import Address, Place, show_place
from fleet.transport.credentials import Credentials
from fleet.transport.plans import T, Word

ERRORS = (redis.RedisError, OSError)

# A part of a request, ready to be sent.
Piece = bytes | memoryview

# RESP2 needs no handshake, and gives replies one shape. The pools set their own time limits.
_FIXED: dict[str, Any] = {"protocol": 2, "socket_timeout": None, "socket_connect_timeout": None, "driver_info": None}
_CONNECTION_CLASSES = {"redis": "Connection", "rediss": "SSLConnection", "unix": "UnixDomainSocketConnection"}


class TryAgain(redis.RedisError):
    """Redis answered, but the request must be sent again."""


class Unconfirmed(TryAgain):
    """Too few replicas had a write in time."""


class Node:
    def __init__(self, place: Place | None, blocking: Callable[[], Any], on_loop: Callable[..., Any]) -> None:
        self.place = place
        self.blocking_connection = blocking
        self.async_connection = on_loop
        self.answered_at = 0.0
        # When a request last ran out of time with the node silent.
        self.given_up_at = -float("inf")
        # False again after a lost connection, since the node may have restarted or been replaced.
        self.checked = False
        self.can_wait = False
        self.needs_rewrite = False
        # How many replicas must confirm a write; None until they have been counted.
        self.replicas: int | None = None
        self.recount_at = 0.0
        self.has_had_replicas = False
        # `Info.stragglers` when a write last went unconfirmed.
        self.stragglers: object = None
        # Its replication offset at some recent times.
        self.offsets: deque[tuple[float, int]] = deque(maxlen=8)

    def __str__(self) -> str:
        return show_place(self.place) if self.place else "the server"


def pack(words: tuple[Word, ...]) -> bytes:
    return hiredis.pack_command(words)  # type: ignore[arg-type, no-any-return]


class Attempt:
    """With one command, a pool answers with its reply or throws its error. With more, it answers with a list
    that has the errors in their places. It gives up after `time_limit` seconds in which nothing gets through.
    """

    __slots__ = ("count", "first", "is_command", "node", "packed", "progressed_for", "sent_at", "time_limit")

    def __init__(
        self, node: Node, time_limit: float, packed: bytes, count: int = 1, first: Sequence[Piece] = ()
    ) -> None:
        self.node = node
        self.time_limit = time_limit
        # A large request starts with pieces, which it would take a copy to join to the rest.
        self.first = first
        self.packed = packed
        self.count = count
        # Whether it carries a plan's own command, and not a question about the server.
        self.is_command = False
        # Set by the pool, if the attempt had to wait for a connection.
        self.sent_at = 0.0
        # Set by the pool: for how long chunks of the request or the reply kept getting through.
        self.progressed_for = 0.0

    def whole(self) -> bytes:
        return b"".join((*self.first, self.packed))


# Yields attempts, and seconds to pause for.
Steps = Generator[Attempt | float, Any, T]


def ask(node: Node, time_limit: float, *commands: tuple[Word, ...]) -> Steps[list[Any]]:
    replies = yield Attempt(node, time_limit, b"".join(map(pack, commands)), len(commands))
    return raise_errors(replies) if len(commands) > 1 else [replies]


def raise_errors(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, redis.RedisError):
            raise reply
    return replies


class Nodes:
    """Makes the nodes of one URL, each once."""

    def __init__(self, address: Address) -> None:
        self._made: dict[tuple[Place | None, bool], Node] = {}
        options = url_options.read(address.node_url) if address.node_url else {}
        self._own = {name: options.pop(name) for name in url_options.OWN if name in options}
        self.wait_for_replica: bool = self._own.get("wait_for_replica", True)
        self.credentials: Credentials | None = None
        kinds: list[Any]
        if not address.node_url:
            import fakeredis

            options["server"] = self.memory = fakeredis.FakeServer()
            kinds = [fakeredis.FakeRedisConnection, fakeredis.FakeAsyncRedisConnection]
        else:
            name = _CONNECTION_CLASSES[address.node_url.partition(":")[0].lower()]
            kinds = [getattr(module, name) for module in (redis.connection, redis.asyncio.connection)]
            if not address.in_memory and (provider := address.provider or self._own.get("credential_provider")):
                self.credentials = Credentials(provider)
                options |= {"username": None, "password": None, "credential_provider": self.credentials}
        self._makers = [partial(kind, **options, **_FIXED) for kind in kinds]

    def at(self, place: Place | None, *, sentinel: bool = False) -> Node:
        """With no place, the one that the URL names."""
        options: dict[str, Any] = {"host": place[0], "port": place[1]} if place else {}
        if sentinel:
            options |= {"db": 0, "credential_provider": None}
            options |= {name: self._own.get(f"sentinel_{name}") for name in ("username", "password")}
        blocking, on_loop = (partial(maker, **options) for maker in self._makers)
        return self._made.setdefault((place, sentinel), Node(place, blocking, on_loop))
