"""One round on one topology: start everything, play the faults, let the work drain, and check."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from pathlib import Path

import redis

from chaos import processes, soak
from chaos.checker.findings import Violation
from chaos.checker.round import check_records
from chaos.errors import ChaosError
from chaos.exchanges import reserved_starts
from chaos.faults import schedule
from chaos.hosts import Deployment
from chaos.network.base import Network
from chaos.nodes import Place
from chaos.records import Kind, path_of, read
from chaos.rounds import Plan, Result
from chaos.setting import PROFILES, Setting
from chaos.stage import Stage
from chaos.topologies import Cluster, Sentinel, Standalone, Topology
from chaos.wind_down import wind_down
from fleet import FleetError

TOPOLOGIES: dict[str, type[Topology]] = {"standalone": Standalone, "sentinel": Sentinel, "cluster": Cluster}
# A short log is quick to load after a crash.
_SERVER_OPTIONS = ("--auto-aof-rewrite-min-size", "16mb")


def run(plan: Plan, new_network: Callable[[], Network], abandon: threading.Event) -> Result:
    result, started = Result(plan), time.monotonic()
    try:
        _play(result, new_network, abandon)
    except (ChaosError, FleetError, redis.RedisError) as error:
        result.problem = f"It could not be completed: {error}"
    result.seconds = time.monotonic() - started
    return result


def _play(result: Result, new_network: Callable[[], Network], abandon: threading.Event) -> None:
    plan, folder = result.plan, Path(result.plan.setting.folder)
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(new_network()))
        stack.callback(processes.kill_descendants)
        site = partial(_place_server, network, plan.server)
        topology = stack.enter_context(TOPOLOGIES[plan.topology](folder, *_SERVER_OPTIONS, site=site))
        url = topology.url if plan.wait_for_replica else f"{topology.url}?wait_for_replica=no"
        environment = {"FLEET_URL": url, "PYTHONPATH": os.pathsep.join(map(str, plan.python_path))}
        deployment = Deployment(network, plan.setting, environment, plan.clock_library, "result-flood" in plan.kinds)
        stage = Stage(plan.setting, network, topology, deployment, abandon, result.findings)
        _await_work(stage)
        if plan.soak:
            _soak(stage, plan.soak, result)
        elif not _storm(stage, plan):
            result.problem = "It ended before it had had all its jobs and faults."
        _await_work(stage)
        # While the CPU is short, a worker reserves little.
        stage.until(lambda: not plan.must_reserve or _have_reserved(plan.setting), plan.setting.patience)
        totals = wind_down(stage, result.findings)
    check_records(stage, totals, result)
    result.played = stage.played
    if result.never_reserved:
        result.problem = result.problem or "No reserved job started, so reservations were not tested."


def _place_server(network: Network, server: str, name: str, ports: Sequence[int]) -> Place:
    """Servers go first for the CPU, where that is allowed.

    One that is starved for a second fails over by itself, and perhaps to a replica that has not caught up.
    """
    return replace(network.place(name, ports), niceness=-10, server=server)


def _await_work(stage: Stage) -> None:
    def has_started(profile: str) -> bool:
        return any(record.kind == Kind.START for record in read(path_of(Path(stage.setting.folder), profile)))

    if not stage.until(lambda: bool(stage.deployment.complaints()) or all(map(has_started, stage.deployment.profiles))):
        stage.findings.add(Violation.STALL, "some profile never started a job")


def _have_reserved(setting: Setting) -> bool:
    paths = [path_of(Path(setting.folder), name) for name in setting.profiles if PROFILES[name].reserves]
    return not paths or any(any(reserved_starts(read(path))) for path in paths)


def _soak(stage: Stage, seconds: float, result: Result) -> None:
    result.memory = soak.watch(stage, seconds)
    for group, trend in result.memory.items():
        if not trend or not trend.level:
            what = "was still growing in the second half" if trend else "never lived long enough to tell"
            result.findings.add(Violation.GROWTH, f"a {group} process {what}")


def _storm(stage: Stage, plan: Plan) -> bool:
    """Plays faults until there have been enough of them and of jobs, and one of each kind. Says whether there were."""
    tracks, began = schedule.tracks(plan.topology, plan.kinds, plan.seed, plan.setting.upgrades), time.monotonic()
    kinds = [schedule.name_of(fault) for track in tracks for fault in track.faults]

    def complete() -> bool:
        played = stage.played.copy()
        enough_faults = all(played[kind] for kind in kinds) and (not kinds or played.total() >= plan.faults)
        return enough_faults and stage.deployment.accepted() >= plan.jobs and time.monotonic() > began + plan.seconds

    def over() -> bool:
        return complete() or time.monotonic() > began + plan.time_limit or bool(stage.deployment.complaints())

    with ThreadPoolExecutor() as pool:
        done, _ = wait([pool.submit(track.play, stage, over) for track in tracks], return_when=FIRST_EXCEPTION)
        for error in filter(None, (each.exception() for each in done)):
            stage.has_failed = True
            raise error
    stage.until(over, plan.time_limit)
    return complete()
