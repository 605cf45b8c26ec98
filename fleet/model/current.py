"""What a task can learn about the job that it is running."""

import logging
import math
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any

from fleet.codec import Codec
from fleet.model import envelope
from fleet.util.log_events import NO_JOB


class CurrentJob:
    __slots__ = (
        "_payload",
        "_profile",
        "_send_progress",
        "_short_id",
        "_token",
        "attempt",
        "codec",
        "receipts",
        "start_context",
    )

    def __init__(
        self,
        profile: str,
        instruction: tuple[int, bytes, bytes, bytes, int, bytes],
        codec: Codec,
        send_progress: Callable[[bytes, bytes, bytes], None],
        start_context: Context,
    ) -> None:
        _, self._token, self._short_id, _, self.attempt, self._payload = instruction
        self._profile = profile
        self._send_progress = send_progress
        self.codec = codec
        # The context variables as they were before the job set any.
        self.start_context = start_context
        # The refs of the receipts that this attempt has used.
        self.receipts: set[str] | None = None

    @property
    def hash(self) -> str:
        """A digest of the job's arguments, the same on every attempt."""
        return envelope.digest(self._payload)

    @property
    def id(self) -> str:
        return f"{self._profile}:{self._short_id.decode()}"

    @property
    def token(self) -> int:
        """The fencing token: higher for each later lease in the profile."""
        return int(self._token)

    def progress(self, done: float, total: float | None = None) -> None:
        """Shows in `job.info().progress`. It never waits for Redis, so call it as often as you like."""
        self._send_progress(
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
