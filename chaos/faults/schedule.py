"""Plays faults in a seeded order, those of hosts beside those of servers, so that they also meet."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from random import Random
from typing import NamedTuple

from chaos.faults import of_hosts, of_servers
from chaos.faults.full_redis import full_redis
from chaos.faults.torn_log import torn_log
from chaos.stage import Stage

Fault = Callable[[Stage, Random], None]

# Fleet takes up to a second to start waiting for a replica that has caught up.
_IN_SYNC_SECONDS = 1.2
_OF_HOSTS = (
    of_hosts.kill_supervisor,
    of_hosts.kill_worker,
    of_hosts.kill_child,
    of_hosts.kill_reaper,
    of_hosts.kill_holder,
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
_OF_SERVERS: dict[str, Sequence[Fault]] = {
    "standalone": (of_servers.flush_scripts, full_redis, of_servers.crash_redis, torn_log),
    "sentinel": (of_servers.flush_scripts, full_redis, *_OF_REPLICATION),
    "cluster": (of_servers.flush_scripts, full_redis, *_OF_REPLICATION, of_servers.reshard),
}


def name_of(fault: Fault) -> str:
    return fault.__name__.replace("_", "-")


NAMES = list(dict.fromkeys(map(name_of, itertools.chain(_OF_HOSTS, *_OF_SERVERS.values()))))


class Track(NamedTuple):
    """Faults that are played one after another."""

    seed: str
    faults: Sequence[Fault]
    rest: float
    """The mean time between two, in leases, besides any wait for the servers to settle."""
    settles: bool

    def order(self) -> Iterator[tuple[Fault, Random]]:
        """Shuffled rounds of every fault. Each has its own dice, so its choices do not depend on timing."""
        chance = Random(self.seed)
        while self.faults:
            for fault in chance.sample(self.faults, len(self.faults)):
                yield fault, Random(chance.random())

    def play(self, stage: Stage, enough: Callable[[], bool]) -> None:
        for fault, chance in self.order():
            if self.settles:
                stage.topology.settle()
                stage.pause(_IN_SYNC_SECONDS / stage.setting.lease)
            stage.pause(self.rest * chance.uniform(0.5, 1.5))
            if enough():
                return
            if self.settles:
                stage.topology.settle()
            stage.log(f"{name_of(fault)} begins")
            fault(stage, chance)
            stage.log(f"{name_of(fault)} ends")
            stage.played[name_of(fault)] += 1


def tracks(topology: str, names: Collection[str], seed: int) -> list[Track]:
    def chosen(faults: Sequence[Fault]) -> list[Fault]:
        return [fault for fault in faults if name_of(fault) in names]

    return [
        Track(f"{seed} {topology} hosts", chosen(_OF_HOSTS), 0.4, settles=False),
        Track(f"{seed} {topology} servers", chosen(_OF_SERVERS[topology]), 0.3, settles=True),
    ]
