"""What a server says of itself in INFO, and what makes it unfit for Fleet."""

from typing import NamedTuple

# A replica that is further behind than this is not waited for.
TRAILING_SECONDS = 2.0


class Replica(NamedTuple):
    place: tuple[str, str]
    # False while it is still loading its first copy.
    online: bool
    # Seconds since the primary last heard from it. It reports once a second.
    lag: int
    offset: int
    # It lacks what it should have by now.
    behind: bool

    @property
    def trails(self) -> bool:
        """It is within reach, and merely slow."""
        return self.behind and self.lag == 0

    @property
    def keeps_up(self) -> bool:
        return self.online and self.lag <= 2 and not self.behind


class Info(dict[str, str]):
    # The replication offset that replicas should have reached.
    due_offset = 0

    def __init__(self, reply: bytes) -> None:
        super().__init__(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)

    @property
    def offset(self) -> int:
        return int(self.get("master_repl_offset", 0))

    @property
    def replicas(self) -> list[Replica]:
        found = []
        for number in range(int(self.get("connected_slaves", 0))):
            if line := self.get(f"slave{number}"):
                fields = dict(pair.split("=", 1) for pair in line.split(","))
                lag, offset = int(fields.get("lag", 0)), int(fields.get("offset", self.offset))
                place, behind = (fields.get("ip", ""), fields.get("port", "")), offset < self.due_offset <= self.offset
                found.append(Replica(place, fields.get("state") == "online", lag, offset, behind))
        return found

    @property
    def stragglers(self) -> object:
        """Changes when a replica connects, or one that does not keep up makes progress. Needs the stats section."""
        offsets = [(replica.place, replica.offset) for replica in self.replicas if not replica.keeps_up]
        return self.get("master_replid"), self.get("sync_full"), self.get("sync_partial_ok"), offsets

    @property
    def too_old(self) -> str | None:
        version = self.get("redis_version", "7")
        if int(version.partition(".")[0]) < 7:
            return f"its version is {version}, and Fleet needs Redis 7 or later, or Valkey"
        return None

    @property
    def drops_keys(self) -> str | None:
        policy = self.get("maxmemory_policy", "noeviction")
        # Fleet's keys have no TTL. A hosted service that does not report its limit still has one.
        unlimited = policy.startswith("allkeys") and self.get("maxmemory") == "0"
        if policy == "noeviction" or policy.startswith("volatile") or unlimited:
            return None
        return (
            f"it has a memory limit with the policy {policy}, which would drop jobs silently;"
            " set maxmemory-policy to noeviction"
        )

    @property
    def never_rewritten(self) -> bool:
        """It has an append-only file, and has not tried to rewrite it since it started."""
        untried = {"aof_last_rewrite_time_sec": "-1", "aof_last_bgrewrite_status": "ok"}
        idle = {"aof_rewrite_in_progress": "0", "aof_rewrite_scheduled": "0"}
        return ({"aof_enabled": "1"} | untried | idle).items() <= self.items()
