"""What a task can learn about the job that it is running."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextvars import Context, ContextVar
from typing import Any, Protocol

from fleet.errors import DefinitionMismatch, PayloadTooLarge
from fleet.model import envelope
from fleet.model.definitions import CheckpointStore, TaskDef
from fleet.util.log_events import NO_JOB

# A checkpoint passes through Lua, which this much keeps busy for about 2 ms.
MAX_CHECKPOINT_BYTES = 256 * 1024


class JobHost(Protocol):
    """What runs a job, and stands between it and its worker."""

    # The context variables as they were before the job set any.
    context: Context
    in_caller: bool
    checkpoints: CheckpointStore

    def is_stopping(self, token: bytes) -> bool: ...

    def stop_reason(self, token: bytes) -> str | None: ...

    def raise_if_stopped(self, token: bytes, *, lease_lost: bool) -> None: ...

    def note_progress(self, short_id: bytes, token: bytes, progress: bytes, /) -> None: ...


class CurrentJob:
    __slots__ = (
        "_checkpoint",
        "_deadline",
        "_failures",
        "_headers",
        "_payload",
        "_short_id",
        "_started_ns",
        "_token",
        "args",
        "attempt",
        "codec_error",
        "definition",
        "has_checkpoint",
        "host",
        "kwargs",
        "receipts",
    )

    # What the task is called with. Both are empty if the arguments cannot be decoded.
    args: list[Any]
    kwargs: dict[str, Any]
    attempt: int
    # Whether an earlier attempt has saved one.
    has_checkpoint: bool
    _failures: int
    _deadline: float | None

    def __init__(self, task: TaskDef, instruction: tuple[Any, ...], host: JobHost, started_ns: int) -> None:
        """Takes an instruction as in fleet/executor/messages.py, and the time by `perf_counter_ns`."""
        (
            _,
            self._token,
            self._short_id,
            _,
            self.attempt,
            self._payload,
            self._failures,
            self.has_checkpoint,
            self._deadline,
        ) = instruction
        self._started_ns = started_ns
        self.definition = task
        self.host = host
        # The refs of the receipts that this attempt has used.
        self.receipts: set[str] | None = None
        # Why its arguments or its checkpoint could not be decoded, or its result encoded.
        self.codec_error: BaseException | None = None
        self._headers: dict[str, str] | None = None
        self._checkpoint: bytes | None = None

    @property
    def aio(self) -> "AsyncCurrentJob":
        return AsyncCurrentJob(self)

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

    @property
    def stopping(self) -> bool:
        """True once the worker is stopping, or the job is cancelled or out of time."""
        return self.host.is_stopping(self._token)

    @property
    def stop_reason(self) -> str | None:
        """Why this attempt has been told to stop, as in `Stopped.reason`. Its own outcome then does not count."""
        return self.host.stop_reason(self._token)

    @property
    def retries_left(self) -> int:
        """How many more times the job may be tried if this attempt fails."""
        return max(0, self.definition.settings.retries - self._failures)

    @property
    def time_left(self) -> float | None:
        """The seconds until the timeout or the deadline stops this attempt, or None if neither will."""
        left = [] if self._deadline is None else [self._deadline - time.monotonic()]
        if (timeout := self.definition.settings.timeout) and not self.in_caller:
            left.append(timeout - (time.perf_counter_ns() - self._started_ns) / 1e9)
        return max(0, min(left)) if left else None

    @property
    def last_checkpoint(self) -> Any:
        """The state that this or an earlier attempt saved last, or None."""
        if self._checkpoint is None and self.has_checkpoint:
            self._checkpoint = self.host.checkpoints.load(self._short_id)
        if not self._checkpoint:
            return None
        try:
            return self.definition.codec.decode(self._checkpoint, f"the checkpoint of job {self.id}")
        except DefinitionMismatch as error:
            self.codec_error = error
            raise

    def checkpoint(self, state: object) -> None:
        """Saves a serializable value in Redis, for a later attempt to go on from.

        Raises Stopped afterwards if the job has been told to stop, and instead if it has ended or lost its lease.
        """
        encoded = self._encode_checkpoint(state)
        self._after_checkpoint(encoded, self.host.checkpoints.save(self._short_id, self._token, encoded))

    def _encode_checkpoint(self, state: object) -> bytes:
        encoded = self.definition.codec.encode(state, f"the checkpoint of {self.task}")
        if len(encoded) > MAX_CHECKPOINT_BYTES:
            raise PayloadTooLarge(
                f"the checkpoint of {self.task} takes {len(encoded):,} bytes, and may take {MAX_CHECKPOINT_BYTES:,};"
                " store the data elsewhere, and save where it is"
            )
        return encoded

    def _after_checkpoint(self, encoded: bytes, saved: bool) -> None:
        if saved:
            self._checkpoint = encoded
        self.host.raise_if_stopped(self._token, lease_lost=not saved)

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id}, attempt {self.attempt}>"


class AsyncCurrentJob:
    """`job.aio`: the calls that wait, to await."""

    def __init__(self, job: CurrentJob) -> None:
        self._job = job

    async def checkpoint(self, state: object) -> None:
        job = self._job
        encoded = job._encode_checkpoint(state)
        saving = asyncio.ensure_future(job.host.checkpoints.save_async(job._short_id, job._token, encoded))
        try:
            job._after_checkpoint(encoded, await asyncio.shield(saving))
        except asyncio.CancelledError:
            # The step is done, and would be done again if this were not saved.
            await asyncio.wait([saving], timeout=job.definition.settings.stop_grace / 2)
            raise
        finally:
            saving.cancel()

    async def load_checkpoint(self) -> None:
        """Fleet awaits this before a coroutine starts, so that `last_checkpoint` does not block its loop."""
        job = self._job
        if job._checkpoint is None:
            job._checkpoint = await job.host.checkpoints.load_async(job._short_id)


def _format_number(number: float) -> str:
    if not math.isfinite(number):
        raise ValueError(f"progress must be a finite number, not {number}")
    return repr(float(number)).removesuffix(".0")


running: ContextVar[CurrentJob | None] = ContextVar("fleet_job", default=None)


def current_job() -> CurrentJob | None:
    """The job that this code is part of, or None outside one."""
    return running.get()


def progress(done: float, total: float | None = None) -> None:
    """Reports the progress of the current job. In a task that is called directly, it does nothing."""
    if job := running.get():
        job.progress(done, total)


def _record_with_job(*args: Any, **kwargs: Any) -> logging.LogRecord:
    record, job = _make_record(*args, **kwargs), running.get()
    record.fleet_job = job.id if job else NO_JOB
    return record


# This is set in every process, so that one log format with `%(fleet_job)s` serves producers and workers alike.
_make_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_record_with_job)
