"""The raw figures of a run, which are all that the report and the plot are made from."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

# What one trial found, by name.
Figures = dict[str, float]


@dataclass(frozen=True)
class Run:
    seed: int
    # The hardware and the versions.
    machine: str
    # Above 1, the run compares each feature at that many times its usual size with the usual size.
    size: int = 1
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

    def forget(self, measure: str, contenders: list[str]) -> None:
        for figure in self._figures(measure):
            for contender in contenders:
                self.samples[figure].pop(contender, None)
            if not self.samples[figure]:
                del self.samples[figure]

    def rounds(self, measure: str, contender: str) -> int:
        """How many of its trials have given figures."""
        return max((len(self.samples[figure].get(contender, [])) for figure in self._figures(measure)), default=0)

    def _figures(self, measure: str) -> list[str]:
        return [figure for figure in self.samples if figure.startswith(f"{measure}.")]

    def medians(self, figure: str) -> dict[str, float]:
        return {name: statistics.median(samples) for name, samples in self.samples.get(figure, {}).items()}

    def fleet(self, figure: str) -> dict[str, float]:
        return {name: median for name, median in self.medians(figure).items() if name.startswith("fleet")}

    def peers(self, figure: str) -> dict[str, float]:
        return {name: median for name, median in self.medians(figure).items() if not name.startswith("fleet")}

    def save(self, path: Path) -> None:
        """A kill at any moment leaves a whole file."""
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_text()))
