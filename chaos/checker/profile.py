"""Checks one profile's records, in a few passes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from chaos import flow_plan, records
from chaos.checker.findings import Findings, Violation
from chaos.checker.freezes import Excuses, Freeze
from chaos.checker.outcomes import Outcomes
from chaos.checker.overlaps import Overlaps, last_signs
from chaos.checker.promptness import check_reservations
from chaos.checker.tears import Tear, TornWrites
from chaos.checker.windows import Windows
from chaos.records import Kind
from chaos.setting import Limits


class Tally(NamedTuple):
    jobs: int
    attempts: int
    reserved: int
    """Attempts that started as reserved jobs."""
    holds: int
    peak: int
    budget: int
    excused: int
    """Starts that passed a limit only because of a frozen worker."""
    torn: int
    """Jobs that were not counted, or have an earlier attempt's outcome, only because of a torn file."""
    records: Counter[int]
    """How many there are of each Kind."""


def check_profile(
    path: Path,
    limits: Limits,
    totals: Mapping[str, int],
    freezes: Sequence[Freeze],
    tears: Sequence[Tear],
    lease: float,
    findings: Findings,
) -> Tally:
    """`totals` are Fleet's own counts of submitted jobs, and of each outcome, less what flows must have added."""
    name, excuses = path.stem, Excuses(freezes, lease)
    overlaps = Overlaps(name, limits, last_signs(records.read(path)), excuses, findings)
    torn = TornWrites(name, tears, findings)
    windows, outcomes = Windows(name, excuses, torn, findings), Outcomes(name, torn, findings)
    now, kinds = 0.0, Counter[int]()
    for place, record in enumerate(records.read(path)):
        # A process can be held up between reading the clock and writing.
        now = max(now, record.time)
        if record.kind in (Kind.START, Kind.HOLD):
            excuses.see_start(record.token, now)
        elif record.kind == Kind.INHERITED:
            findings.add(Violation.INHERITED, f"{name}: a job found another's context at {now:.3f}")
        kinds[record.kind] += 1
        overlaps.see(place, record, now)
        if limits.windows:
            windows.see(record, now)
        elif record.number < flow_plan.FIRST_NUMBER:
            outcomes.see(record)
    judge = windows if limits.windows else outcomes
    judge.finish(totals)
    return Tally(
        judge.jobs,
        judge.attempts,
        check_reservations(name, records.read(path), freezes, findings) if kinds[Kind.RESERVED] else 0,
        overlaps.holds,
        overlaps.peak,
        limits.budget,
        overlaps.excused,
        torn.excused,
        kinds,
    )
