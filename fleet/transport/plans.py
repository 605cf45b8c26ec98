"""A plan is a generator that yields commands, is sent their replies, and returns a result.

Every command in a plan is safe to send twice, so the transport resends it freely.
"""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from fleet.errors import FleetError
from fleet.transport import scripts

T = TypeVar("T")
Word = bytes | memoryview | str


# What decides the node: a key, a Cluster slot, or None for any node.
Route = bytes | int | None


class Head(NamedTuple):
    """The first words of a command, written out once. A script's keys are most of a small request."""

    words: tuple[bytes, ...] = ()
    packed: bytes = b""


class Command(NamedTuple):
    words: tuple[Word, ...]
    route: Route
    # Its effect, or what it read, must outlast a failover.
    durable: bool = False
    script: scripts.Script | None = None
    # If it has one, its route is that profile's state.
    profile: str = ""
    # What comes before `words`.
    head: Head = Head()
    # Commands on the same node that go first, in the same round trip. Their replies and errors are passed over.
    before: Sequence[tuple[Word, ...]] = ()
    # It fails at once if its node has just timed out, so that a listing of all profiles waits only once.
    one_of_many: bool = False
    # It has no words. The topology answers it, with the seconds that a failover of its node may take.
    asks_failover: bool = False
    # It has no words, and nothing is sent. The plan only waits for this many seconds.
    pause: float = 0


class Refusal(FleetError):
    """A script turned a request away with the error `FLEET_<code> <details>`. The plan knows what that means."""

    def __init__(self, server: str, code: str, *details: str) -> None:
        super().__init__(server, code, *details)
        self.server, self.code, self.details = server, code, details


Plan = Generator[Command, Any, T]


def plain(name: bytes, key: bytes, *arguments: Word, durable: bool = False) -> Command:
    return Command((name, key, *arguments), key, durable)


def pause(seconds: float) -> Command:
    return Command((), None, pause=seconds)


def failover_seconds(key: bytes) -> Plan[float]:
    """How long a failover may leave this key without a primary, or 0 if nothing tells."""
    return (yield Command((b"",), key, asks_failover=True))  # type: ignore[no-any-return]
