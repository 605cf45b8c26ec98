"""Which node serves a key, and how many replicas that node has. The base class is for a URL with one address."""

from fleet.transport.info import Info
from fleet.transport.nodes import Node, Nodes, Steps
from fleet.transport.plans import Route

# A question about the topology gets this long, if there is an older answer to fall back on.
BRIEF_SECONDS = 0.5
# With one address there is nobody to ask which side is cut off, so a replica counts until it is silent for this long.
_REPLICA_SILENT_SECONDS = 10
# From the moment that a primary counts as failed: the vote, the promotion, and finding the new primary.
PROMOTION_SECONDS = 10


class Topology:
    """Shared by threads. Each change is one assignment, and a wrong guess costs only a failed attempt."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._primary: Node | None = None

    def last(self, route: Route) -> Node | None:
        """The node that served this route last."""
        return self._primary

    def cached(self, route: Route) -> Node | None:
        """The same, unless it is time to `find` it again."""
        return self._primary

    def find(self, route: Route, time_limit: float) -> Steps[Node]:
        self._primary = self._nodes.at(None)
        yield from ()
        return self._primary

    def note_failure(self, route: Route, node: Node, error: Exception) -> None:
        """A request to this node has failed."""

    def failover_seconds(self, node: Node, time_limit: float) -> Steps[float]:
        """How long it may take until a replica serves in this node's place. One address does not tell."""
        yield from ()
        return 0

    def count_replicas(self, node: Node, info: Info, time_limit: float) -> Steps[int]:
        """How many must confirm a write.

        A primary loses its replicas when they die, but also when one of them takes its place. What it
        accepts then is lost, so a replica stays in the count until it is known to have died.
        """
        yield from ()
        return sum(each.online and each.lag < _REPLICA_SILENT_SECONDS and not each.trails for each in info.replicas)
