"""What a task can learn about the job that it is running."""

import logging
import math
from collections.abc import Mapping, Sequence
from contextvars import Context, ContextVar
from typing import Any, Protocol

from fleet.model import envelope
from fleet.model.definitions import TaskDef
from fleet.util.log_events import NO_JOB


class JobHost(Protocol):
    """What runs a job, and stands between it and its worker."""

    # The context variables as they were before the job set any.
    context: Context
    in_caller: bool

    def note_progress(self, short_id: bytes, token: bytes, progress: bytes, /) -> None: ...


class CurrentJob:
    __slots__ = (
        "_headers",
        "_payload",
        "_short_id",
        "_token",
        "args",
        "attempt",
        "codec_error",
        "definition",
        "host",
        "kwargs",
        "receipts",
    )

    # What the task is called with. Both are empty if the arguments cannot be decoded.
    args: list[Any]
    kwargs: dict[str, Any]

    def __init__(self, task: TaskDef, instruction: tuple[int, bytes, bytes, bytes, int, bytes], host: JobHost) -> None:
        _, self._token, self._short_id, _, self.attempt, self._payload = instruction
        self.definition = task
        self.host = host
        # The refs of the receipts that this attempt has used.
        self.receipts: set[str] | None = None
        # Why its arguments could not be decoded, or its result encoded.
        self.codec_error: BaseException | None = None
        self._headers: dict[str, str] | None = None

    @property
    def profile(self) -> str:
        return self.definition.profile

    @property
    def task(self) -> str:
        return self.definition.name

    @property
    def is_async(self) -> bool:
        """Whether the task is a coroutine function. Then every around_job hook runs on its event loop."""
        return self.definition.is_async

    @property
    def in_caller(self) -> bool:
        """Whether it runs in the process that called `dispatch`, `run_one` or `drain`, and not in a child."""
        return self.host.in_caller

    @property
    def headers(self) -> Mapping[str, str]:
        """As they were at the submit. A window has those of its last item."""
        if self._headers is None:
            self._headers = envelope.read_headers(self._payload)
        return self._headers

    @property
    def item_headers(self) -> Sequence[Mapping[str, str]]:
        """For a window, the headers of each of its items. It is empty for any other job."""
        return envelope.read_item_headers(self._payload)

    @property
    def hash(self) -> str:
        """A digest of the job's arguments, the same on every attempt."""
        return envelope.digest(self._payload)

    @property
    def id(self) -> str:
        return f"{self.profile}:{self._short_id.decode()}"

    @property
    def token(self) -> int:
        """The fencing token: higher for each later lease in the profile."""
        return int(self._token)

    def progress(self, done: float, total: float | None = None) -> None:
        """Shows in `job.info().progress`. It never waits for Redis, so call it as often as you like."""
        self.host.note_progress(
            self._short_id,
            self._token,
            f"{_format_number(done)}/{'' if total is None else _format_number(total)}".encode(),
        )

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id}, attempt {self.attempt}>"


def _format_number(number: float) -> str:
    if not math.isfinite(number):
        raise ValueError(f"progress must be a finite number, not {number}")
    return repr(float(number)).removesuffix(".0")


running: ContextVar[CurrentJob | None] = ContextVar("fleet_job", default=None)


def current_job() -> CurrentJob | None:
    """The job that this code is part of, or None outside one."""
    return running.get()


def _record_with_job(*args: Any, **kwargs: Any) -> logging.LogRecord:
    record, job = _make_record(*args, **kwargs), running.get()
    record.fleet_job = job.id if job else NO_JOB
    return record


# This is set in every process, so that one log format with `%(fleet_job)s` serves producers and workers alike.
_make_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_record_with_job)
