"""Ends a round: lets the work drain, stops every program, and looks for what is left."""

import contextlib
import subprocess
import time

import psutil

from chaos import flow_plan, processes
from chaos.checker.findings import Findings, Violation
from chaos.checker.leftovers import check_keys, check_record_sizes, check_step_outcomes
from chaos.hosts import Program
from chaos.setting import PROFILES
from chaos.stage import Stage
from chaos.topologies import Topology
from fleet import Fleet, ProfileMetrics, Unavailable

_TOTALS = ("submitted", "succeeded", "failed", "expired", "cancelled", "results_dropped")


def wind_down(stage: Stage, findings: Findings) -> dict[str, dict[str, int]]:
    """Returns Fleet's totals for each profile."""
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
