"""The raw figures of a run, which are all that the report and the plot are made from."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

# What one trial found, by name.
Figures = dict[str, float]


@dataclass(frozen=True)
class Run:
    rounds: int
    # The hardware and the versions.
    machine: str
    # By "measure.figure" and then by contender, one sample a round.
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    # By measure and then by contender.
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    # The trials that gave no figures.
    failures: list[str] = field(default_factory=list)

    def add(self, measure: str, contender: str, setting: str, figures: Figures) -> None:
        self.settings.setdefault(measure, {})[contender] = setting
        for name, figure in figures.items():
            self.samples.setdefault(f"{measure}.{name}", {}).setdefault(contender, []).append(figure)

    def medians(self, figure: str) -> dict[str, float]:
        return {name: statistics.median(samples) for name, samples in self.samples.get(figure, {}).items()}

    def fleet(self, figure: str) -> dict[str, float]:
        return {name: median for name, median in self.medians(figure).items() if name.startswith("fleet")}

    def peers(self, figure: str) -> dict[str, float]:
        return {name: median for name, median in self.medians(figure).items() if not name.startswith("fleet")}

    def fastest(self, executors: Sequence[str] = ("thread", "async", "process")) -> list[str]:
        """For each of Fleet's executors, the contender with the slot count that drained fastest."""
        rates = self.fleet("drain.rate")
        groups = ([name for name in rates if name.startswith(f"fleet-{executor}")] for executor in executors)
        return [max(group, key=rates.__getitem__) for group in groups if group]

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))
