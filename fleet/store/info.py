"""What a server says of itself in INFO, and what makes it unfit for Fleet."""

from typing import NamedTuple


class Replica(NamedTuple):
    # False while it is still loading its first copy.
    online: bool
    # Seconds since the primary last heard from it. It reports once a second.
    lag: int

    @property
    def keeps_up(self) -> bool:
        return self.online and self.lag <= 2


class Info(dict[str, str]):
    def __init__(self, reply: bytes) -> None:
        super().__init__(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)

    @property
    def replicas(self) -> list[Replica]:
        listed = (self.get(f"slave{number}", "") for number in range(int(self.get("connected_slaves", 0))))
        fields = (dict(pair.split("=", 1) for pair in line.split(",")) for line in listed if line)
        return [Replica(each.get("state") == "online", int(each.get("lag", 0))) for each in fields]

    @property
    def too_old(self) -> str | None:
        version = self.get("redis_version", "7")
        if int(version.partition(".")[0]) < 7:
            return f"its version is {version}, and Fleet needs Redis 7 or later, or Valkey"
        return None

    @property
    def drops_keys(self) -> str | None:
        policy = self.get("maxmemory_policy", "")
        if policy.startswith("allkeys") and int(self.get("maxmemory", 0)):
            return (
                f"it has a memory limit with the policy {policy}, which would drop jobs without a word;"
                " set maxmemory-policy to noeviction"
            )
        return None
