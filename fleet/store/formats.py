"""Reads the claim of a leased job and writes its settlement, as lua/README.md lays them out.

A line that is damaged must cost no more than its own job, so nothing here raises an error for one.
"""

import contextlib
import logging
import re
from datetime import UTC, datetime
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

from fleet.errors import DecodeError
from fleet.model import envelope
from fleet.model.damage import DAMAGE
from fleet.model.job_options import read_label
from fleet.model.records import ErrorInfo, JobInfo, Progress, State
from fleet.model.window import MAX_ITEMS
from fleet.util.log_events import event

# Actions that put a job back; lua/leases/lib/actions.lua explains them.
RELEASED = b"released 0"
ISOLATED = b"isolated 0"
CONTINUED = b"continued 0"
SPLIT = b"split 0"
MEASURED = b"measured 0"
MEASURED_IN_BATCH = b"measured 0 shared"
# How those begin that say that the job reached a child, which did not call its task.
DID_NOT_RUN = (b"measured", b"refused")

# Flags of an action: it counts against the breaker; the attempt timed out; the work runs on, so the lease stays.
FAULT = b" fault"
TIMED_OUT = b" timeout"
KEEP_LEASE = b" keep_lease"

# An outcome whose value is not kept can still be told from a lost job for this long.
BARE_OUTCOME_SECONDS = 60

# A step's value stays in its outcome if the report has this size, and that is kept until its flow has done with it; see
# lua/flows/lib/values.lua. A smaller value goes to the flow in a message.
_LEAST_PINNED = 480
_PINNED_SECONDS = 100 * 31_557_600

_match_attempts = re.compile(rb"(\d{1,15}) (\d{1,15}) (\d{1,15}) (\d\S*) (.*)", re.DOTALL).match

# Bytes find a number faster than they find other bytes.
_NEWLINE, _BRACE, _EQUALS, _PLUS = b"\n{=+"

# States of a lease; lua/leases/lib/leases.lua explains them.
HAS_SLOT = (b"running", b"reserving")
HAS_NO_SLOT = b"reserved"
_ENDED_STATES = (b"ended", b"expired")

# id, token, action, report
Settlement = tuple[bytes, bytes, bytes, bytes]


def job_id(profile: str, short_id: str) -> str:
    return f"{profile}:{short_id}"


def _keep_ms(keep_result: float) -> bytes:
    return b"%d" % ((keep_result or BARE_OUTCOME_SECONDS) * 1000)


@lru_cache(maxsize=4096)
def _success(keep_result: float, task: bytes) -> bytes:
    return b"succeeded %b task=%b" % (_keep_ms(keep_result), task)


