"""A Redis that runs short of memory, and then has none left."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random

from chaos import records
from chaos.checker.findings import Violation
from chaos.nodes import Node
from chaos.setting import PROFILES
from chaos.stage import Stage
from fleet import Fleet, Unavailable


def full_redis(stage: Stage, chance: Random) -> None:
    """It stays full until a producer has been refused and the workers have drained the queues."""
    nodes, share_used = stage.topology.nodes, chance.uniform(0.8, 1)
    with memory_limit(nodes, lambda memory: round(memory["used_memory"] / share_used)):
        stage.pause(chance.uniform(0.3, 1))
        # An empty server takes this much, so nothing that Fleet frees makes room.
        with memory_limit(nodes, lambda memory: memory["used_memory_startup"]):
            stage.log("  no memory is left")
            if problem := _await_drained(stage, time.monotonic()):
                stage.findings.add(Violation.STALL, f"while Redis was full, {problem}")


@contextlib.contextmanager
def memory_limit(nodes: Sequence[Node], limit: Callable[[dict[str, int]], int]) -> Iterator[None]:
    """`limit` gives a node's `maxmemory` from its `INFO memory`."""
    try:
        for node in nodes:
            node.call("CONFIG", "SET", "maxmemory", limit(node.info("memory")))
        yield
    finally:
        for node in nodes:
            node.call("CONFIG", "SET", "maxmemory", 0)


def _await_drained(stage: Stage, since: float) -> str | None:
    """Says what was still missing when the queues had stopped getting shorter."""
    fewest, deadline, problem = None, since + stage.setting.patience, "its metrics could not be read"
    refused = False
    with Fleet(stage.topology.url) as app:
        while time.monotonic() < deadline:
            stage.pause(0.05)
            refused = refused or was_refused(stage, since)
            with contextlib.suppress(Unavailable):
                # A profile may wait for its results to be read, and those of a submit that raised never are.
                metrics = app.metrics().items()
                queued = {name: each.queued for name, each in metrics if each.queued and not each.held_by_results}
                if refused and not queued:
                    return None
                problem = f"these jobs stayed queued: {queued}" if queued else "no producer was refused"
                if fewest is None or sum(queued.values()) < fewest:
                    fewest, deadline = sum(queued.values()), time.monotonic() + stage.setting.patience
    return problem


def was_refused(stage: Stage, since: float) -> bool:
    paths = (records.path_of(Path(stage.setting.folder), name) for name in PROFILES)
    latest = (record for path in paths for record in records.read(path, last=500))
    return any(record.kind == records.Kind.REFUSED and record.time > since for record in latest)
