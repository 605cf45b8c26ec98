"""Who races, and at what settings. To add a peer: a module in apps/, a row here, a name in scripts/bench."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

CORES = os.cpu_count() or 1

# The "sleep" work: how many of its jobs may run at once in the whole fleet, and how long each takes.
BUDGET = 8
SLEEP_SECONDS = 0.01


@dataclass(frozen=True)
class Setting:
    options: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    # How many times the command is started, for one that has no pool of processes worth using.
    copies: int = 1

    def __str__(self) -> str:
        words = " ".join([*(f"{key}={value}" for key, value in self.environment.items()), *self.options.split()])
        return (f"`{words}`" if words else "defaults") + (f", {self.copies} workers" if self.copies > 1 else "")


@dataclass(frozen=True)
class Contender:
    name: str
    library: str
    # The worker's command line, less its options. {app} is the library's module in apps/, and {url} is Redis.
    command: str
    # Jobs to drain at first. A trial that turns out too short is run again with more.
    jobs: int
    setting: Setting = Setting()
    # By measure, where another setting does better.
    tuned: Mapping[str, Setting] = field(default_factory=dict)
    # Chooses what the name already says.
    variant: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_peer(self) -> bool:
        return self.library != "fleet"

    def setting_for(self, measure: str) -> Setting:
        return self.tuned.get(measure, self.setting)


def _fleet(executor: str, jobs: int, slots: int | None = None) -> Contender:
    name, options = (f"fleet-{executor}-{slots}", f"--slots {slots}") if slots else (f"fleet-{executor}", "")
    command = "fleet-worker {app}:app"
    # By default a worker has one process a core, and three workers may then have fewer slots than the budget.
    tuned = {"budget": Setting(f"--slots {BUDGET}")} if name == "fleet-process" else {}
    return Contender(name, "fleet", command, jobs, Setting(options), tuned, {"BENCH_EXECUTOR": executor})


def _taskiq(broker: str) -> Contender:
    setting = Setting(f"--workers {CORES} --max-prefetch 100 --no-parse")
    command = "taskiq worker {app}:broker --log-level WARNING"
    return Contender(f"taskiq-{broker}", "taskiq", command, 10_000, setting, variant={"BENCH_BROKER": broker})


# Dramatiq's default, two jobs a thread, halves its rate.
_PREFETCH = {"dramatiq_queue_prefetch": "1000"}

# Under a budget, the three workers must have more slots than the budget, or the limiter would go untested.
CONTENDERS = [
    _fleet("thread", 50_000),
    _fleet("async", 50_000),
    _fleet("process", 7000),
    _fleet("thread", 100_000, 256),
    _fleet("async", 100_000, 256),
    _fleet("process", 70_000, 32),
    _fleet("process", 120_000, 128),
    Contender(
        "huey",
        "huey",
        "huey_consumer {app}.huey --quiet",
        11_000,
        Setting(f"-w {2 * CORES} -k process"),
        {"remote": Setting(f"-w {8 * CORES} -k process")},
    ),
    Contender(
        "dramatiq",
        "dramatiq",
        "dramatiq {app}:broker",
        10_000,
        Setting(f"-p {CORES} -t 4", _PREFETCH),
        {
            # It polls, and this is the longest pause in ms. At 1 it spins.
            "latency": Setting("-p 1 -t 1", {"dramatiq_worker_timeout": "4"}),
            "budget": Setting("-p 1 -t 3"),
            "remote": Setting(f"-p {CORES} -t 16", _PREFETCH),
        },
    ),
    _taskiq("stream"),
    _taskiq("list"),
    Contender(
        "celery",
        "celery",
        "celery -A {app} worker --loglevel WARNING --without-gossip --without-mingle --without-heartbeat",
        3500,
        Setting("-P solo --prefetch-multiplier 100", copies=CORES),
    ),
    Contender(
        "rq",
        "rq",
        # Its default worker forks for every job.
        "rq worker-pool --url {url} --logging-level WARNING",
        900,
        Setting(f"-w rq.worker.SimpleWorker -n {2 * CORES}"),
        {"latency": Setting("-w rq.worker.SimpleWorker -n 2"), "budget": Setting("-w rq.worker.SimpleWorker -n 3")},
    ),
    Contender(
        "bullmq",
        "bullmq",
        "python -m {app}",
        4500,
        Setting("--concurrency 8", copies=CORES),
        # Under a global limit its workers can all miss a wake-up, and then stand still for the whole delay.
        {"latency": Setting("--concurrency 1"), "budget": Setting("--concurrency 3 --drain-delay 0.01")},
    ),
    Contender(
        "docket",
        "docket",
        "python -m {app}",
        3500,
        Setting("--concurrency 32", copies=CORES),
        {"budget": Setting("--concurrency 3")},
    ),
]

# The distributions whose versions are printed.
PACKAGES = "fleet-worker huey dramatiq taskiq taskiq-redis celery rq bullmq pydocket uvloop redis hiredis"
