"""One round on one topology: start everything, play the faults, let the work drain, and check."""

import contextlib
import os
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import psutil
import redis

from chaos import flow_plan, processes, soak
from chaos.checker.checkpoints import check_checkpoints
from chaos.checker.findings import Findings, Violation
from chaos.checker.flows import Flows
from chaos.checker.leftovers import check_keys, check_record_sizes, check_step_outcomes
from chaos.checker.logs import check_logged, logged_jobs
from chaos.checker.profile import Tally, check_profile
from chaos.checker.promptness import check_abandoned_slots
from chaos.checker.quotas import QuotaUse, check_quotas
from chaos.checker.streams import check_streams
from chaos.errors import ChaosError
from chaos.exchanges import reserved_starts
from chaos.faults import schedule
from chaos.hosts import Deployment, Program
from chaos.network.base import Network
from chaos.nodes import Place
from chaos.records import Kind, Record, path_of, read
from chaos.setting import PROFILES, Setting
from chaos.stage import Stage
from chaos.topologies import Cluster, Sentinel, Standalone, Topology
from fleet import Fleet, FleetError, ProfileMetrics, Unavailable

TOPOLOGIES: dict[str, type[Topology]] = {"standalone": Standalone, "sentinel": Sentinel, "cluster": Cluster}
_TOTALS = ("submitted", "succeeded", "failed", "expired", "cancelled", "results_dropped")
# A short log is quick to load after a crash.
_SERVER_OPTIONS = ("--auto-aof-rewrite-min-size", "16mb")


@dataclass(frozen=True)
class Plan:
    topology: str
    setting: Setting
    server: str
    """The program."""
    seed: str
    kinds: Collection[str]
    jobs: int
    faults: int
    seconds: float
    """It plays faults for at least this long."""
    time_limit: float
    must_reserve: bool
    soak: float | None
    wait_for_replica: bool
    python_path: list[Path]
    clock_library: Path | None


@dataclass
class Result:
    plan: Plan
    seconds: float = 0
    problem: str | None = None
    """Why it does not count, though it may have broken no promise."""
    dropped: int = 0
    """Values that Fleet dropped, once they had been read, to free memory."""
    repairs: int = 0
    """How often a worker logged that it had repaired a profile."""
    flows: int = 0
    steps: int = 0
    played: Counter[str] = field(default_factory=Counter)
    tallies: dict[str, Tally] = field(default_factory=dict)
    quotas: dict[str, list[QuotaUse]] = field(default_factory=dict)
    memory: dict[str, soak.Trend | None] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)

    @property
    def never_reserved(self) -> bool:
        """Whether it had profiles of short jobs, and none of those started as a reserved job."""
        counts = [tally.reserved for name, tally in self.tallies.items() if PROFILES[name].reserves]
        return self.plan.must_reserve and bool(counts) and not any(counts)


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
    os.environ["FLEET_TEST_SERVER"] = plan.server
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(new_network()))
        stack.callback(processes.kill_descendants)
        site = partial(_place_server, network)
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
        totals = _wind_down(stage, result.findings)
    _check_records(stage, totals, result)
    result.played = stage.played


def _place_server(network: Network, name: str, ports: Sequence[int]) -> Place:
    """Servers go first for the CPU, where that is allowed.

    One that is starved for a second fails over by itself, and perhaps to a replica that has not caught up.
    """
    return replace(network.place(name, ports), niceness=-10)


