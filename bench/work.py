"""What one trial runs. It reaches the producer and the workers in $BENCH_WORK."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Self

# The "budget" feature: how many of its jobs may run at once in the whole fleet, and how long each takes.
BUDGET = 8
SLEEP_SECONDS = 0.01

KEYS, PRIORITIES, WINDOW_ITEMS, BATCH_JOBS = 500, 10, 32, 64

# The last step of a fan-in returns one in so many of its values, to be checked.
COLLECTED_STRIDE = 97

# The "delays" feature. Its jobs are due by the time that the workers have started.
DELAY_SECONDS = 0.1


@dataclass(frozen=True)
class Work:
    # The first part of a measure's name. Each module in apps/ sets its library up for it.
    feature: str
    # A name in payloads.py.
    payload: str
    seed: int
    serializer: str
    url: str
    tally: str
    # Multiplies one thing, so that a change in cost has one cause: the counts if the payload is small, and else the
    # payload.
    size: int = 1

    def count(self, usual: int) -> int:
        """How many keys, steps or items this trial has."""
        return usual * self.size if self.payload == "small" else usual

    @property
    def keeps_results(self) -> bool:
        return self.feature != "unkept"

    def environment(self) -> dict[str, str]:
        return {"BENCH_WORK": json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ["BENCH_WORK"]))
