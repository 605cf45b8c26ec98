"""Works the closing figures out from the jobs' records, and checks them. It does no I/O."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fleet.demo.files import describe_skipped
from fleet.demo.journal import Attempt, Journal
from fleet.demo.tasks import BUDGETS, HEAVY, QUICK
from fleet.demo.words import duration, size
from fleet.util.text import many


@dataclass(frozen=True)
class Kill:
    attempt: Attempt
    at: float


@dataclass
class Ledger:
    """What the demo asked for and got back, for the records to be held against."""

    files: int
    jobs: int
    kill: Kill | None = None
    # For each lookup that came back, the file's number and the answer.
    answers: list[tuple[int, str | None]] = field(default_factory=list)
    lookups: int = 0
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    name: str
    passed: bool
    figure: str
    detail: str


def findings(journal: Journal, ledger: Ledger) -> list[Finding]:
    return [check(journal, ledger) for check in (_files, _jobs, _concurrency, _recovery, _lookups)]


def peak(attempts: Sequence[Attempt]) -> int:
    """The most that ran at once. An attempt that was cut off counts until its last record."""
    steps = [(attempt.started, 1) for attempt in attempts] + [(attempt.last_seen, -1) for attempt in attempts]
    now = most = 0
    for _, step in sorted(steps, key=lambda step: (step[0], -step[1])):
        now += step
        most = max(most, now)
    return most


def waits(attempts: Iterable[Attempt]) -> list[float]:
    """For each job, from its submit to the start of the attempt that finished. Shortest first."""
    return sorted({a.job: a.started - a.submitted for a in attempts if a.finished}.values())


def _files(journal: Journal, ledger: Ledger) -> Finding:
    verified = [file for file in journal.files.values() if file.verified]
    skipped = Counter(file.skipped for file in journal.files.values() if file.skipped)
    wrong = ledger.files - len(verified) - skipped.total()
    before, after = sum(file.size for file in verified), sum(file.packed_size for file in verified)
    detail = f"{size(before)} to {size(after)}, SHA-256 intact" if verified else "nothing was packed"
    if wrong:
        detail = f"{wrong:,} missing or corrupt"
    if skipped:
        detail += f"; skipped: {describe_skipped(skipped)}"
    return Finding("Files verified", bool(verified) and not wrong, f"{len(verified):,} of {ledger.files:,}", detail)


def _jobs(journal: Journal, ledger: Ledger) -> Finding:
    finished = len({attempt.job for attempt in journal.attempts(HEAVY) if attempt.finished})
    detail = f"in {many(len(journal.attempts(HEAVY)), 'attempt')}"
    if ledger.failures:
        detail = f"{len(ledger.failures):,} failed, the first with {ledger.failures[0]}"
    passed = finished == ledger.jobs and not ledger.failures
    return Finding("Heavy jobs done", passed, f"{finished:,} of {ledger.jobs:,}", detail)


def _concurrency(journal: Journal, ledger: Ledger) -> Finding:
    peaks = {profile: peak(journal.attempts(profile)) for profile in BUDGETS}
    return Finding(
        "Peak concurrency",
        all(peaks[profile] <= budget for profile, budget in BUDGETS.items()),
        f"{peaks[HEAVY]}, budget {BUDGETS[HEAVY]}",
        f"in {HEAVY}; {QUICK} reached {peaks[QUICK]}, budget {BUDGETS[QUICK]}",
    )


def _recovery(journal: Journal, ledger: Ledger) -> Finding:
    name = "Jobs recovered"
    if (kill := ledger.kill) is None:
        return Finding(name, False, "0", "no worker was killed")
    held = kill.attempt
    lost = [a for a in journal.attempts() if a.worker == held.worker and not a.finished]
    finished = {(a.profile, a.job): a for a in journal.attempts() if a.finished}
    cut_off = {(a.profile, a.job) for a in lost}
    figure = f"{len(cut_off & finished.keys())} of {len(cut_off)}"
    again = finished.get((held.profile, held.job))
    if held.finished:
        return Finding(name, False, figure, f"{held.worker} held no job when it was killed")
    if again is None or not cut_off <= finished.keys():
        return Finding(name, False, figure, f"a job was lost with {held.worker}")
    if again.started < held.last_seen:
        return Finding(name, False, figure, f"job {held.job} ran twice at once")
    detail = f"by {again.worker}, {duration(again.started - kill.at)} after the kill"
    return Finding(name, True, figure, detail)


def _lookups(journal: Journal, ledger: Ledger) -> Finding:
    name = "Quick profile's wait"
    checksums = {number: file.checksum for number, file in journal.files.items()}
    right = sum(answer in (None, checksums.get(number)) for number, answer in ledger.answers)
    quick, heavy = waits(journal.attempts(QUICK)), waits(journal.attempts(HEAVY))
    if not quick:
        return Finding(name, False, "unknown", "no lookup ran")
    figure = f"{duration(statistics.median(quick))} median"
    if right < ledger.lookups:
        return Finding(name, False, figure, f"{many(ledger.lookups - right, 'lookup')} got no right answer")
    detail = f"{many(len(quick), 'lookup')}, 95% within {duration(quick[math.ceil(len(quick) * 0.95) - 1])}"
    if heavy:
        detail += f"; {HEAVY}'s median: {duration(statistics.median(heavy))}"
    return Finding(name, True, figure, detail)
