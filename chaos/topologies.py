"""Real servers, alone, under Sentinel or as a Cluster. Each topology is a context manager."""

import contextlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self
from urllib.parse import quote

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from chaos.errors import ChaosError
from chaos.nodes import Node, Place, free_port
from chaos.waiting import wait_out

__all__ = ["Cluster", "Node", "Sentinel", "Standalone", "Topology", "slot_of"]

Site = Callable[[str, Sequence[int]], Place]
"""Finds a place for the server with this name and these ports."""

# The log is written before each reply, which is enough to outlive SIGKILL. Under `everysec` a slow disk delays that.
_DATA = ('save ""', "appendonly yes", "appendfsync no", "repl-diskless-sync-delay 0", "repl-backlog-size 16mb")


def slot_of(key: str) -> int:
    return key_slot(key.encode())


class Topology(ABC):
    """`options` go on the command line of every server that holds data, as in `"--maxmemory", "8mb"`."""

    def __init__(
        self,
        folder: Path | str,
        *options: str,
        bind: str = "127.0.0.1",
        password: str | None = None,
        site: Site | None = None,
    ) -> None:
        self.nodes: list[Node] = []
        """The servers that hold data."""
        self.sentinels: list[Node] = []
        self.password = password
        self._folder = Path(folder).absolute() / f"{type(self).__name__.lower()}-{secrets.token_hex(3)}"
        self._options = options
        self._site = site or (lambda name, ports: Place(bind, bind))
        self._login = f":{quote(password, safe='')}@" if password else ""

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self._build()
            self.settle()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for node in (*self.sentinels, *self.nodes):
            node.kill()

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def primary_of(self, key: str = "") -> Node:
        """The key's primary, as the servers that are up see it. Until a failover is done, that is the old one."""

    def primaries(self) -> list[Node]:
        return [self.primary_of()]

    def replicas_of(self, node: Node) -> list[Node]:
        """The nodes that are up and follow this one."""
        roles = [(each, each.info("replication")) for each in self.nodes if each.up]
        return [each for each, role in roles if role.get("master_port") == node.port]

    def begin_failover(self, primary: Node) -> None:
        """Asks, as an operator would, that a replica take this primary's place."""
        raise ChaosError(f"{primary} has no replica")

    def settle(self, timeout: float = 60) -> None:
        """Waits until the nodes that are up agree on the primaries, and each replica is in sync and can be promoted."""
        wait_out(lambda: self._disagreement() or self._lag(), timeout)

    @abstractmethod
    def _build(self) -> None: ...

    @abstractmethod
    def _disagreement(self) -> str | None: ...

    def _lag(self) -> str | None:
        primaries = {node.port: node for node in self.primaries()}
        if down := [node for node in primaries.values() if not node.up]:
            return f"the primary {down[0]} is down"
        for node in (each for each in self.nodes if each.up):
            own = node.info("replication", "persistence")
            if own["aof_rewrite_scheduled"] or own["aof_rewrite_in_progress"]:
                return f"{node} is rewriting its log"
            if (own["role"] == "master") != (node.port in primaries):
                return f"{node} has the wrong role"
            if own["role"] == "master":
                continue
            if own["master_port"] not in primaries or own["master_link_status"] != "up":
                return f"{node} follows no primary"
            seen = primaries[own["master_port"]].info("replication")
            links = [seen[f"slave{index}"] for index in range(seen["connected_slaves"]) if f"slave{index}" in seen]
            if not any(each["port"] == node.port and each["state"] == "online" and each["lag"] <= 1 for each in links):
                return f"{node} is not online at its primary"
            if node.info("replication").get("slave_repl_offset", -1) < seen["master_repl_offset"]:
                return f"{node} is behind its primary"
        return None

    def _add(self, *config: str, bus: int | None = None) -> Node:
        name, port = f"node-{len(self.nodes)}", free_port()
        place = self._site(name, [port, bus] if bus else [port])
        lines = [*_DATA, f"replica-announce-ip {place.address}", *config]
        if bus:
            lines += [f"cluster-port {bus}", f"cluster-announce-ip {place.address}"]
        if self.password:
            lines.append(f'masterauth "{self.password}"')
        node = Node(self._folder / name, place, port, lines, self._options, self.password)
        self.nodes.append(node)
        node.start()
        return node

    def _node_on(self, port: int | str) -> Node:
        return next(node for node in self.nodes if node.port == int(port))


