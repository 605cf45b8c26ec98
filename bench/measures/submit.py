"""A producer submits to an empty Redis, with no worker running."""

from bench.figures import Figures
from bench.trial import Trial


def submit(trial: Trial) -> Figures:
    trial.begin(1)
    return trial.produce("singly_then_in_batches")
