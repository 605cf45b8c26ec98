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
    def level(self) -> bool:
        """Whether it grew no more in the second half than the slack allows."""
        return self.sixths[5] - self.sixths[3] <= max(self.sixths[3] * _SLACK_SHARE, _SLACK_BYTES)


def watch(stage: Stage, seconds: float) -> dict[str, Trend | None]:
    """For each group, one process that lived through the second half, or None if there was none."""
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
    return {name: trend_to_report(members.values()) for name, members in groups.items()}


def trend_to_report(members: Iterable[list[int]]) -> Trend | None:
    """That of the largest process that is not level, or else of the largest."""
    lasting = [Trend.of(each) for each in members if len(each) == _SAMPLES and all(each[_SAMPLES // 2 :])]
    return max(lasting, key=lambda trend: (not trend.level, trend.sixths[5]), default=None)