class Standalone(Topology):
    @property
    def url(self) -> str:
        return f"redis://{self._login}{self.nodes[0].host}:{self.nodes[0].port}/0"

    def primary_of(self, key: str = "") -> Node:
        return self.nodes[0]

    def _build(self) -> None:
        self._add()

    def _disagreement(self) -> None:
        return None


class _Watcher(Node):
    def start(self, *options: str) -> None:
        super().start(*options)
        # By default, a sentinel takes 10 s to see a change of role, and sits out 30 s after a stall.
        self.call("SENTINEL", "DEBUG", "info-period", 300, "publish-period", 300, "tilt-period", 1000)


class Sentinel(Topology):
    """A primary, its replicas and three sentinels."""

    service = "main"

    def __init__(
        self,
        folder: Path | str,
        *options: str,
        replicas: int = 1,
        down_after: float = 1,
        bind: str = "127.0.0.1",
        password: str | None = None,
        sentinel_password: str | None = None,
        site: Site | None = None,
    ) -> None:
        super().__init__(folder, *options, bind=bind, password=password, site=site)
        self._replicas = replicas
        self._down_after = down_after
        self._sentinel_password = sentinel_password

    @property
    def url(self) -> str:
        hosts = ",".join(f"{each.host}:{each.port}" for each in self.sentinels)
        query = f"?sentinel_password={quote(self._sentinel_password, safe='')}" if self._sentinel_password else ""
        return f"redis+sentinel://{self._login}{hosts}/{self.service}{query}"

    def primary_of(self, key: str = "") -> Node:
        views = [_fields(each.call("SENTINEL", "MASTER", self.service)) for each in self.sentinels if each.up]
        if not views:
            raise ChaosError("no sentinel is up")
        return self._node_on(max(views, key=lambda view: int(view["config-epoch"]))["port"])

    def begin_failover(self, primary: Node) -> None:
        def order() -> None:
            next(each for each in self.sentinels if each.up).call("SENTINEL", "FAILOVER", self.service)

        # A sentinel refuses while it is still finishing the last one.
        wait_out(order)

    def _build(self) -> None:
        primary = self._add()
        for _ in range(self._replicas):
            self._add(f"replicaof {primary.host} {primary.port}")
        for index in range(3):
            name, port = f"sentinel-{index}", free_port()
            place = self._site(name, [port])
            lines = [
                f"sentinel announce-ip {place.address}",
                f"sentinel monitor {self.service} {primary.host} {primary.port} 2",
                f"sentinel down-after-milliseconds {self.service} {self._down_after * 1000:.0f}",
                f"sentinel failover-timeout {self.service} 3000",
                *([f'sentinel auth-pass {self.service} "{self.password}"'] if self.password else []),
            ]
            watcher = _Watcher(self._folder / name, place, port, lines, ["--sentinel"], self._sentinel_password)
            self.sentinels.append(watcher)
            watcher.start()

    def _disagreement(self) -> str | None:
        primary = self.primary_of()
        followers = {node.port for node in self.nodes if node.up and node is not primary}
        watchers = [each for each in self.sentinels if each.up]
        for each in watchers:
            view = _fields(each.call("SENTINEL", "MASTER", self.service))
            if int(view["port"]) != primary.port or view["flags"] != "master":
                return f"{each} sees the primary on port {view['port']} as {view['flags']}"
            peers = map(_fields, each.call("SENTINEL", "SENTINELS", self.service))
            if sum(peer["flags"] in ("sentinel", "sentinel,master_down") for peer in peers) < len(watchers) - 1:
                return f"{each} misses another sentinel"
            replicas = map(_fields, each.call("SENTINEL", "REPLICAS", self.service))
            ready = {int(r["port"]) for r in replicas if r["flags"] == "slave" and r["master-link-status"] == "ok"}
            if followers - ready:
                return f"{each} would not promote every replica"
        return None


