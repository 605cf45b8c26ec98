"""What a task can learn about the job that it is running."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextvars import Context, ContextVar
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from fleet.errors import DefinitionMismatch, PayloadTooLarge
from fleet.model import envelope
from fleet.model.definitions import CheckpointStore, StreamStore, TaskDef
from fleet.model.flows import is_step
from fleet.model.spending import Spending
from fleet.util.log_events import NO_JOB

# A checkpoint passes through Lua, which this much keeps busy for about 2 ms.
MAX_CHECKPOINT_BYTES = 256 * 1024
# Goes to the worker in the same way as progress, and says that a job with a deadline has read `time_left`.
READ_TIME_LEFT = b"time_left"


class Caller(NamedTuple):
    """Who runs a job that is not in a child."""

    thread: int = 0
    # The id of the job that the caller waits for, if it does so for the reader of that job's stream.
    streamed_job: str | None = None
    # Whether it has dispatched the job, and so gets the value whatever keep_result says.
    takes_value: bool = False


class JobHost(Protocol):
    """What runs a job, and stands between it and its worker."""

    # The context variables as they were before the job set any.
    context: Context
    in_caller: bool
    caller: Caller
    checkpoints: CheckpointStore
    streams: StreamStore

    def note_stop(self, token: bytes, reason: str, *, raised: bool = False) -> None: ...

    def is_stopping(self, token: bytes) -> bool: ...

    def stop_reason(self, token: bytes) -> str | None: ...

    def raise_if_stopped(self, token: bytes, *, lease_lost: bool) -> None: ...

    def note_progress(self, short_id: bytes, token: bytes, progress: bytes, /) -> None: ...

    def note_time_read(self, short_id: bytes, token: bytes, /) -> None: ...

    def note_spent(self, job: "CurrentJob", amounts: Mapping[str, float], /) -> None: ...


class _Given(NamedTuple):
    """The fields of the plain tuple that has a job run; see fleet/executor/messages.py."""

    kind: int
    token: bytes
    short_id: bytes
    task: bytes
    attempt: int
    payload: bytes
    failures: int
    has_checkpoint: bool
    deadline: float | None
    resources: bytes


class CurrentJob:
    """Every job makes one, and few look at it. So it does next to nothing until it is asked."""

    # What the task is called with. Both are empty if the arguments cannot be decoded.
    args: list[Any]
    kwargs: dict[str, Any]
    # The refs of the receipts that this attempt has used.
    receipts: set[str] | None = None
    # Once it has called `spent`.
    spending: Spending | None = None
    _checkpoint: bytes | None = None
    _has_read_time = False

    def __init__(self, task: TaskDef, instruction: tuple[Any, ...], host: JobHost, started_ns: int) -> None:
        """`started_ns` is by `perf_counter_ns`."""
        self.definition = task
        self.instruction = instruction
        self.host = host
        self._started_ns = started_ns
        # Why its arguments or its checkpoint could not be decoded, or its result encoded.
        self.codec_error: BaseException | None = None

    @cached_property
    def _given(self) -> _Given:
        return _Given(*self.instruction)

    @property
    def attempt(self) -> int:
        return self._given.attempt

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
        """Whether the task is an `async def`. Then every around_job hook runs on its event loop."""
        return self.definition.is_async

    @property
    def in_caller(self) -> bool:
        """Whether it runs in the process that called `dispatch`, `run_one` or `drain`, and not in a child."""
        return self.host.in_caller

    @cached_property
    def headers(self) -> Mapping[str, str]:
        """As they were at the submit. A window has those of its last item."""
        return envelope.read_headers(self._given.payload)

    @property
    def item_headers(self) -> Sequence[Mapping[str, str]]:
        """For a window or a batch, the headers of each of its items. It is empty for any other job."""
        return envelope.read_item_headers(self._given.payload)

    @property
    def item_ids(self) -> Sequence[str]:
        """For a batch, the id of each item's job. It is empty for any other job."""
        return ()

    def splits_on(self, error: BaseException) -> bool:
        """Whether this is a batch of several jobs, which that error would split and not fail."""
        return False

    @property
    def hash(self) -> str:
        """A digest of the job's arguments, the same on every attempt."""
        return envelope.digest(self._given.payload)

    @property
    def id(self) -> str:
        return f"{self.profile}:{self._given.short_id.decode()}"

    @property
    def depth(self) -> int:
        """How many flows the job is within: 0 unless it is a step, and more than 1 if a step has returned its flow."""
        return envelope.read_depth(self._given.payload) if is_step(self._given.short_id.decode()) else 0

    @property
    def token(self) -> int:
        """The fencing token: higher for each later lease in the profile."""
        return int(self.instruction[1])

    def progress(self, done: float, total: float | None = None) -> None:
        """Shows in `job.info().progress`. It never waits for Redis, so call it as often as you like."""
        self.host.note_progress(
            self._given.short_id,
            self._given.token,
            f"{_format_number(done)}/{'' if total is None else _format_number(total)}".encode(),
        )

    def spent(self, **amounts: float) -> None:
        """Says what the attempt really cost, as in `spent(tokens=812)`. Calls add up, and never wait for Redis."""
        self.host.note_spent(self, amounts)

    @property
    def resources(self) -> Sequence[bytes]:
        """The stored weight and cost of each job that this call runs; see resources.py."""
        return [self.instruction[-1]]

    @property
    def stopping(self) -> bool:
        """True once the worker is stopping, or the job is cancelled or out of time."""
        return self.host.is_stopping(self._given.token)

    @property
    def stop_reason(self) -> str | None:
        """Why this attempt has been told to stop, as in `Stopped.reason`. Its own outcome then does not count."""
        return self.host.stop_reason(self._given.token)

    @property
    def retries_left(self) -> int:
        """How many more times the job may be tried if this attempt fails."""
        return max(0, self.definition.settings.retries - self._given.failures)

    @property
    def time_left(self) -> float | None:
        """The seconds until the timeout or the deadline stops this attempt, or None if it has neither."""
        if self._given.deadline is not None and not (self._has_read_time or self.in_caller):
            # The job may fit its work to this, and then its duration does not show how long its task needs.
            self._has_read_time = True
            self.host.note_time_read(self._given.short_id, self._given.token)
        return self._peek_time_left()

    def _peek_time_left(self) -> float | None:
        """For Fleet's own code, which does not make the job any shorter."""
        left = [] if self._given.deadline is None else [self._given.deadline - time.monotonic()]
        if timeout := self.definition.settings.timeout:
            left.append(timeout - (time.perf_counter_ns() - self._started_ns) / 1e9)
        return max(0, min(left)) if left else None

    @property
    def last_checkpoint(self) -> Any:
        """The state that this or an earlier attempt saved last, or None."""
        if self._checkpoint is None and self._given.has_checkpoint:
            self._checkpoint = self.host.checkpoints.load(self._given.short_id)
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
        self._after_checkpoint(encoded, self.host.checkpoints.save(self._given.short_id, self._given.token, encoded))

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
        self.host.raise_if_stopped(self._given.token, lease_lost=not saved)

    def __repr__(self) -> str:
        return f"<CurrentJob {self.id}, attempt {self.attempt}>"


class AsyncCurrentJob:
    """`job.aio`: the calls that wait, to await."""

    def __init__(self, job: CurrentJob) -> None:
        self._job = job

    async def checkpoint(self, state: object) -> None:
        job = self._job
        encoded = job._encode_checkpoint(state)
        saving = asyncio.ensure_future(job.host.checkpoints.save_async(job._given.short_id, job._given.token, encoded))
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
            job._checkpoint = await job.host.checkpoints.load_async(job._given.short_id)


def _format_number(number: float) -> str:
    if not math.isfinite(number):
        raise ValueError(f"progress must be a finite number, not {number}")
    return repr(float(number)).removesuffix(".0")


running: ContextVar[CurrentJob | None] = ContextVar("fleet_job", default=None)
# See Caller.
streamed_job: ContextVar[str | None] = ContextVar("fleet_streamed_job", default=None)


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
