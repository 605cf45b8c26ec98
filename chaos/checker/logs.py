"""No job fails or expires unlogged."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from chaos.checker.findings import Findings, Violation
from chaos.records import Kind, Outcome, Record, digest

_ENDING = re.compile(rb"job (\S+) \(\S+\) (?:failed|expired): ")
_TO_BE_LOGGED = (Outcome.FAILED, Outcome.CRASHED, Outcome.EXPIRED)


def logged_jobs(logs: Iterable[Path]) -> set[int]:
    return {digest(job.decode()) for log in logs for job in _ENDING.findall(log.read_bytes())}


def check_logged(
    profile: str, records: Iterable[Record], logged: set[int], kills: Sequence[float], lease: float, findings: Findings
) -> None:
    """A worker that is killed loses the lines that it was about to write, so a job that met a kill is not judged."""
    accepted: dict[int, Record] = {}
    for record in records:
        if record.kind == Kind.ACCEPTED:
            accepted[record.number] = record
        elif record.kind == Kind.OUTCOME and record.detail in _TO_BE_LOGGED:
            job = accepted.pop(record.number)
            if job.extra not in logged and not any(job.time - lease < kill < record.time + 2 * lease for kill in kills):
                what = f"{Outcome(record.detail).name.lower()}, and no worker logged it"
                findings.add(Violation.UNLOGGED, f"{profile}: job {record.number} {what}")
