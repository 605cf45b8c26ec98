"""Watches the memory of Redis, supervisors and children under a steady load."""

import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import psutil

from chaos.stage import Stage

_SAMPLES = 300
# Allocators and hash tables move in steps, so a little growth is no trend.
_SLACK_SHARE = 0.03
_SLACK_BYTES = 1 << 20


class Trend(NamedTuple):
    """Median bytes in each sixth of the time."""

    sixths: list[float]

    @classmethod
    def of(cls, samples: Sequence[int]) -> "Trend":
        size = len(samples)
        return cls([statistics.median(samples[size * part // 6 : size * (part + 1) // 6]) for part in range(6)])

    @property
    def excess(self) -> float:
        """How much more it grew in the second half than the slack allows."""
        return self.sixths[5] - self.sixths[3] - max(self.sixths[3] * _SLACK_SHARE, _SLACK_BYTES)

    @property
    def level(self) -> bool:
        return self.excess <= 0


def watch(stage: Stage, seconds: float) -> dict[str, Trend | None]:
    """For each group, the process that grew most. None if no process of it lived through the second half."""
    groups: dict[str, dict[object, list[int]]] = {name: defaultdict(list) for name in ("Redis", "supervisor", "child")}
    start = time.monotonic()
    for step in range(1, _SAMPLES + 1):
        stage.pause(max(0, start + seconds * step / _SAMPLES - time.monotonic()) / stage.setting.unit)
        sizes: dict[tuple[str, object], int] = {}
        for node in stage.topology.nodes:
            sizes["Redis", node] = node.info("memory")["used_memory"]
        for host in stage.deployment.hosts:
            for place, process in enumerate(host.worker.family()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    sizes["child" if place else "supervisor", process] = process.memory_info().rss
        for (group, member), size in sizes.items():
            samples = groups[group][member]
            samples += [0] * (step - 1 - len(samples)) + [size]
    return {name: _worst(members.values()) for name, members in groups.items()}


def _worst(members: Iterable[list[int]]) -> Trend | None:
    lasting = [Trend.of(each) for each in members if len(each) == _SAMPLES and all(each[_SAMPLES // 2 :])]
    return max(lasting, key=lambda trend: trend.excess, default=None)