def _check_records(stage: Stage, totals: dict[str, dict[str, int]], result: Result) -> None:
    plan, folder, findings = result.plan, Path(stage.setting.folder), result.findings
    records = (record for name in flow_plan.FLOW_PROFILES for record in read(path_of(folder, name)))
    flows = Flows(records, stage.tears, result.findings)
    result.flows, result.steps = flows.flows, flows.steps
    for name in plan.setting.profiles:
        limits = PROFILES[name]
        path, of_jobs = (
            path_of(folder, name),
            {total: totals[name][total] - flows.totals[name][total] for total in _TOTALS},
        )
        tally = check_profile(path, limits, of_jobs, stage.freezes, stage.tears, plan.setting.lease, result.findings)
        jobs, attempts = tally.jobs + flows.totals[name]["submitted"], tally.attempts + flows.attempts[name]
        result.tallies[name] = tally._replace(jobs=jobs, attempts=attempts)
        result.quotas[name] = check_quotas(name, limits, read(path), time.time() - time.monotonic(), result.findings)
    result.dropped = sum(each["results_dropped"] for each in totals.values())
    result.repairs = sum(log.read_bytes().count(b"checked and repaired") for log in folder.glob("worker-*.log"))

    def records_of(profile: str) -> tuple[str, Iterator[Record]]:
        return profile, read(path_of(folder, profile))

    check_streams(*records_of("streams"), any(tear.profile == "streams" for tear in stage.tears), findings)
    check_checkpoints(*records_of("checkpoints"), {job for tear in stage.tears for job in tear.ended}, findings)
    check_abandoned_slots(*records_of("callers"), plan.setting.lease, findings)
    logged = logged_jobs(folder.glob("worker-*.log"))
    check_logged(*records_of("defaults"), logged, stage.deployment.kills, plan.setting.lease, findings)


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


def _wind_down(stage: Stage, findings: Findings) -> dict[str, dict[str, int]]:
    """Lets the work drain, stops every program, and looks for what is left. Returns Fleet's totals."""
    deployment, topology = stage.deployment, stage.topology
    topology.settle()
    stage.log("draining")
    _dismiss(stage, [*deployment.producers, deployment.caller])
    # A request that a fault held back could still arrive, and make a job when the workers have gone.
    for node in topology.nodes:
        node.call("CLIENT", "KILL", "TYPE", "normal")
    with Fleet(topology.url, timeout=30) as app:
        _drain(stage, app)
        _dismiss(stage, deployment.programs)
        metrics = app.metrics()
    for complaint in deployment.complaints():
        findings.add(Violation.EXIT, complaint)
    topology.settle()
    for node in topology.primaries():
        check_keys(node, findings)
        check_record_sizes(node, findings)
    check_step_outcomes(topology.primaries(), findings)
    _check_processes(stage, findings)
    return {name: {total: getattr(metrics.get(name), total, 0) for total in _TOTALS} for name in PROFILES}


def _dismiss(stage: Stage, programs: list[Program]) -> None:
    for program in programs:
        if not program.dismissed:
            program.dismiss()
    stage.until(lambda: all(each.process.poll() is not None for each in programs))


def _drain(stage: Stage, app: Fleet) -> None:
    """Waits for windows, flows, dead holders' leases and unclaimed jobs, for as long as they keep getting fewer."""

    def unfinished(each: ProfileMetrics) -> int:
        return each.in_flight + each.queued + each.delayed + each.items + each.waiters

    fewest, deadline = None, time.monotonic() + stage.setting.patience
    while fewest != 0 and time.monotonic() < deadline:
        stage.pause(0.05)
        with contextlib.suppress(Unavailable):
            left = sum(map(unfinished, app.metrics().values())) + _left_of_flows(stage.topology)
            if fewest is None or left < fewest:
                fewest, deadline = left, time.monotonic() + stage.setting.patience


def _left_of_flows(topology: Topology) -> int:
    """Between two steps a flow has no job in any queue, and one that was forgotten may have messages on their way."""
    tags = [f"{{{name}}}" for name in flow_plan.FLOW_PROFILES]
    return sum(
        topology.primary_of(tag).call("ZCARD", f"fleet:{tag}:{key}") for tag in tags for key in ("flows", "outbox")
    )


def _check_processes(stage: Stage, findings: Findings) -> None:
    nodes = (*stage.topology.nodes, *stage.topology.sentinels)
    servers = {node.process.pid for node in nodes if node.process}

    def strays() -> list[psutil.Process]:
        return [each for each in processes.descendants(recursive=False) if each.pid not in servers]

    stage.until(lambda: not strays(), stage.setting.patience)
    for stray in strays():
        with contextlib.suppress(psutil.NoSuchProcess):
            findings.add(Violation.PROCESS_LEFT, f"{stray.pid}: {subprocess.list2cmdline(stray.cmdline())}")
