"""An attempt goes on from the last checkpoint that any earlier attempt was told had been saved."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from chaos.checker.findings import Findings, Violation
from chaos.records import Kind, Record


def check_checkpoints(profile: str, records: Iterable[Record], torn: Collection[int], findings: Findings) -> None:
    """It goes by tokens and not by time, so it also catches a save that was taken from an attempt with no lease.

    `torn` has the jobs whose outcome a torn file brought back, which deletes their checkpoints.
    """
    saved: defaultdict[int, dict[int, int]] = defaultdict(dict)
    restored, excused = [], set()
    for record in records:
        if record.kind == Kind.SAVED:
            saved[record.number][record.token] = record.extra
        elif record.kind == Kind.RESTORED:
            restored.append(record)
        # A cancel deletes it too, and may come just as an attempt begins.
        elif record.kind == Kind.CANCEL or (record.kind == Kind.START and record.extra in torn):
            excused.add(record.number)
    for each in restored:
        step = max((step for token, step in saved[each.number].items() if token < each.token), default=0)
        if each.extra < step and each.number not in excused:
            what = f"went on from step {each.extra} under lease {each.token}, though step {step} was saved"
            findings.add(Violation.CHECKPOINT, f"{profile}: job {each.number} {what}")
