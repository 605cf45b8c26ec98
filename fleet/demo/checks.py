"""The checks at the end of the demo. They read the jobs' own journal, so they do not rely on what Fleet reports."""

import json
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fleet.demo.files import Packed, describe_size, describe_skipped
from fleet.demo.tasks import BUDGETS, HEAVY, QUICK
from fleet.util.text import many


@dataclass
class Attempt:
    profile: str
    job: int
    worker: str
    pid: int
    submitted: float
    started: float
    last_seen: float
    file: int | None = None
    holding: bool = False
    finished: bool = False


class Journal:
    """Reads the journal that `tasks.CheckedTasks` writes, as it grows."""

    def __init__(self, path: Path) -> None:
        self.files: dict[int, Packed] = {}
        self._attempts: dict[str, Attempt] = {}
        self._path = path
        self._offset = 0

    def attempts(self, profile: str | None = None) -> list[Attempt]:
        return [attempt for attempt in self._attempts.values() if profile in (None, attempt.profile)]

    def catch_up(self) -> None:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, unfinished = file.read().split(b"\n")
            self._offset = file.tell() - len(unfinished)
        for line in lines:
            self._apply(*json.loads(line))

    def _apply(self, attempt_id: str, event: str, at: float, details: dict[str, Any]) -> None:
        if event == "start":
            self._attempts[attempt_id] = Attempt(**details, started=at, last_seen=at)
        attempt = self._attempts[attempt_id]
        attempt.last_seen = at
        match event:
            case "open":
                attempt.file = details["number"]
            case "packed":
                self.files[details["number"]] = Packed(**details)
            case "hold":
                attempt.holding = True
            case "finish":
                attempt.finished = True


@dataclass(frozen=True)
class Kill:
    attempt: Attempt
    at: float


@dataclass
class RunLog:
    """What the demo asked for and got back, to be compared with the journal."""

    files: int
    jobs: int
    kill: Kill | None = None
    # For each lookup that came back, the file's number and the answer.
    answers: list[tuple[int, str | None]] = field(default_factory=list)
    lookups: int = 0
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    result: str
    detail: str


def run_checks(journal: Journal, log: RunLog) -> list[Check]:
    return [check(journal, log) for check in (_files, _jobs, _concurrency, _recovery, _lookups)]


def _peak(attempts: Sequence[Attempt]) -> int:
    """The most that ran at once. An attempt that was killed counts until its last line in the journal."""
    steps = [(attempt.started, 1) for attempt in attempts] + [(attempt.last_seen, -1) for attempt in attempts]
    now = most = 0
    for _, step in sorted(steps, key=lambda step: (step[0], -step[1])):
        now += step
        most = max(most, now)
    return most


def _waits(attempts: Iterable[Attempt]) -> list[float]:
    """For each job, from its submit to the start of the attempt that finished. Shortest first."""
    return sorted({a.job: a.started - a.submitted for a in attempts if a.finished}.values())


def _files(journal: Journal, log: RunLog) -> Check:
    verified = [file for file in journal.files.values() if file.verified]
    skipped = Counter(file.skipped for file in journal.files.values() if file.skipped)
    wrong = log.files - len(verified) - skipped.total()
    before, after = sum(file.size for file in verified), sum(file.packed_size for file in verified)
    detail = f"{describe_size(before)} to {describe_size(after)}, SHA-256 intact" if verified else "nothing was packed"
    if wrong:
        detail = f"{wrong:,} missing or corrupt"
    if skipped:
        detail += f"; skipped: {describe_skipped(skipped)}"
    return Check("Files verified", bool(verified) and not wrong, f"{len(verified):,} of {log.files:,}", detail)


def _jobs(journal: Journal, log: RunLog) -> Check:
    finished = len({attempt.job for attempt in journal.attempts(HEAVY) if attempt.finished})
    detail = f"in {many(len(journal.attempts(HEAVY)), 'attempt')}"
    if log.failures:
        detail = f"{len(log.failures):,} failed, the first with {log.failures[0]}"
    passed = finished == log.jobs and not log.failures
    return Check("Heavy jobs done", passed, f"{finished:,} of {log.jobs:,}", detail)


def _concurrency(journal: Journal, log: RunLog) -> Check:
    peaks = {profile: _peak(journal.attempts(profile)) for profile in BUDGETS}
    return Check(
        "Peak concurrency",
        all(peaks[profile] <= budget for profile, budget in BUDGETS.items()),
        f"{peaks[HEAVY]}, budget {BUDGETS[HEAVY]}",
        f"in {HEAVY}; {QUICK} reached {peaks[QUICK]}, budget {BUDGETS[QUICK]}",
    )


def _recovery(journal: Journal, log: RunLog) -> Check:
    name = "Jobs recovered"
    if (kill := log.kill) is None:
        return Check(name, False, "0", "no worker was killed")
    killed = kill.attempt
    lost = [a for a in journal.attempts() if a.worker == killed.worker and not a.finished]
    finished = {(a.profile, a.job): a for a in journal.attempts() if a.finished}
    interrupted = {(a.profile, a.job) for a in lost}
    result = f"{len(interrupted & finished.keys())} of {len(interrupted)}"
    again = finished.get((killed.profile, killed.job))
    if killed.finished:
        return Check(name, False, result, f"{killed.worker} held no job when it was killed")
    if again is None or not interrupted <= finished.keys():
        return Check(name, False, result, f"a job was lost with {killed.worker}")
    if again.started < killed.last_seen:
        return Check(name, False, result, f"job {killed.job} ran twice at once")
    detail = f"by {again.worker}, {_duration(again.started - kill.at)} after the kill"
    return Check(name, True, result, detail)


def _lookups(journal: Journal, log: RunLog) -> Check:
    name = "Quick profile's wait"
    checksums = {number: file.checksum for number, file in journal.files.items()}
    right = sum(answer in (None, checksums.get(number)) for number, answer in log.answers)
    quick, heavy = _waits(journal.attempts(QUICK)), _waits(journal.attempts(HEAVY))
    if not quick:
        return Check(name, False, "unknown", "no lookup ran")
    result = f"{_duration(statistics.median(quick))} median"
    if right < log.lookups:
        return Check(name, False, result, f"{many(log.lookups - right, 'lookup')} got no right answer")
    detail = f"{many(len(quick), 'lookup')}, 95% within {_duration(quick[math.ceil(len(quick) * 0.95) - 1])}"
    if heavy:
        detail += f"; {HEAVY}'s median: {_duration(statistics.median(heavy))}"
    return Check(name, True, result, detail)


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
