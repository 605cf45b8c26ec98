"""Faults of workers, their hosts and their connections."""

import contextlib
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import psutil

from chaos import processes, records
from chaos.checker.freezes import Freeze
from chaos.hosts import Host, Program
from chaos.network.base import Flow, between
from chaos.stage import Stage

_TEN_MINUTES = 600
_SLOW_PROFILES = ("tenants", "tenants", "processes", "windows", "checkpoints")


def _victim(stage: Stage, chance: Random) -> Host:
    """The host that last started a slow job, since a fault on an idle one shows little."""
    slow = [name for name in _SLOW_PROFILES if name in stage.setting.profiles]
    profile, hosts = chance.choice(slow or stage.deployment.profiles), stage.deployment.hosts
    host, by_worker = chance.choice(hosts), {each.worker.number: each for each in hosts}
    for record in records.read(records.path_of(Path(stage.setting.folder), profile), last=500):
        if record.kind == records.Kind.START:
            host = by_worker.get(record.worker, host)
    stage.log(f"  hits {host.worker.name}")
    return host


def _reaper_and_child(stage: Stage, chance: Random) -> list[psutil.Process]:
    """A reaper and the child that it watches."""
    for _ in range(600):
        reapers = [
            each
            for host in stage.deployment.hosts
            for each in processes.descendants(host.worker.process.pid, recursive=False)
        ]
        if reapers and (children := processes.descendants((reaper := chance.choice(reapers)).pid, recursive=False)):
            return [reaper, children[0]]
        stage.pause(0.05)
    return []


@contextlib.contextmanager
def _stopped(targets: list[psutil.Process]) -> Iterator[None]:
    processes.send(signal.SIGSTOP, targets)
    try:
        yield
    finally:
        processes.send(signal.SIGCONT, targets)


def _freeze(stage: Stage, program: Program | None, targets: list[psutil.Process], units: float) -> None:
    start = time.monotonic()
    with _stopped(targets):
        stage.pause(units)
    stage.freezes.append(Freeze(program.number if program else None, start, time.monotonic()))


def kill_supervisor(stage: Stage, chance: Random) -> None:
    stage.deployment.replace_worker(_victim(stage, chance), family=False)


def kill_worker(stage: Stage, chance: Random) -> None:
    """The supervisor and all its children at once."""
    stage.deployment.replace_worker(_victim(stage, chance), family=True)


def kill_child(stage: Stage, chance: Random) -> None:
    processes.send(signal.SIGKILL, _reaper_and_child(stage, chance)[1:])


def kill_reaper(stage: Stage, chance: Random) -> None:
    processes.send(signal.SIGKILL, _reaper_and_child(stage, chance)[:1])


def kill_caller(stage: Stage, chance: Random) -> None:
    stage.deployment.caller.kill()
    stage.deployment.start_caller()


def freeze_caller(stage: Stage, chance: Random) -> None:
    """For longer than a lease, with the jobs that it runs and the slots that it holds."""
    caller = stage.deployment.caller
    _freeze(stage, caller, caller.family(), stage.outage(chance, 1.5, 2))


def freeze_supervisor(stage: Stage, chance: Random) -> None:
    """For longer than a lease, while its children go on."""
    host = _victim(stage, chance)
    _freeze(stage, host.worker, host.worker.itself(), stage.outage(chance, 1.5, 2))


def freeze_worker(stage: Stage, chance: Random) -> None:
    """For longer than a lease, with its children, as when a virtual machine is paused."""
    host = _victim(stage, chance)
    _freeze(stage, host.worker, host.worker.family(), stage.outage(chance, 1.5, 2))


def freeze_child(stage: Stage, chance: Random) -> None:
    """Its supervisor is awake, so this excuses no overlap."""
    _freeze(stage, None, _reaper_and_child(stage, chance)[chance.randrange(2) :], chance.uniform(0.5, 1.5))


def partition(stage: Stage, chance: Random) -> None:
    servers = [node.host for node in (*stage.topology.nodes, *stage.topology.sentinels)]
    with stage.network.blocked(between([_victim(stage, chance).place.address], servers)):
        stage.pause(stage.outage(chance, 1.2, 2))


def drop_replies(stage: Stage, chance: Random) -> None:
    """Requests arrive and are carried out, but the connection breaks before their replies are back."""
    for host in chance.choices(stage.deployment.hosts, k=4):
        with stage.network.blocked([Flow(target=host.place.address)]):
            stage.pause(chance.uniform(0.03, 0.15))
            stage.network.reset(host.place.address)
        stage.pause(0.05)


def silence_connections(stage: Stage, chance: Random) -> None:
    """Open connections go silent and new ones work, as when a NAT forgets. Old requests arrive late."""
    address = _victim(stage, chance).place.address
    ports = stage.network.ports_of(address)
    flows = [flow for port in ports for flow in (Flow(address, None, port, None), Flow(None, address, None, port))]
    with stage.network.blocked(flows):
        stage.pause(chance.uniform(1, 1.5))


def slow_link(stage: Stage, chance: Random) -> None:
    """A large argument or result takes one to four seconds, while all the host's other requests share the link."""
    address, rate = _victim(stage, chance).place.address, chance.choice([300_000, 1_000_000])
    stage.log(f"  {rate:,} bytes a second")
    with stage.network.slowed(address, rate):
        stage.pause(chance.uniform(2, 3))


def wrong_clock(stage: Stage, chance: Random) -> None:
    """One host's clock jumps ahead and another's back, for their workers and producers. They stay wrong."""
    for host, error in zip(chance.sample(stage.deployment.hosts, 3), (_TEN_MINUTES, -_TEN_MINUTES, 0), strict=True):
        assert host.clock
        host.clock.set(error)


def rolling_deploy(stage: Stage, chance: Random) -> None:
    for host in chance.sample(stage.deployment.hosts, len(stage.deployment.hosts)):
        old = host.worker
        stage.deployment.start_worker(host)
        old.dismiss()
        # One that cannot reach Redis may take longer. It is checked at the end.
        with contextlib.suppress(subprocess.TimeoutExpired):
            old.process.wait(stage.setting.unit)
        stage.pause(0.1)
