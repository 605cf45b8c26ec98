"""What must come back at once does not wait for a lease: a reserved job, and the slot of a job whose child has died.

A busy machine delays both, so these checks allow far more than the promises do.
"""

from collections.abc import Iterable, Sequence

from chaos.checker.findings import Findings, Violation
from chaos.checker.freezes import Freeze
from chaos.exchanges import reserved_starts
from chaos.records import Kind, Record

_LONGEST_RESERVATION = 1.5
# A fault may keep any one slot until its lease ends, but not so many that are left at different times.
_FEWEST_ABANDONED = 5
# A lease that was renewed a quarter of its length ago still lasts for longer than this part of it.
_PART_OF_LEASE = 0.7


def check_reservations(profile: str, records: Iterable[Record], freezes: Sequence[Freeze], findings: Findings) -> int:
    """Returns how many attempts started as reserved jobs."""
    count = 0
    for reserved_at, start in reserved_starts(records):
        count += 1
        if (wait := start.time - reserved_at) > _LONGEST_RESERVATION and not any(
            freeze.start < start.time and reserved_at < freeze.end for freeze in freezes
        ):
            what = f"was reserved under lease {start.token}, and started {wait:.3f} s later"
            findings.add(Violation.RESERVATION, f"{profile}: job {start.number} {what}")
    return count


def check_abandoned_slots(profile: str, records: Iterable[Record], lease: float, findings: Findings) -> None:
    """Each such slot is the whole budget, so it was back by the time that the next work began."""
    waits, abandoned = [], None
    for record in records:
        if record.kind == Kind.ABANDONED:
            abandoned = record
        elif abandoned and record.kind in (Kind.START, Kind.HOLD):
            waits.append(record.time - abandoned.time)
            abandoned = None
    if len(waits) >= _FEWEST_ABANDONED and min(waits) > _PART_OF_LEASE * lease:
        what = f"{len(waits)} jobs died holding a slot, and the quickest came back after {min(waits):.3f} s"
        findings.add(Violation.SLOT_KEPT, f"{profile}: {what}")
