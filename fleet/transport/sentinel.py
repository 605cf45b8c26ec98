"""Follows a primary that Sentinel watches."""

import time
from collections.abc import Sequence
from typing import Any

from redis.exceptions import AuthenticationError

from fleet.transport.address import Place
from fleet.transport.info import Info
from fleet.transport.nodes import ERRORS, Node, Nodes, Steps, TryAgain, ask
from fleet.transport.plans import Route
from fleet.transport.topology import BRIEF_SECONDS, PROMOTION_SECONDS, Topology

# A primary that has been replaced may go on answering, so the sentinels are asked this often even without an error.
_CACHE_SECONDS = 5.0
_SILENT_SECONDS = 3


class _Instance(dict[str, str]):
    """What a sentinel knows of a primary, a replica or another sentinel."""

    def __init__(self, fields: list[bytes]) -> None:
        super().__init__(zip(map(bytes.decode, fields[::2]), map(bytes.decode, fields[1::2]), strict=True))

    def heard_within(self, seconds: float) -> bool:
        # "disconnected" says nothing: promoting a replica closes the other sentinels' connections to it.
        down = {"s_down", "o_down", "failover_in_progress"}.intersection(self["flags"].split(","))
        return not down and int(self["last-ok-ping-reply"]) < seconds * 1000


class Sentinel(Topology):
    def __init__(self, nodes: Nodes, seeds: Sequence[Place], service: str) -> None:
        super().__init__(nodes)
        self._sentinels = [nodes.at(place, sentinel=True) for place in seeds]
        self._service = service
        # Whose turn it is to be asked, and whose it was when the primary was last named.
        self._turn = self._named_in = 0
        self._epoch = -1
        self._most_replicas = 0
        self._cached_until = 0.0
        self._down_after = 0.0

    def cached(self, route: Route) -> Node | None:
        return self._primary if time.monotonic() < self._cached_until else None

    def note_failure(self, route: Route, node: Node, error: Exception) -> None:
        # The sentinel that named it may be the one that is cut off.
        if node is self._primary:
            self._turn, self._epoch, self._cached_until = max(self._turn, self._named_in + 1), -1, 0.0

    def find(self, route: Route, time_limit: float) -> Steps[Node]:
        known, self._cached_until = self._primary, time.monotonic() + _CACHE_SECONDS
        try:
            named, primary = yield from self._ask(min(time_limit, BRIEF_SECONDS) if known else time_limit)
        except ERRORS:
            if known is None:
                raise
            return known
        if self._primary is None or int(primary["config-epoch"]) >= self._epoch:
            self._primary, self._epoch = named, int(primary["config-epoch"])
        return self._primary or named

    def failover_seconds(self, node: Node, time_limit: float) -> Steps[float]:
        yield from ()
        return self._down_after + PROMOTION_SECONDS

    def count_replicas(self, node: Node, info: Info, time_limit: float) -> Steps[int]:
        keeping_up = sum(replica.keeps_up for replica in info.replicas)
        try:
            named, primary, *lists = yield from self._ask(min(time_limit, BRIEF_SECONDS), "REPLICAS", "SENTINELS")
        except ERRORS:
            if node.replicas is None:
                raise
            return max(keeping_up, node.replicas, self._most_replicas)
        replicas, others = ([_Instance(fields) for fields in listed] for listed in lists)
        self._most_replicas = len(replicas)
        all_of_them = max(keeping_up, len(replicas), 1)
        if named is not node:
            return all_of_them
        # Until a failover has ended, the lists are still those of the old primary.
        if not replicas or (primary["ip"], int(primary["port"])) != node.place:
            return keeping_up
        # Sentinels ping once a second. So if this one was cut off together with the primary, the others
        # look silent no later than the replica does.
        in_touch = 1 + sum(other.heard_within(_SILENT_SECONDS - 1) for other in others)
        if 2 * in_touch <= len(others) + 1 or not primary.heard_within(_SILENT_SECONDS - 1):
            return all_of_them
        # One that has just been promoted has left the primary's list, and still shows its last link status.
        # The primary's `lag` can run up to two seconds ahead of the silence.
        live = [each for each in replicas if each.heard_within(_SILENT_SECONDS) and each["master-link-status"] == "ok"]
        unhealthy = {
            each.place for each in info.replicas if not each.online or each.trails or each.lag > _SILENT_SECONDS
        }
        return max(keeping_up, sum((each["ip"], each["port"]) not in unhealthy for each in live))

    def _ask(self, time_limit: float, *lists: str) -> Steps[list[Any]]:
        """The node that one sentinel names as the primary, what it knows of the service, and each list."""
        turn = self._turn
        sentinel = self._sentinels[turn % len(self._sentinels)]
        commands = [("SENTINEL", what, self._service) for what in ("GET-MASTER-ADDR-BY-NAME", "MASTER", *lists)]
        try:
            (host, port), primary, *rest = yield from ask(sentinel, time_limit, *commands)
        except AuthenticationError as error:
            raise AuthenticationError(f"sentinel {sentinel} wants its own ?sentinel_password= ({error})") from None
        except ERRORS as error:
            self._turn = turn + 1
            raise TryAgain(f"asking sentinel {sentinel} for {self._service!r}: {str(error) or 'no answer'}") from None
        service = _Instance(primary)
        self._named_in, self._down_after = turn, int(service["down-after-milliseconds"]) / 1000
        return [self._nodes.at((host.decode(), int(port))), service, *rest]
