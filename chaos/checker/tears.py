"""The excuse for a torn append-only file: half a script can store a job or an outcome, and not count it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from chaos.checker.findings import Findings, Violation


class Tear(NamedTuple):
    """The writes of a script that were left in the file. Jobs are named by the digests of their ids."""

    profile: str
    stored: frozenset[int]
    """The jobs whose records it wrote."""
    ended: frozenset[int]
    """The jobs whose outcomes it wrote."""


class TornWrites:
    """Covers only the jobs that the tears of one profile name."""

    def __init__(self, name: str, tears: Iterable[Tear], findings: Findings) -> None:
        self.excused = 0
        self._name = name
        self._findings = findings
        own = [tear for tear in tears if tear.profile == name]
        self._stored = {job for tear in own for job in tear.stored}
        self._ended = {job for tear in own for job in tear.ended}

    def excuse_rerun(self, job: int) -> bool:
        """Its outcome came back at the second restart, when it may have been started again."""
        self.excused += (covered := job in self._ended)
        return covered

    def check_totals(self, totals: Mapping[str, int], shown: Mapping[str, int]) -> None:
        """A total may fall short of what the records show by those jobs, and may never be above it."""
        allowed = {"stored": len(self._stored), "ended": len(self._ended)}
        for name, count in shown.items():
            short, kind = count - totals[name], "stored" if name == "submitted" else "ended"
            if 0 <= short <= allowed[kind]:
                allowed[kind] -= short
                self.excused += short
            else:
                what = f"Fleet counts {abs(short)} {name} {'less' if short > 0 else 'more'} than the records show"
                self._findings.add(Violation.COUNT, f"{self._name}: {what}")
