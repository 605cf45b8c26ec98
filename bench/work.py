"""What one trial runs. It reaches the producer and the workers in $BENCH_WORK."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Self

# The "budget" feature: how many of its jobs may run at once in the whole fleet, and how long each takes.
BUDGET = 8
SLEEP_SECONDS = 0.01

KEYS, PRIORITIES = 500, 10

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

    @property
    def keeps_results(self) -> bool:
        return self.feature != "unkept"

    def environment(self) -> dict[str, str]:
        return {"BENCH_WORK": json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ["BENCH_WORK"]))
