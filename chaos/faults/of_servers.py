"""Faults of Redis. Each begins once every replica has been in sync for a while, which is when a failover is safe."""

import contextlib
from random import Random

from chaos.errors import ChaosError
from chaos.network.base import between
from chaos.nodes import Node
from chaos.stage import Stage
from chaos.topologies import Cluster, slot_of
from chaos.waiting import wait_out


def _victim(stage: Stage, chance: Random) -> tuple[str, Node]:
    """A profile's hash tag, and its primary."""
    tag = f"{{{chance.choice(stage.deployment.profiles)}}}"
    primary = stage.topology.primary_of(tag)
    stage.log(f"  hits {primary}, which has {tag}")
    return tag, primary


def _await_successor(stage: Stage, tag: str, old: Node, seconds: float = 120) -> None:
    def obstacle() -> str | None:
        stage.pause(0.05)
        return f"{old} has no successor" if stage.topology.primary_of(tag) is old else None

    wait_out(obstacle, seconds)
    stage.log(f"  {stage.topology.primary_of(tag)} has taken over")


def flush_scripts(stage: Stage, chance: Random) -> None:
    for node in stage.topology.nodes:
        node.call("SCRIPT", "FLUSH")


def crash_redis(stage: Stage, chance: Random) -> None:
    """It comes back with its append-only file, before or after the leases have run out."""
    _, primary = _victim(stage, chance)
    primary.kill()
    stage.pause(chance.choice([0, 0.3, 1.3]))
    primary.start()


def crash_replica(stage: Stage, chance: Random) -> None:
    replica = chance.choice(stage.topology.replicas_of(_victim(stage, chance)[1]))
    replica.kill()
    stage.pause(chance.uniform(0.2, 1))
    replica.start()


def crash_primary(stage: Stage, chance: Random) -> None:
    """Its replica takes over, and then it comes back, believing at first that it is still the primary."""
    tag, primary = _victim(stage, chance)
    primary.kill()
    _await_successor(stage, tag, primary)
    stage.pause(chance.uniform(0, 0.5))
    primary.start()


def freeze_primary(stage: Stage, chance: Random) -> None:
    """It wakes after the failover, with its clients' requests still to serve."""
    tag, primary = _victim(stage, chance)
    primary.freeze()
    try:
        _await_successor(stage, tag, primary)
        stage.pause(chance.uniform(0, 0.5))
    finally:
        primary.thaw()


def switch_primary(stage: Stage, chance: Random) -> None:
    """An operator's failover. Under Sentinel, the old primary takes writes for some time after it."""
    tag, primary = _victim(stage, chance)
    # A Cluster drops the order if it cannot carry it out in five seconds.
    for _ in range(5):
        stage.topology.begin_failover(primary)
        with contextlib.suppress(ChaosError):
            _await_successor(stage, tag, primary, 20)
            return
    raise ChaosError(f"{primary} would not step down")


def isolate_primary(stage: Stage, chance: Random) -> None:
    """Two primaries at once: the old one is cut off from its replica and the majority, but some hosts reach it."""
    tag, primary = _victim(stage, chance)
    loyal, either, rest = (host.place.address for host in chance.sample(stage.deployment.hosts, 3))
    sentinels = stage.topology.sentinels
    minority = [
        primary.host,
        *(each.host for each in chance.sample(sentinels, min(len(sentinels), chance.randrange(2)))),
    ]
    majority = [node.host for node in (*stage.topology.nodes, *sentinels) if node.host not in minority]
    stage.log(f"  {loyal} reaches only {' and '.join(minority)}, {rest} only the others, and {either} all")
    with stage.network.blocked(between([*minority, loyal], majority) + between(minority, [rest])):
        _await_successor(stage, tag, primary)
        stage.pause(chance.uniform(0.5, 2))


def cut_replica(stage: Stage, chance: Random) -> None:
    """Only the link between a primary and its replica is cut, so there is no failover."""
    _, primary = _victim(stage, chance)
    with stage.network.blocked(between([primary.host], [each.host for each in stage.topology.replicas_of(primary)])):
        stage.pause(chance.uniform(0.5, 2.5))


def reshard(stage: Stage, chance: Random) -> None:
    """Moves a profile to another shard, and lingers while its keys are on both."""
    assert isinstance(stage.topology, Cluster)
    tag, primary = _victim(stage, chance)
    target = chance.choice([node for node in stage.topology.primaries() if node is not primary])
    stage.topology.move_slot(slot_of(tag), target, lambda: stage.pause(chance.choice([0.05, 0.3, 1.2])))
