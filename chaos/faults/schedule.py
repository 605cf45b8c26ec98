"""Plays faults in a seeded order, those of hosts beside those of servers, so that they also meet."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from random import Random
from typing import NamedTuple

from chaos.faults import of_hosts, of_servers
from chaos.faults.full_redis import full_redis
from chaos.faults.result_flood import result_flood
from chaos.faults.torn_log import torn_log
from chaos.faults.upgrade import upgrade
from chaos.stage import Stage

Fault = Callable[[Stage, Random], None]

# Fleet takes up to a second to start waiting for a replica that has caught up.
_IN_SYNC_SECONDS = 1.2
_OF_HOSTS = (
    of_hosts.kill_supervisor,
    of_hosts.kill_worker,
    of_hosts.kill_child,
    of_hosts.kill_reaper,
    of_hosts.kill_caller,
    of_hosts.freeze_caller,
    of_hosts.freeze_supervisor,
    of_hosts.freeze_worker,
    of_hosts.freeze_child,
    of_hosts.partition,
    of_hosts.drop_replies,
    of_hosts.silence_connections,
    of_hosts.slow_link,
    of_hosts.wrong_clock,
    of_hosts.rolling_deploy,
)
_OF_REPLICATION = (
    of_servers.crash_replica,
    of_servers.cut_replica,
    of_servers.crash_primary,
    of_servers.freeze_primary,
    of_servers.switch_primary,
    of_servers.isolate_primary,
)
_OF_ANY_SERVER = (of_servers.flush_scripts, full_redis, result_flood)
_OF_SERVERS: dict[str, Sequence[Fault]] = {
    "standalone": (*_OF_ANY_SERVER, of_servers.crash_redis, torn_log),
    "sentinel": (*_OF_ANY_SERVER, *_OF_REPLICATION),
    "cluster": (*_OF_ANY_SERVER, *_OF_REPLICATION, of_servers.reshard),
}
# Release 0.1 does not keep its promises through these, or has no such program. So they wait for the upgrade.
_AFTER_UPGRADE = (of_hosts.kill_caller, of_hosts.freeze_caller, of_hosts.slow_link, full_redis, result_flood, torn_log)


def name_of(fault: Fault) -> str:
    return fault.__name__.replace("_", "-")


NAMES = list(dict.fromkeys(map(name_of, itertools.chain(_OF_HOSTS, *_OF_SERVERS.values()))))


class Track(NamedTuple):
    """Faults that are played one after another."""

    seed: str
    faults: Sequence[Fault]
    rest: float
    """The mean time between two, in units, besides any wait for the servers to settle."""
    settles: bool
    upgrades: bool = False

    def order(self) -> Iterator[tuple[Fault, Random]]:
        """Shuffled rounds of every fault. Each has its own dice, so its choices do not depend on timing."""
        chance = Random(self.seed)
        if self.upgrades:
            early = [fault for fault in self.faults if fault not in _AFTER_UPGRADE]
            for fault in (*chance.sample(early, min(len(early), chance.randint(1, 3))), upgrade):
                yield fault, Random(chance.random())
        while self.faults:
            for fault in chance.sample(self.faults, len(self.faults)):
                yield fault, Random(chance.random())

    def play(self, stage: Stage, enough: Callable[[], bool]) -> None:
        for fault, chance in self.order():
            if fault in _AFTER_UPGRADE and stage.has_old_release:
                stage.pause(0.05)
                continue
            if self.settles:
                stage.topology.settle()
                stage.pause(_IN_SYNC_SECONDS / stage.setting.unit)
            stage.pause(self.rest * chance.uniform(0.5, 1.5))
            if enough() and fault is not upgrade:
                return
            if self.settles:
                stage.topology.settle()
            stage.log(f"{name_of(fault)} begins")
            fault(stage, chance)
            stage.log(f"{name_of(fault)} ends")
            stage.played[name_of(fault)] += 1


def tracks(topology: str, names: Collection[str], seed: str, upgrades: bool) -> list[Track]:
    def chosen(faults: Sequence[Fault]) -> list[Fault]:
        return [fault for fault in faults if name_of(fault) in names]

    return [
        Track(f"{seed} {topology} hosts", chosen(_OF_HOSTS), 0.4, settles=False, upgrades=upgrades),
        Track(f"{seed} {topology} servers", chosen(_OF_SERVERS[topology]), 0.3, settles=True),
    ]
