"""A reader gets the items of one attempt, in order and each once. Only a job that starts again may break its stream."""

from collections import Counter
from collections.abc import Iterable

from chaos.checker.findings import Findings, Violation
from chaos.records import Kind, Outcome, Record


def check_streams(profile: str, records: Iterable[Record], is_torn: bool, findings: Findings) -> None:
    """A torn file may leave a gap in a stream, and its reader is told."""
    attempts: Counter[int] = Counter()
    last_read: dict[int, Record] = {}
    broken = set()
    for record in records:
        number, last = record.number, last_read.get(record.number)
        count = last.extra + 1 if last else 0
        if record.kind == Kind.START:
            attempts[number] += 1
        elif record.kind == Kind.READ:
            last_read[number] = record
            if record.extra != count or (last and record.token != last.token):
                what = f"gave item {record.extra} of lease {record.token}, after {count} items"
                findings.add(Violation.STREAM, f"{profile}: job {number} {what}{f' of {last.token}' if last else ''}")
        elif record.kind == Kind.READ_ALL and record.extra != count:
            findings.add(Violation.STREAM, f"{profile}: job {number} ended after {count} of {record.extra} items")
        elif record.kind == Kind.BROKEN:
            broken.add(number)
        elif record.kind == Kind.OUTCOME and record.detail == Outcome.CANCELLED:
            # That may have come before it could start again.
            broken.discard(number)
    for number in (each for each in broken if attempts[each] < 2 and not is_torn):
        findings.add(Violation.STREAM, f"{profile}: job {number} ran once, and its stream broke")
