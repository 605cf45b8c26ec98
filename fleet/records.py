"""Plain values that describe jobs and profiles."""

import json
import traceback
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Self

MAX_MESSAGE = 4_000
MAX_TRACEBACK = 32_000


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    """An exception as text, which is all of it that leaves the worker."""

    type: str
    message: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        # TracebackException survives an exception whose __str__ raises.
        described = traceback.TracebackException.from_exception(error)
        return cls(
            type(error).__name__,
            _shorten(str(described), MAX_MESSAGE),
            _shorten("".join(described.format()), MAX_TRACEBACK),
        )

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**json.loads(data))


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]} [{len(text) - limit:,} characters cut] {text[-limit // 2 :]}"


@dataclass(frozen=True, slots=True)
class JobInfo:
    """Where a job stands. Times are Redis's, and durations are in seconds."""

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


@dataclass(frozen=True, slots=True)
class ProfileMetrics:
    """One profile at one instant: the settings in force, current sizes, and totals since it was declared."""

    name: str
    budget: int
    max_queue: int | None
    lease: float
    paused: bool = False
    capabilities: tuple[str, ...] = ()
    overrides: Mapping[str, str] = field(default_factory=dict)

    in_flight: int = 0
    queued: int = 0
    unknown: int = 0
    delayed: int = 0
    dead: int = 0

    submitted: int = 0
    shed: int = 0
    succeeded: int = 0
    failed: int = 0
    leases_lost: int = 0
