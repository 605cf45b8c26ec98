"""What weights, quotas and batches cost: a drain with one of them, straight after a drain of plain jobs."""

from dataclasses import dataclass, replace

from bench.figures import Figures
from bench.measures.drain import drain
from bench.trial import Trial
from bench.work import BATCH_JOBS


@dataclass(frozen=True)
class Case:
    # As apps/fleet_app.py sets it up.
    feature: str
    words: str
    payload: str = "small"


WEIGHTS_AND_QUOTAS = {
    "weight": Case("weight", "One weight"),
    "weights": Case("weights", "Weights of 1 to 4"),
    "quota": Case("quota", "A quota of requests"),
    "costs": Case("costs", "Costs that vary"),
    "spent": Case("spent", "Costs that vary, and `spent`"),
}
CASES = WEIGHTS_AND_QUOTAS | {
    "weights-5ms": Case("weights", "Weights of 1 to 4, and 5 ms of sleep", "sleep-5ms"),
    "batch": Case("batch", f"`batch`, of up to {BATCH_JOBS}"),
}

RATES = {"rate": "Jobs/s", "submit_rate": "Submits/s", "batch_rate": "In `submit_many`, jobs/s"}


def resources(trial: Trial) -> Figures:
    """Each rate, and its share of that of plain jobs."""
    trial = replace(trial, seconds=trial.seconds / 2)
    plain, found = drain(replace(trial, work=replace(trial.work, feature="drain"))), drain(trial)
    figures = {name: found[name] for name in (*RATES, "redis_us", "worker_us")}
    return figures | {f"{name}_percent": 100 * figure / plain[name] for name, figure in figures.items()}
