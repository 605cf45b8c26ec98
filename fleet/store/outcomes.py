"""Reads what has become of a job: its outcome, its state and its past attempts, as lua/README.md lays them out.

A line that is damaged must cost no more than its own job, so nothing here raises an error for one.
"""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from fleet.model.damage import DAMAGE
from fleet.model.records import Attempt, ErrorInfo, JobInfo, State
from fleet.store.formats import Claim, job_id, read_key, read_progress, read_time

# `at` can name a later time than a datetime in UTC can hold.
_LAST_MS = 253_402_300_799_000

# Finds the name and the size of the blob that has an outcome's value, in its first line.
find_blob = re.compile(rb" blob=(\w+) bytes=(\d+)$").search


class Outcome(NamedTuple):
    info: JobInfo
    value: bytes


def _damaged(profile: str, short_id: str, state: State, what: str) -> JobInfo:
    error = ErrorInfo.of_damage(f"the job's stored {what}")
    ended_at = read_time(0) if state.ended else None
    return JobInfo(job_id(profile, short_id), profile, "?", state, 0, read_time(0), finished_at=ended_at, error=error)


def read_outcome(profile: str, short_id: str, stored: bytes) -> Outcome:
    """A damaged one is read as a failure."""
    try:
        return _read_outcome(profile, short_id, stored)
    except DAMAGE:
        return Outcome(_damaged(profile, short_id, State.FAILED, "outcome"), b"")


def _read_outcome(profile: str, short_id: str, stored: bytes) -> Outcome:
    head, _, body = stored.partition(b"\n")
    finished, _, state, task, attempts, submitted, started, call_us, worker, progress, *rest = head.decode().split(" ")
    labels = dict(label.split("=", 1) for label in rest) if rest else {}
    ran, succeeded = started != "0", state == State.SUCCEEDED
    info = JobInfo(
        id=job_id(profile, short_id),
        profile=profile,
        task=task,
        state=State(state),
        attempts=int(attempts),
        submitted_at=read_time(int(submitted)),
        started_at=read_time(int(started)) if ran else None,
        finished_at=read_time(int(finished)),
        queue_duration=max(0, int(started if ran else finished) - int(submitted)) / 1000,
        call_duration=int(call_us) / 1e6 if ran else None,
        worker=worker if ran and worker != "-" else None,
        error=None if succeeded else ErrorInfo.from_bytes(body),
        progress=read_progress(progress.encode()),
        key=read_key(labels.get("key", "")),
        domain=labels.get("domain"),
    )
    return Outcome(info, body if succeeded else b"")


def read_inspection(profile: str, short_id: str, row: list[Any], now_ms: int) -> JobInfo | None:
    """Takes a row of lua/jobs/inspect.lua."""
    if not row:
        return None
    state, line, attempts, due_ms = row
    if state in (b"ended", b"stopping"):
        info = read_outcome(profile, short_id, line).info
        return replace(info, stopping=True) if state == b"stopping" else info
    try:
        claim = Claim(line, None, attempts)
        call_duration = max(0, now_ms - claim.started_ms) / 1000 if state == b"running" else None
        info = claim.info(profile, State(state.decode()), call_duration, None)
    except DAMAGE:
        info = _damaged(profile, short_id, State(state.decode()), "entry")
    return replace(info, due_at=read_time(min(due_ms, _LAST_MS))) if due_ms else info


def read_attempts(stored: bytes) -> list[Attempt]:
    """Takes the lines of lua/jobs/lib/history.lua."""
    return list(map(_read_attempt, stored.splitlines()))


def _read_attempt(line: bytes) -> Attempt:
    try:
        number, started, ended, worker, error = line.split(b" ", 4)
        duration, name = max(0, int(ended) - int(started)) / 1000, None if worker == b"-" else worker.decode()
        return Attempt(int(number), read_time(int(started)), duration, name, ErrorInfo.from_bytes(error))
    except DAMAGE:
        return Attempt(0, read_time(0), 0, None, ErrorInfo.of_damage("the stored record of this attempt"))
