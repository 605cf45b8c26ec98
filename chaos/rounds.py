"""What one round is to do, and what came of it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from chaos import soak
from chaos.checker.findings import Findings
from chaos.checker.profile import Tally
from chaos.checker.quotas import QuotaUse
from chaos.setting import PROFILES, Setting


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
