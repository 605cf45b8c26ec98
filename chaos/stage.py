"""What a fault can act on, and the log of what the faults did."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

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

    def pause(self, leases: float) -> None:
        if self.abandon.wait(leases * self.setting.lease):
            raise Abandoned

    def log(self, line: str) -> None:
        """Stamped like the records, and like the logs of workers and servers."""
        with Path(self.setting.folder, "faults.log").open("a") as file:
            print(f"{time.monotonic():.3f} {time.strftime('%X')} {line}", file=file)
