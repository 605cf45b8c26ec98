"""Who races, and at what settings. To add a peer: a module in apps/, a row here, a name in scripts/bench."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import psutil


@dataclass(frozen=True)
class Contender:
    name: str
    library: str
    # The worker's command line, less its options. {app} is the library's module in apps/.
    command: str
    options: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def app(self) -> str:
        return f"bench.apps.{self.library}_app"

    @property
    def worker(self) -> list[str]:
        return [*self.command.format(app=self.app).split(), *self.options.split()]

    @property
    def settings(self) -> str:
        """What bears on speed. BENCH_ variables only choose what the name already says."""
        tuning = [f"{key}={value}" for key, value in self.environment.items() if not key.startswith("BENCH_")]
        return " ".join([*tuning, *self.options.split()])

    @property
    def is_peer(self) -> bool:
        return self.library != "fleet"


def _fleet(executor: str, slots: int | None = None) -> Contender:
    name, options = (f"fleet-{executor}-{slots}", f"--slots {slots}") if slots else (f"fleet-{executor}", "")
    return Contender(name, "fleet", "fleet-worker {app}:app", options, {"BENCH_EXECUTOR": executor})


def _taskiq(broker: str) -> Contender:
    options = f"--workers {CORES} --max-prefetch 100 --no-parse"
    command = "taskiq worker {app}:broker --log-level WARNING"
    return Contender(f"taskiq-{broker}", "taskiq", command, options, {"BENCH_BROKER": broker})


CORES = psutil.cpu_count() or 1

CONTENDERS = [
    _fleet("thread"),
    _fleet("async"),
    _fleet("process"),
    _fleet("thread", 256),
    _fleet("async", 256),
    _fleet("process", 32),
    Contender("huey", "huey", "huey_consumer {app}.huey --quiet", f"-w {2 * CORES} -k process"),
    # Its default prefetch, two jobs a thread, halves its rate. Its default log level has no line for a job.
    Contender(
        "dramatiq",
        "dramatiq",
        "dramatiq {app}:broker",
        f"-p {CORES} -t 4",
        {"dramatiq_queue_prefetch": "1000"},
    ),
    _taskiq("stream"),
    _taskiq("list"),
]

# The distributions whose versions are printed.
PACKAGES = ["fleet-worker", "huey", "dramatiq", "taskiq", "taskiq-redis", "uvloop", "redis", "hiredis"]
