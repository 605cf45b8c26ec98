"""Which node serves a key, and how many replicas that node has. This is the case of one address."""

from fleet.transport.info import Info
from fleet.transport.nodes import Node, Nodes, Steps
from fleet.transport.plans import Route

# A question about the topology gets this long, if there is an older answer to fall back on.
BRIEF_SECONDS = 0.5
# With one address, there is nobody to ask who is cut off.
_SILENT_ALONE_SECONDS = 10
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

    def trusted(self, route: Route) -> Node | None:
        """The same, unless it is time to `find` it again."""
        return self._primary

    def find(self, route: Route, patience: float) -> Steps[Node]:
        self._primary = self._nodes.at(None)
        yield from ()
        return self._primary

    def doubt(self, route: Route, node: Node, error: Exception) -> None:
        """A request to this node has failed."""

    def failover_seconds(self, node: Node, patience: float) -> Steps[float]:
        """How long it may take until a replica serves in this node's place. One address does not tell."""
        yield from ()
        return 0

    def count_replicas(self, node: Node, info: Info, patience: float) -> Steps[int]:
        """How many must confirm a write.

        A primary loses its replicas when they die, but also when one of them takes its place. What it
        accepts then is lost, so a replica stays in the count until the first is known to be the case.
        """
        yield from ()
        return sum(each.online and each.lag < _SILENT_ALONE_SECONDS and not each.trails for each in info.replicas)