class Cluster(Topology):
    """Three primaries, each with `replicas` replicas. A shard that is down leaves the others serving."""

    def __init__(
        self,
        folder: Path | str,
        *options: str,
        replicas: int = 1,
        node_timeout: float = 1.5,
        bind: str = "127.0.0.1",
        password: str | None = None,
        site: Site | None = None,
    ) -> None:
        super().__init__(folder, *options, bind=bind, password=password, site=site)
        self._replicas = replicas
        self._node_timeout = node_timeout
        self._ids: dict[Node, str] = {}

    @property
    def url(self) -> str:
        return f"redis+cluster://{self._login}{','.join(f'{each.host}:{each.port}' for each in self.nodes)}"

    def primary_of(self, key: str = "") -> Node:
        return self.owner_of(slot_of(key))

    def owner_of(self, slot: int) -> Node:
        claims = [(epoch, node) for epoch, node, slots in self._claims() if slot in slots]
        if not claims:
            raise ChaosError(f"no node that is up knows who has slot {slot}")
        return max(claims, key=lambda claim: claim[0])[1]

    def primaries(self) -> list[Node]:
        newest = {slots.start: node for _, node, slots in sorted(self._claims(), key=lambda claim: claim[0])}
        return [node for node in self.nodes if node in newest.values()]

    def begin_failover(self, primary: Node) -> None:
        self.replicas_of(primary)[0].call("CLUSTER", "FAILOVER")

    def move_slot(self, slot: int, to_node: Node, between: Callable[[], object] = lambda: None) -> None:
        """Reshards as redis-cli does. `between` is called when some of the slot's keys have moved, and not all."""
        source = self.owner_of(slot)
        if source is to_node:
            return
        to_node.call("CLUSTER", "SETSLOT", slot, "IMPORTING", self._ids[source])
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", self._ids[to_node])
        login = ["AUTH", self.password] if self.password else []
        for step in range(10_000):
            keys = source.call("CLUSTER", "GETKEYSINSLOT", slot, 10 if step else 1)
            if keys:
                source.call("MIGRATE", to_node.host, to_node.port, "", 0, 5000, *login, "KEYS", *keys)
            if not step:
                between()
            elif not keys:
                break
        else:
            raise ChaosError(f"slot {slot} never emptied")
        others = [node for node in self.primaries() if node.up and node not in (source, to_node)]
        for node in (to_node, source, *others):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", self._ids[to_node])

    def _build(self) -> None:
        config = [
            "cluster-enabled yes",
            f"cluster-node-timeout {self._node_timeout * 1000:.0f}",
            "cluster-require-full-coverage no",
            "cluster-replica-validity-factor 0",
            "cluster-allow-replica-migration no",
        ]
        buses = [free_port() for _ in range(3 * (1 + self._replicas))]
        for index, bus in enumerate(buses):
            node = self._add(*config, bus=bus)
            self._ids[node] = node.call("CLUSTER", "MYID")
            node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < 3:
                first, end = (REDIS_CLUSTER_HASH_SLOTS * edge // 3 for edge in (index, index + 1))
                node.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            for other, other_bus in zip(self.nodes[:-1], buses, strict=False):
                node.call("CLUSTER", "MEET", other.host, other.port, other_bus)
        wait_out(self._strangers)
        for index, node in enumerate(self.nodes[3:]):
            node.call("CLUSTER", "REPLICATE", self._ids[self.nodes[index % 3]])
            # The others would hear of its new role only with its next ping, up to half a node timeout later.
            for other, other_bus in zip(self.nodes, buses, strict=True):
                if other is not node:
                    node.call("CLUSTER", "MEET", other.host, other.port, other_bus)

    def _table(self, node: Node) -> list[list[str]]:
        """Each row is: id, address, flags, its primary's id, two times, epoch, link, and ranges of slots."""
        return [line.split() for line in node.call("CLUSTER", "NODES").splitlines()]

    def _claims(self) -> Iterator[tuple[int, Node, range]]:
        by_id = {name: node for node, name in self._ids.items()}
        for witness in (node for node in self.nodes if node.up):
            with contextlib.suppress(redis.ConnectionError):
                for row in self._table(witness):
                    for ends in (each.split("-") for each in row[8:] if not each.startswith("[")):
                        yield int(row[6]), by_id[row[0]], range(int(ends[0]), int(ends[-1]) + 1)

    def _strangers(self) -> str | None:
        for node in self.nodes:
            if {row[0] for row in self._table(node)} != set(self._ids.values()):
                return f"{node} has not met every node"
        return None

    def _disagreement(self) -> str | None:
        live = {name: node for node, name in self._ids.items() if node.up}
        views = set()
        for node in live.values():
            if "cluster_state:ok" not in node.call("CLUSTER", "INFO"):
                return f"{node} says that the cluster is down"
            rows = [row for row in self._table(node) if row[0] in live]
            if any("fail" in row[2] or row[7] != "connected" for row in rows):
                return f"{node} doubts another node"
            views.add(frozenset((row[0], row[3], *row[8:]) for row in rows))
        return "the nodes disagree on roles or slots" if len(views) > 1 else None


def _fields(words: list[str]) -> dict[str, str]:
    return dict(zip(words[::2], words[1::2], strict=True))
