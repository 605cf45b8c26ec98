"""What the driver and the programs that it starts agree on."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

from chaos.records import Journal, path_of


class Limits(NamedTuple):
    budget: int
    key_cap: int | None = None
    windows: bool = False
    reserves: bool = False
    """Its jobs are short, so a run in which none started as a reserved job has left something untested."""
    quotas: Mapping[str, int] = {}
    """Their amounts, for each span of QUOTA_SECONDS."""
    max_batch: int = 1


# Three workers of 32 slots can pass every one of these budgets.
SLOTS = 32
PROFILES = {
    "threads": Limits(72, reserves=True),
    "coroutines": Limits(72, reserves=True),
    "tenants": Limits(8, key_cap=2),
    "processes": Limits(3),
    "short": Limits(3, key_cap=2, reserves=True),
    "windows": Limits(3, key_cap=1, windows=True),
    "large": Limits(3),
    "flows": Limits(2),
    "weighted": Limits(12, key_cap=8, reserves=True),
    "metered": Limits(4, reserves=True, quotas={"tokens": 2000, "requests": 80}),
    "batches": Limits(4, quotas={"tokens": 2000}, max_batch=6),
    "streams": Limits(4),
    "checkpoints": Limits(3),
    "callers": Limits(3),
    "defaults": Limits(2),
}
# Most jobs are theirs.
FAST_PROFILES = ("threads", "coroutines")
# Those that release 0.1 serves before an upgrade. Its jobs have the numbers up to OLD_NUMBERS.
OLD_PROFILES = ("threads", "coroutines", "tenants", "processes", "short", "windows")
OLD_NUMBERS = 200_000
# The profile that a fault floods with results. Its jobs are not judged.
FLOOD = "flood"
WINDOW_KEYS = range(1, 9)
QUOTA_SECONDS = 1
PRODUCERS = 2
DEFAULT_LEASE = 30
# A round may leave any of these options of profiles, tasks and workers to Fleet.
OPTIONS_WITH_DEFAULTS = (
    "lease",
    "keep_result",
    "keep_dead",
    "remember",
    "retry_delay",
    "stream_buffer",
    "slots",
    "grace",
)


@dataclass(frozen=True)
class Setting:
    folder: str
    lease: float
    rate: float
    """Jobs a second, from all producers."""
    patience_units: float = 15
    profiles: Sequence[str] = tuple(PROFILES)
    """Those that get work."""
    read_every: int = 1
    """In the two fast profiles, the outcome of one job in so many is read back."""
    gentle: bool = False
    """No job crashes, hangs or is large, so that children live long and memory is steady enough to be watched."""
    defaults: Sequence[str] = ()
    """Those of OPTIONS_WITH_DEFAULTS that are not set."""
    worker_options: Sequence[str] = ()
    hooks: bool = False
    """The app has middleware, so jobs have headers."""
    upgrades: bool = False
    """The round begins on release 0.1."""
    old_release: bool = False
    """This program runs that release."""
    number: int = 0
    """Names this worker, producer or caller in the records."""
    address: str | None = None
    """Where its connections are to come from."""

    @property
    def unit(self) -> float:
        """The seconds in which faults and slow jobs are measured. It is the lease, unless that is long."""
        return self.lease if self.lease < 10 else 2

    @property
    def keep(self) -> float:
        """How long outcomes, dead letters and the ids of items are kept: for longer than any run of faults."""
        return 30 if self.gentle else 3600 if self.old_release else max(30 * self.unit, 8 * self.lease)

    @property
    def patience(self) -> float:
        """How long to wait, once the faults are over, for the next job to end."""
        return self.patience_units * self.unit + 2 * (self.lease - self.unit)

    @property
    def old_jobs_file(self) -> Path:
        """Lists the jobs of release 0.1 whose outcomes are to be read after the upgrade."""
        return Path(self.folder, "old-jobs.txt")

    @classmethod
    def inherited(cls) -> Self:
        return cls(**json.loads(os.environ["CHAOS_SETTING"]))

    def environment(self) -> dict[str, str]:
        return {"CHAOS_SETTING": json.dumps(asdict(self))}

    def journal(self, profile: str) -> Journal:
        return Journal(path_of(Path(self.folder), profile), self.number)

    def progress_file(self, producer: int) -> Path:
        """Holds the number of jobs that this producer has had accepted."""
        return Path(self.folder, f"producer-{producer}.progress")
