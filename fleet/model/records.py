"""Plain values that describe jobs."""

import contextlib
import json
import traceback
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import ClassVar, NamedTuple, NotRequired, Self, TypedDict

from fleet.errors import DecodeError, JobCancelled, JobExpired, TaskFailed, TaskTimeout
from fleet.model.damage import DAMAGE

EVENTS = ("started", "succeeded", "failed", "retried")

MAX_MESSAGE = 4_000
MAX_TRACEBACK = 32_000


class State(StrEnum):
    QUEUED = "queued"
    DELAYED = "delayed"
    # A step of a flow, which waits for its turn or for room in the queue.
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    # Only `on_error` sees this one: the job was never accepted.
    SHED = "shed"

    @property
    def ended(self) -> bool:
        return self not in (State.QUEUED, State.DELAYED, State.PENDING, State.RUNNING)


class StoredException(TypedDict):
    """What it takes to raise a task's exception again in a caller; see executor/reraising.py."""

    # The module and qualified name of its class, as in "shop.errors.QuotaExceeded", and then those of its bases.
    classes: list[str]
    # Each value is encoded, and then written in base64. Without `args`, the message is the only argument.
    args: NotRequired[list[str]]
    attributes: NotRequired[dict[str, str]]


@dataclass(frozen=True)
class ErrorInfo:
    """An exception as text."""

    type: str
    message: str
    traceback: str = ""
    # Only if the task raised it, and not for a job that waits for a retry.
    # It is not a field, so that nothing prints or logs its values.
    exception: ClassVar[StoredException | None] = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        # TracebackException survives an exception whose __str__ raises.
        described = traceback.TracebackException.from_exception(error)
        return cls(
            type(error).__name__,
            _shorten(str(described), MAX_MESSAGE),
            _shorten("".join(described.format()), MAX_TRACEBACK),
        )

    def brief(self) -> Self:
        """A short copy for Lua, whose JSON parser rejects the lone surrogates of file names that are not UTF-8."""
        kind, message, frames = (text.encode(errors="backslashreplace").decode() for text in asdict(self).values())
        return type(self)(kind, _shorten(message, 500), _shorten(frames, 2000))

    def with_exception(self, exception: StoredException | None) -> Self:
        copy = type(self)(self.type, self.message, self.traceback)
        if exception:
            vars(copy)["exception"] = exception
        return copy

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Damaged data gives an error that says so, since the job still has to be listed, retried or reported."""
        with contextlib.suppress(*DAMAGE):
            stored = json.loads(data)
            texts = stored["type"], stored["message"], stored.get("traceback", "")
            if all(type(text) is str for text in texts):
                return cls(*texts).with_exception(stored.get("exception"))
        return cls.of_damage("the job's stored error")

    @classmethod
    def of_damage(cls, what: str) -> Self:
        return cls(DecodeError.__name__, f"{what} is damaged")


# The types that Fleet itself gives to an outcome.
_OWN_ERRORS = {kind.__name__: kind for kind in (TaskTimeout, JobExpired, JobCancelled)}


def as_exception(error: ErrorInfo, job_id: str, state: State = State.FAILED) -> TaskFailed:
    """A task may raise one of Fleet's errors too, but then the job has failed, and the error has a traceback."""
    kind = TaskFailed if error.traceback and state is not State.EXPIRED else _OWN_ERRORS.get(error.type, TaskFailed)
    return kind(error.type, error.message, error.traceback, job_id)


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [{len(text) - limit:,} characters cut] {text[-limit // 2 :]}"


class NewJob(NamedTuple):
    """A job on its way from the caller to the store."""

    # Without the profile's name.
    id: str
    payload: bytes
    key: str = ""
    # Its weight and cost; see resources.py.
    resources: str = ""


class Progress(NamedTuple):
    done: float
    total: float | None

    def __str__(self) -> str:
        return f"{self.done:,}" if self.total is None else f"{self.done:,} of {self.total:,}"


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A job's state and history. Times are Redis's, and durations are in seconds."""

    id: str
    profile: str
    task: str
    state: State
    attempts: int
    submitted_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    queue_duration: float | None = None
    call_duration: float | None = None
    worker: str | None = None
    error: ErrorInfo | None = None
    progress: Progress | None = None
    # Given to listeners and to on_error for an attempt. Elsewhere it is None, and `job.headers()` reads them.
    headers: Mapping[str, str] | None = field(default=None, compare=False)
    key: str | None = None
    domain: str | None = None
    # When a delayed job falls due, as for its next attempt.
    due_at: datetime | None = None
    # It has ended, as by a cancel, but its work has not stopped yet and still takes up a slot.
    stopping: bool = False


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt that failed, after which the job ran again or will. Its error has no traceback."""

    number: int
    started_at: datetime
    duration: float
    worker: str | None
    error: ErrorInfo


@dataclass(frozen=True, slots=True)
class Cause:
    """Dead letters that failed in the same way. The message has "*" for the words that differ from job to job."""

    # For the filter `cause`.
    id: str
    task: str
    type: str
    message: str
    count: int
    first_at: datetime
    last_at: datetime
    # The last of them.
    job_id: str


@dataclass(frozen=True, slots=True)
class CommandResult:
    """A command's exit code and output. `truncated` says that output past its `max_output` was dropped."""

    exit_code: int
    stdout: str
    stderr: str
    truncated: bool = False
