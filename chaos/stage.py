"""What a fault can act on, and the log of what the faults did."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from chaos.checker.findings import Findings
from chaos.checker.freezes import Freeze
from chaos.checker.tears import Tear
from chaos.hosts import Deployment
from chaos.network.base import Network
from chaos.setting import Setting
from chaos.topologies import Topology


class Abandoned(Exception):
    """The run is ending early."""


@dataclass
class Stage:
    setting: Setting
    network: Network
    topology: Topology
    deployment: Deployment
    abandon: threading.Event
    findings: Findings
    played: Counter[str] = field(default_factory=Counter)
    freezes: list[Freeze] = field(default_factory=list)
    tears: list[Tear] = field(default_factory=list)
    is_upgraded: bool = False
    has_failed: bool = False
    """A fault could not be played, so the round is ending early."""

    @property
    def has_old_release(self) -> bool:
        return self.setting.upgrades and not self.is_upgraded

    def pause(self, units: float) -> None:
        if self.abandon.wait(units * self.setting.unit) or self.has_failed:
            raise Abandoned

    def outage(self, chance: Random, shortest: float, longest: float) -> float:
        """So many leases, in units. Most outages under a long lease last so many units instead, and must do no harm."""
        return chance.uniform(shortest, longest) * (
            self.setting.lease / self.setting.unit if chance.random() < 0.2 else 1
        )

    def until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """By default it waits for longer than anything should take."""
        deadline = time.monotonic() + (90 + self.setting.patience if seconds is None else seconds)
        while not (met := condition()) and time.monotonic() < deadline:
            self.pause(0.05)
        return met

    def log(self, line: str) -> None:
        """Stamped like the records, and like the logs of workers and servers."""
        with Path(self.setting.folder, "faults.log").open("a") as file:
            print(f"{time.monotonic():.3f} {time.strftime('%X')} {line}", file=file)
