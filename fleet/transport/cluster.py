"""Follows the slots of a Cluster. What goes wrong in one slot changes the route of no other."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from redis.crc import key_slot
from redis.exceptions import MovedError, ResponseError

from fleet.transport.address import Place
from fleet.transport.info import Info
from fleet.transport.nodes import ERRORS, Node, Nodes, Steps, TryAgain, ask
from fleet.transport.plans import Route
from fleet.transport.topology import BRIEF_SECONDS, PROMOTION_SECONDS, Topology

# If a primary is seen to lack a replica twice, further apart than this, the two may have different causes.
_SAME_SHORTAGE_SECONDS = 5.0
_DEFAULT_NODE_TIMEOUT_MS = 15_000


class _Member(NamedTuple):
    """A line of CLUSTER NODES."""

    name: str
    flags: list[str]
    follows: str
    heard_at: float
    connected: bool
    votes: bool

    @classmethod
    def read(cls, line: str) -> "_Member":
        name, _, flags, follows, _, pong_ms, _, link, *slots = line.split()
        return cls(name, flags.split(","), follows, int(pong_ms) / 1000, link == "connected", bool(slots))

    def heard_since(self, time: float) -> bool:
        failing = "fail" in self.flags or "fail?" in self.flags
        return "myself" in self.flags or (self.connected and not failing and self.heard_at > time)


def slot_of(route: bytes | int) -> int:
    return route if isinstance(route, int) else key_slot(route)


class Cluster(Topology):
    def __init__(self, nodes: Nodes, seeds: Sequence[Place]) -> None:
        super().__init__(nodes)
        self._seeds = self._members = [nodes.at(place) for place in seeds]
        self._turn = 0
        self._ranges: list[tuple[int, int, Node]] = []
        self._owners: dict[int, Node] = {}
        self._stale: set[int] = set()
        # When each primary was first and last seen to lack a replica, on its own clock.
        self._shortages: dict[Node, tuple[float, float]] = {}

    def last(self, route: Route) -> Node | None:
        if route is None:
            return self._members[self._turn % len(self._members)]
        slot = slot_of(route)
        if slot not in self._owners and (owner := self._listed(slot)):
            self._owners[slot] = owner
        return self._owners.get(slot)

    def cached(self, route: Route) -> Node | None:
        return None if self._stale and route is not None and slot_of(route) in self._stale else self.last(route)

    def note_failure(self, route: Route, node: Node, error: Exception) -> None:
        if route is None:
            self._turn += 1
        elif isinstance(error, MovedError):
            self._owners[error.slot_id] = self._named(error.host, error.port, node)
        else:
            self._stale.add(slot_of(route))

    def find(self, route: Route, time_limit: float) -> Steps[Node]:
        slot = slot_of(route or 0)
        known = self._owners.get(slot)
        self._stale.discard(slot)
        # A primary that is cut off still believes in itself, and so may its neighbour: each is asked in turn.
        sources = [member for member in self._members if member is not known] or self._members
        source, self._turn = sources[self._turn % len(sources)], self._turn + 1
        try:
            [ranges] = yield from ask(
                source, min(time_limit, BRIEF_SECONDS) if known else time_limit, ("CLUSTER", "SLOTS")
            )
        except ERRORS:
            if known is None:
                raise
            return known
        if ranges:
            self._learn(ranges, source)
        if not (owner := self._listed(slot) or known):
            raise TryAgain(f"no node serves slot {slot}, says {source}")
        self._owners[slot] = owner
        return owner

    def failover_seconds(self, node: Node, time_limit: float) -> Steps[float]:
        try:
            [setting] = yield from ask(node, time_limit, ("CONFIG", "GET", "cluster-node-timeout"))
        except ResponseError:
            # Hosted services forbid CONFIG.
            setting = []
        # Beside the timeout itself, half of one can pass before a node is pinged, and half before the others hear.
        return 2 * int(setting[1] if setting else _DEFAULT_NODE_TIMEOUT_MS) / 1000 + PROMOTION_SECONDS

    def count_replicas(self, node: Node, info: Info, time_limit: float) -> Steps[int]:
        keeping_up = sum(replica.keeps_up for replica in info.replicas)
        listing, (seconds, micros) = yield from ask(node, time_limit, ("CLUSTER", "NODES"), ("TIME",))
        members, now = [_Member.read(line) for line in listing.decode().splitlines()], int(seconds) + int(micros) / 1e6
        myself = next(member.name for member in members if "myself" in member.flags)
        following = sum(member.follows == myself and "fail" not in member.flags for member in members)
        expected = following - sum(not replica.online or replica.trails for replica in info.replicas)
        since, last_seen = self._shortages.pop(node, (now, now))
        since = since if now - last_seen < _SAME_SHORTAGE_SECONDS else now
        # Only a majority of the primaries can replace this one. It must have heard from them since it lost the replica.
        voters = [member for member in members if member.votes]
        if expected <= keeping_up or 2 * sum(voter.heard_since(since) for voter in voters) > len(voters):
            return keeping_up
        self._shortages[node] = since, now
        return expected

    def _listed(self, slot: int) -> Node | None:
        return next((node for low, high, node in self._ranges if low <= slot <= high), None)

    def _named(self, host: str, port: int, by: Node) -> Node:
        """No host means the same as that of the node that speaks."""
        assert by.place
        return self._nodes.at((host or by.place[0], port))

    def _learn(self, ranges: list[Any], source: Node) -> None:
        shards = [
            (low, high, [self._named((host or b"").decode(), port, source) for host, port, *_ in places])
            for low, high, *places in ranges
        ]
        self._ranges = [(low, high, nodes[0]) for low, high, nodes in shards]
        self._members = list(dict.fromkeys([*(node for *_, nodes in shards for node in nodes), *self._seeds]))
