"""The lines that scripts store about a job, as lua/README.md lays them out."""

from datetime import UTC, datetime
from functools import cache
from itertools import repeat
from typing import Any, NamedTuple

from fleet.model.records import ErrorInfo, JobInfo, Progress, State

# Verdicts that put a job back; lua/lib/settling.lua explains them.
RELEASED = b"released 0"
SUSPECTED = b"suspected 0"
CRASHED = b"crashed 0 fault"

# Flags of a settlement: it counts against the breaker; the attempt timed out; the work runs on, so the lease stays.
FAULT = b" fault"
TIMED_OUT = b" timeout"
KEEP_LEASE = b" held"

# An outcome whose value is not kept can still be told from a lost job for this long.
BARE_OUTCOME_SECONDS = 60

# id, token, verdict, report
Settlement = tuple[bytes, bytes, bytes, bytes]


def job_id(profile: str, short_id: str) -> str:
    return f"{profile}:{short_id}"


@cache
def _keep_ms(keep_result: float) -> bytes:
    return b"%d" % ((keep_result or BARE_OUTCOME_SECONDS) * 1000)


def _time(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


def _progress(mark: bytes) -> Progress | None:
    if b"/" not in mark:
        return None
    done, total = (int(part) if part.isdigit() else float(part) if part else None for part in mark.split(b"/"))
    return Progress(done or 0, total)


class Claim:
    """A leased job. Its methods make the settlements that the exchange takes."""

    # Defaults on the class keep a first attempt cheap to make.
    attempt = 1
    failures = crashes = trials = 0
    alone = False
    # It was too large for the handover, and must be fetched.
    lacks_payload = False
    _last_error = b""

    def __init__(self, holder: bytes, record: bytes | None, history: bytes | None) -> None:
        self.token, self._started, self.worker, self.progress, place, self.id, self.task, self.terms = holder.split(
            b" ", 7
        )
        # `terms` begins with the job's size.
        self.has_options = 61 in self.terms  # "="
        self._plain = place[:2] == b"//" and not self.has_options
        self.submitted_ms = int(place[-13:], 16) // 1000
        if record:
            self.payload = record.partition(b"\n")[2]
        else:
            self.payload, self.lacks_payload = b"", True
        if history:
            *counts, alone, self._last_error = history.split(b" ", 4)
            self.failures, self.crashes, self.trials = map(int, counts)
            self.alone, self.attempt = alone == b"1", self.failures + self.crashes + 1

    @property
    def job_ended(self) -> bool:
        """The job ended between its claim and a second send of that claim."""
        return self.progress == b"!"

    def waited_ms(self, now_ms: int) -> int:
        """For a slot: from the submit, or from the end of the job's delay."""
        due = self.has_options and self.option(b"due")
        return max(0, now_ms - (int(due) if due else self.submitted_ms))

    def option(self, name: bytes) -> bytes | None:
        _, found, rest = self.terms.partition(b" " + name + b"=")
        return rest.partition(b" ")[0] if found else None

    def _report(self, state: bytes, call_us: int | None, body: bytes) -> bytes:
        """A `call_us` of None says that the job did not run under this lease."""
        attempts, started = self.attempt, self._started
        if call_us is None:
            attempts, started, call_us = attempts - 1, b"0", 0
        fields = (state, self.task, attempts, self.submitted_ms, started, call_us, self.worker, self.progress, body)
        return b"%b %b %d %d %b %d %b %b\n%b" % fields

    def succeeded(self, keep_result: float, call_us: int, value: bytes, flags: bytes = b"") -> Settlement:
        keep_ms = _keep_ms(keep_result)
        verdict = keep_ms if self._plain and not flags else b"succeeded " + keep_ms + flags
        return self.id, self.token, verdict, self._report(b"succeeded", call_us, value)

    def failed(self, error: ErrorInfo, call_us: int | None, flags: bytes = b"") -> Settlement:
        return self.id, self.token, b"failed 0" + flags, self._report(b"failed", call_us, error.to_bytes())

    def expired(self, error: ErrorInfo, call_us: int, flags: bytes = b"") -> Settlement:
        return self.id, self.token, b"expired 0" + flags, self._report(b"expired", call_us, error.to_bytes())

    def overdue(self, keep_result: float) -> Settlement:
        return self.put_back(b"overdue " + _keep_ms(keep_result))

    def cancelled(self, keep_result: float, error: ErrorInfo, call_us: int) -> Settlement:
        verdict = b"cancelled " + _keep_ms(keep_result)
        return self.id, self.token, verdict, self._report(b"cancelled", call_us, error.to_bytes())

    def retried(self, delay: float, error: ErrorInfo, flags: bytes = b"") -> Settlement:
        return self.id, self.token, b"retried %d%b" % (delay * 1000, flags), error.brief().to_bytes()

    def failed_trial(self, error: ErrorInfo, flags: bytes) -> Settlement:
        return self.id, self.token, b"benched 0" + flags, error.brief().to_bytes()

    def released(self, delay: float) -> Settlement:
        return self.put_back(b"released %d" % (delay * 1000))

    def put_back(self, verdict: bytes) -> Settlement:
        return self.id, self.token, verdict, b""

    def info(self, profile: str, state: State, call_duration: float | None, error: ErrorInfo | None) -> JobInfo:
        started = int(self._started)
        return JobInfo(
            id=job_id(profile, self.id.decode()),
            profile=profile,
            task=self.task.decode(),
            state=state,
            attempts=self.attempt - (call_duration is None),
            submitted_at=_time(self.submitted_ms),
            started_at=None if call_duration is None else _time(started),
            finished_at=_time(started + round((call_duration or 0) * 1000)) if state.ended else None,
            queue_duration=max(0, started - self.submitted_ms) / 1000,
            call_duration=call_duration,
            worker=None if call_duration is None else self.worker.decode(),
            error=error or (ErrorInfo.from_bytes(self._last_error) if self._last_error and not state.ended else None),
            progress=_progress(self.progress),
        )


class ClaimReply(NamedTuple):
    claims: list[Claim]
    now_ms: int
    # The token of the breaker's trial, if it is among the claims.
    trial: bytes


def read_claim_reply(reply: list[Any]) -> ClaimReply:
    now_ms, trial, holders, records, histories = reply
    return ClaimReply(list(map(Claim, holders, records, histories or repeat(None))), now_ms, trial)


class Outcome(NamedTuple):
    info: JobInfo
    value: bytes


def read_outcome(profile: str, short_id: str, stored: bytes) -> Outcome:
    head, _, body = stored.partition(b"\n")
    finished, _, state, task, attempts, submitted, started, call_us, worker, mark = head.decode().split(" ")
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
        progress=_progress(mark.encode()),
    )
    return Outcome(info, body if succeeded else b"")


def read_standing(profile: str, short_id: str, reply: list[Any]) -> JobInfo | None:
    """The reply of inspect.lua."""
    now, kind, *rest = reply
    if kind == b"missing":
        return None
    if kind == b"ended":
        return read_outcome(profile, short_id, rest[0]).info
    if kind == b"running":
        running_for = max(0, now - int(rest[0].split(b" ")[1])) / 1000
        return Claim(rest[0], None, rest[1]).info(profile, State.RUNNING, running_for, None)
    as_if_claimed = Claim(b"0 %d - - %b" % (now, rest[0]), None, rest[1])
    return as_if_claimed.info(profile, State(kind.decode()), None, None)


def slot_claim(short_id: str, token: bytes) -> Claim:
    """The lease of a slot() holder, which is renewed like a job's."""
    return Claim(b"%b 0 - - *//800000000000000 %b slot 0" % (token, short_id.encode()), None, None)