def read_time(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


def read_key(stored: str) -> str | None:
    return read_label(stored) if stored else None


def read_progress(stored: bytes) -> Progress | None:
    if b"/" not in stored:
        return None
    done, total = (int(part) if part.isdigit() else float(part) if part else None for part in stored.split(b"/"))
    return Progress(done or 0, total)


@lru_cache(maxsize=256)
def _read_resources(size: bytes) -> tuple[bytes, int]:
    return size[size.index(_PLUS) :], int(size.split(b"+")[1] or 1)


def read_record(record: bytes) -> tuple[bytes, bool]:
    """The envelope in a job's record, and whether the job's arguments are stored apart from it."""
    end = record.find(_NEWLINE)
    start = record.find(_BRACE, 0, end)
    stored = record[end if start < 0 else start :]
    return stored, end + 1 == len(record) and _can_be_followed(stored)


def _can_be_followed(stored: bytes) -> bool:
    """Whether blobs.py can use what this envelope says of the arguments. If not, the job fails as it is decoded."""
    with contextlib.suppress(*DAMAGE):
        fields = envelope.split(stored)[0]
        window = fields.get("window", {"buffer": "", "first": 0, "count": 0, "overlap": 0})
        numbers = [fields.get("bytes", 0), window.get("bytes", 0), int(window["first"]), window["overlap"]]
        "".join([window["buffer"], *(fields.get(name, "") for name in ("blob", "home", "failure"))]).encode()
        envelope.pack(b"", envelope.read_headers(stored))
        return all(type(each) is int for each in [*numbers, window["count"]]) and 0 <= window["count"] <= 2 * MAX_ITEMS
    return False


class Claim:
    """A leased job. Its methods make the settlements that the exchange takes."""

    # These are seldom read, and every job would pay for setting them.
    trials = 0
    _last_error = b""
    # As in fleet/model/resources.py.
    resources = b""
    weight = 1
    # How much more than that its slot weighs; see fleet/engine/slot_weights.py.
    padding = 0

    def __init__(self, lease: bytes, record: bytes | None, attempts: bytes | None) -> None:
        (
            self.token,
            self.state,
            self.slot,
            self.started,
            self.worker,
            _,
            self.progress,
            self._place,
            self.id,
            self.task,
            self._size_and_options,
        ) = lease.split(b" ", 10)
        self.has_options = _EQUALS in self._size_and_options
        if _PLUS in self._size_and_options:
            self.resources, self.weight = _read_resources(self._size_and_options.partition(b" ")[0])
        # Only a step has this option, since its place is that of its flow.
        made = self.has_options and self.option(b"made")
        self.submitted_ms = int(made) if made else int(self._place[-13:], 16) // 1000
        # It lacks its payload if the envelope, or the arguments, were too large to come with the claim.
        self.payload, self.lacks_payload = read_record(record) if record else (b"", True)
        self.failures = self.crashes = 0
        # One that `runs_singly` may be what ended a worker or a child, so it must not start as a reserved job.
        self.isolated = self.runs_singly = self.has_checkpoint = False
        self.attempt = 1
        if attempts:
            # A damaged record counts as no attempts, and is shown as a damaged error.
            found = _match_attempts(attempts)
            *counts, marks, self._last_error = found.groups() if found else (b"0", b"0", b"0", b"0", attempts)
            self.failures, self.crashes, self.trials = map(int, counts)
            self.isolated, self.has_checkpoint = marks.startswith(b"1"), marks.startswith(b",checkpoint", 1)
            self.attempt = self.failures + self.crashes + 1
            self.runs_singly = self.crashes > 0 or not marks.startswith(b"0")

    @property
    def job_ended(self) -> bool:
        """The job may end between its claim and a second send of that claim."""
        return self.state in _ENDED_STATES

    @property
    def slot_weight(self) -> int:
        return self.weight + self.padding

    @property
    def is_step(self) -> bool:
        return b" step=" in self._size_and_options

    @property
    def started_ms(self) -> int:
        return int(self.started)

    @property
    def kib(self) -> int:
        return int(self._size_and_options.partition(b" ")[0].removesuffix(self.resources))

    def waited_ms(self, now_ms: int) -> int:
        """For a slot: from the submit, or from the end of the job's delay."""
        due = self.has_options and self.option(b"due")
        waited = now_ms - (int(due) if due else self.submitted_ms)
        return waited if waited > 0 else 0

    def option(self, name: bytes) -> bytes | None:
        _, found, rest = self._size_and_options.partition(b" " + name + b"=")
        return rest.partition(b" ")[0] if found else None

    def _report(self, state: bytes, call_us: int | None, body: bytes) -> bytes:
        """A `call_us` of None says that the job did not run under this lease."""
        attempts, started, last = self.attempt, self.started, self.progress
        if call_us is None:
            attempts, started, call_us = attempts - 1, b"0", 0
        if self._place[:2] != b"//":
            domain, key, _ = self._place.split(b"/")
            last += (domain and b" domain=" + domain) + (key and b" key=" + key)
        fields = (state, self.task, attempts, self.submitted_ms, started, call_us, self.worker, last, body)
        return b"%b %b %d %d %b %d %b %b\n%b" % fields

    def succeeded(self, keep_result: float, call_us: int, value: bytes, flags: bytes = b"") -> Settlement:
        report = self._report(b"succeeded", call_us, value)
        if self.has_options and self.is_step:
            is_pinned = len(report) >= _LEAST_PINNED or b" pinned=" in self._size_and_options
            keep_result = _PINNED_SECONDS if is_pinned else max(keep_result, BARE_OUTCOME_SECONDS)
        return self.id, self.token, _success(keep_result, self.task) + flags, report

    def continued(self, flow: bytes) -> Settlement:
        return self.id, self.token, CONTINUED, flow

    def failed(self, error: ErrorInfo, call_us: int | None, flags: bytes = b"") -> Settlement:
        return self.id, self.token, b"failed 0" + flags, self._report(b"failed", call_us, error.to_bytes())

    def expired(self, error: ErrorInfo, call_us: int, flags: bytes = b"") -> Settlement:
        return self.id, self.token, b"expired 0" + flags, self._report(b"expired", call_us, error.to_bytes())

    def overdue(self, keep_result: float) -> Settlement:
        return self.put_back(b"overdue " + _keep_ms(keep_result))

    def cancelled(self, keep_result: float, error: ErrorInfo, call_us: int) -> Settlement:
        action = b"cancelled " + _keep_ms(keep_result)
        return self.id, self.token, action, self._report(b"cancelled", call_us, error.to_bytes())

    def retried(self, delay: float, error: ErrorInfo, flags: bytes = b"") -> Settlement:
        return self.id, self.token, b"retried %d%b" % (delay * 1000, flags), error.brief().to_bytes()

    def failed_trial(self, error: ErrorInfo, flags: bytes) -> Settlement:
        return self.id, self.token, b"failed_trial 0" + flags, error.brief().to_bytes()

    def crashed(self, error: ErrorInfo) -> Settlement:
        return self.id, self.token, b"crashed 0 fault", error.brief().to_bytes()

    def refused(self, error: ErrorInfo, code_version: str) -> Settlement:
        return self.id, self.token, b"refused 0 by=" + code_version.encode(), error.brief().to_bytes()

    def measured(self, resources: bytes, *, whole_slot: bool = True) -> Settlement:
        return self.id, self.token, MEASURED if whole_slot else MEASURED_IN_BATCH, resources

    def split(self, size: bytes) -> Settlement:
        return self.id, self.token, SPLIT, size

    def not_started(self) -> Settlement:
        """Gives a reserved job back, and says that it never began."""
        return self.put_back(RELEASED + b" unstarted")

    def released(self, delay: float) -> Settlement:
        return self.put_back(b"released %d" % (delay * 1000))

    def put_back(self, action: bytes) -> Settlement:
        return self.id, self.token, action, b""

    def info(self, profile: str, state: State, call_duration: float | None, error: ErrorInfo | None) -> JobInfo:
        started, (domain, key, _) = self.started_ms, self._place.decode().split("/")
        return JobInfo(
            id=job_id(profile, self.id.decode()),
            profile=profile,
            task=self.task.decode(),
            state=state,
            attempts=self.attempt - (call_duration is None),
            submitted_at=read_time(self.submitted_ms),
            started_at=None if call_duration is None else read_time(started),
            finished_at=read_time(started + round((call_duration or 0) * 1000)) if state.ended else None,
            queue_duration=max(0, started - self.submitted_ms) / 1000,
            call_duration=call_duration,
            worker=None if call_duration is None or self.worker == b"-" else self.worker.decode(),
            error=error or (ErrorInfo.from_bytes(self._last_error) if self._last_error and not state.ended else None),
            progress=read_progress(self.progress),
            headers=self._headers(),
            key=read_key(key),
            domain=domain or None,
        )

    def _headers(self) -> dict[str, str] | None:
        with contextlib.suppress(DecodeError):
            return envelope.read_headers(self.payload) if self.payload else None
        return None


class ClaimReply(NamedTuple):
    claims: list[Claim]
    now_ms: int
    # The token of the breaker's trial, if it is among the claims.
    trial: bytes | None


def read_claims(reply: dict[str, Any]) -> ClaimReply:
    """Takes the fields of lua/leases/lib/claims.lua."""
    columns = reply["leases"], reply["records"] or (), reply["attempts"] or repeat(None)
    try:
        claims = list(map(Claim, *columns))
    except DAMAGE:
        claims = list(filter(None, map(_claim_if_sound, *columns)))
    return ClaimReply(claims, reply["now_ms"], reply["trial_token"])


def _claim_if_sound(lease: bytes, record: bytes | None, attempts: bytes | None) -> Claim | None:
    with contextlib.suppress(*DAMAGE):
        return Claim(lease, record, attempts)
    event(logging.ERROR, "record_damaged", f"a job is not run, as its lease record is damaged: {lease[:300]!r}")
    return None
