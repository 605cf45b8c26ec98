"""The lines that scripts store about a job, as lua/README.md lays them out."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from fleet.records import ErrorInfo, JobInfo, State

# Verdicts that put a job back; lua/lib/queue.lua explains them.
RELEASED = b"released"
SUSPECTED = b"suspected"
CRASHED = b"crashed"

# A success whose value is not kept can still be told from a lost job for this long.
BARE_OUTCOME_SECONDS = 60

Settlement = tuple[bytes, bytes, bytes, bytes]


def job_id(profile: str, short_id: str) -> str:
    return f"{profile}:{short_id}"


def _submitted_ms(place: bytes) -> int:
    return int(place[-13:], 16) // 1000


def _read_history(history: bytes | None) -> tuple[int, bool]:
    if history is None:
        return 0, False
    crashes, alone = history.split()
    return int(crashes), alone == b"1"


class Claim:
    """A leased job. Its methods make the settlements that the exchange takes."""

    __slots__ = ("_place", "_started", "alone", "crashes", "id", "payload", "task", "token", "worker")

    def __init__(self, holder: bytes, record: bytes | None, history: bytes | None) -> None:
        self.token, self._started, self.worker, self._place, self.id, self.task, _ = holder.split(b" ")
        self.payload = (record or b"").partition(b"\n")[2]
        self.crashes, self.alone = _read_history(history)

    @property
    def attempt(self) -> int:
        return self.crashes + 1

    def _report(self, state: bytes, attempts: int, call_us: int, body: bytes) -> bytes:
        fields = (state, self.task, attempts, _submitted_ms(self._place), self._started, call_us, self.worker)
        return b"%b %b %d %d %b %d %b\n" % fields + body

    def succeeded(self, keep_result: float, call_us: int, value: bytes) -> Settlement:
        keep_ms = b"%d" % ((keep_result or BARE_OUTCOME_SECONDS) * 1000)
        return self.id, self.token, keep_ms, self._report(b"succeeded", self.attempt, call_us, value)

    def failed(self, error: ErrorInfo, call_us: int = 0, *, ran: bool = True) -> Settlement:
        attempts = self.attempt if ran else self.attempt - 1
        return self.id, self.token, b"failed", self._report(b"failed", attempts, call_us, error.to_bytes())

    def put_back(self, reason: bytes) -> Settlement:
        return self.id, self.token, reason, b""


class Outcome(NamedTuple):
    info: JobInfo
    value: bytes


def _time(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


def read_outcome(profile: str, short_id: str, stored: bytes) -> Outcome:
    head, _, body = stored.partition(b"\n")
    finished, _, state, task, attempts, submitted, started, call_us, worker = head.decode().split(" ")
    ran, succeeded = started != "0", state == State.SUCCEEDED
    info = JobInfo(
        id=job_id(profile, short_id),
        profile=profile,
        task=task,
        state=State(state),
        attempts=int(attempts),
        submitted_at=_time(int(submitted)),
        started_at=_time(int(started)) if ran else None,
        finished_at=_time(int(finished)),
        queue_duration=max(0, int(started if ran else finished) - int(submitted)) / 1000,
        call_duration=int(call_us) / 1e6 if ran else None,
        worker=worker if ran else None,
        error=None if succeeded else ErrorInfo.from_bytes(body),
    )
    return Outcome(info, body if succeeded else b"")


def read_standing(profile: str, short_id: str, reply: list[Any]) -> JobInfo | None:
    """The reply of inspect.lua."""
    now, kind, *rest = reply
    if kind == b"missing":
        return None
    if kind == b"ended":
        return read_outcome(profile, short_id, rest[0]).info
    fields, history = rest[0].split(b" "), rest[1]
    started, worker = None, None
    if kind == b"running":
        started, worker, fields = int(fields[1]), fields[2].decode(), fields[3:]
    submitted = _submitted_ms(fields[0])
    return JobInfo(
        id=job_id(profile, short_id),
        profile=profile,
        task=fields[2].decode(),
        state=State(kind.decode()),
        attempts=_read_history(history)[0] + (started is not None),
        submitted_at=_time(submitted),
        started_at=None if started is None else _time(started),
        queue_duration=max(0, (started or now) - submitted) / 1000,
        call_duration=None if started is None else max(0, now - started) / 1000,
        worker=worker,
    )
