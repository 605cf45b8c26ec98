"""A handle on one submitted job."""

import contextlib
import re
import time
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from fleet.client import fallbacks, read_marks
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, in_background, now
from fleet.errors import (
    CircuitOpen,
    FleetError,
    JobCancelled,
    JobExpired,
    JobNotFound,
    ResultNotKept,
    ResultTimeout,
    Unavailable,
)
from fleet.executor.failures import as_exception
from fleet.model.records import JobInfo, State
from fleet.store import formats, jobs
from fleet.store.keys import Keys
from fleet.transport.plans import Plan
from fleet.util import checks
from fleet.util.checks import Duration

if TYPE_CHECKING:
    from fleet.api.app import Fleet
    from fleet.client.task_def import TaskDef

R_co = TypeVar("R_co", covariant=True)

_ID = re.compile(r"(\w[\w.-]{0,63}):([0-9A-Za-z]{1,64})")


def split_id(job_id: object) -> tuple[str, str]:
    if not isinstance(job_id, str) or not (match := _ID.fullmatch(job_id.strip())):
        raise JobNotFound(f"{repr(job_id)[:100]} is not a job id; one looks like 'vision:4fT0aZ81bQw3Lk'")
    return match[1].lower(), match[2]


class Memory(NamedTuple):
    """What the submitter of a guarded job keeps, so that it can answer without Redis."""

    target: "TaskDef"
    payload: bytes | None
    expires_at: float | None


class Job(Generic[R_co]):
    __slots__ = ("_app", "_keys", "_memory", "_short_id", "_told")

    def __init__(self, app: "Fleet", keys: Keys, short_id: str, memory: Memory | None = None) -> None:
        self._app = app
        self._keys = keys
        self._short_id = short_id
        self._memory = memory
        self._told = False

    @property
    def id(self) -> str:
        """Pass it to `app.job()` in any process to get the job back."""
        return formats.job_id(self._keys.profile, self._short_id)

    @property
    def aio(self) -> "AsyncJob[R_co]":
        return AsyncJob(self)

    def status(self) -> State:
        return self.info().state

    def info(self) -> JobInfo:
        return self._app.backend.run(self._info())

    def wait(self, timeout: Duration | None = None) -> JobInfo:
        """Waits until the job has ended, in whatever way."""
        return now(self._outcome(BLOCKING, timeout, None)).info

    def result(self, timeout: Duration | None = None) -> R_co:
        """Waits for the value. Raises TaskFailed if the job failed, and ResultTimeout if it goes on."""
        return now(self._result(BLOCKING, timeout))

    def cancel(self) -> bool:
        """Ends the job and stops its work. False if it had ended in another way."""
        return self._app.backend.run(self._cancel())

    def retry(self) -> None:
        """Queues a dead letter again, with no attempts used."""
        self._app.backend.run(self._retry())

    def discard(self) -> None:
        """Deletes a dead letter."""
        self._app.backend.run(self._discard())

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """The job's args and kwargs, which are kept with its outcome unless it has succeeded."""
        info, payload = self.info(), self._app.backend.run(jobs.payload(self._keys, self._short_id))
        if payload is None:
            raise JobNotFound(f"job {self.id} has {info.state}, and its arguments are gone")
        return self._app.target(self._keys.profile, info.task).codec.decode_call(payload)

    def _not_found(self) -> JobNotFound:
        return JobNotFound(f"there is no job {self.id}, or its outcome is no longer kept")

    def _info(self) -> Plan[JobInfo]:
        if (info := (yield from jobs.inspect(self._keys, self._short_id))) is None:
            raise self._not_found()
        return info

    def _cancel(self) -> Plan[bool]:
        if (cancelled := (yield from jobs.cancel(self._keys, self._short_id))) is None:
            raise self._not_found()
        return cancelled

    def _no_dead_letter(self) -> Plan[FleetError]:
        return FleetError(f"job {self.id} is no dead letter: it is {(yield from self._info()).state}")

    def _retry(self) -> Plan[None]:
        verdict = yield from jobs.revive(self._keys, self._short_id)
        if verdict == "running":
            raise FleetError(f"the work of job {self.id} has not stopped yet; try again in a moment")
        if verdict != "done":
            raise (yield from self._no_dead_letter())
        self._memory = None

    def _discard(self) -> Plan[None]:
        if not (yield from jobs.discard(self._keys, self._short_id)):
            raise (yield from self._no_dead_letter())

    async def _outcome(self, waits: WaitMode, timeout: Duration | None, expires_at: float | None) -> formats.Outcome:
        backend = self._app.backend
        seconds = None if timeout is None else max(0, checks.signed_seconds("timeout", timeout))
        if backend.in_place_of_waiting:
            while True:
                [answer] = backend.run(jobs.collect(self._keys, [self._short_id]))
                if answer is not True:
                    break
                if not backend.in_place_of_waiting():
                    raise ResultTimeout(f"job {self.id} cannot run yet; does the test's clock need to advance?")
        else:
            waiting = backend.connections.waiting.outcome(self._keys, self._short_id, seconds, expires_at)
            answer = await in_background(waits, waiting)
        if isinstance(answer, bytes):
            return formats.read_outcome(self._keys.profile, self._short_id, answer)
        if not answer:
            raise self._not_found()
        if expires_at is not None and expires_at <= time.monotonic():
            raise JobExpired("JobExpired", "the deadline passed before the job had an outcome", "", self.id)
        raise ResultTimeout(f"job {self.id} did not end within {checks.show_duration(seconds or 0)}")

    async def _result(self, waits: WaitMode, timeout: Duration | None) -> R_co:
        memory = self._memory
        try:
            info, value = await self._outcome(waits, timeout, memory.expires_at if memory else None)
        except (Unavailable, JobExpired) as error:
            if isinstance(error, Unavailable):
                error.accepted = [self]
            if memory is None:
                raise
            return await self._rescue(waits, memory.target, error, None, unseen=isinstance(error, JobExpired))
        return await self.conclude(waits, info, value)

    async def conclude(self, waits: WaitMode, info: JobInfo, value: bytes, cause: BaseException | None = None) -> R_co:
        """The value of an outcome, its fallback, or its error."""
        target = self._app.target(info.profile, info.task)
        if info.error is None:
            if not value:
                raise ResultNotKept(
                    f"job {self.id} succeeded, but its value is not kept: task {info.task!r} has keep_result=0,"
                    " or the value had been read and Redis needed the memory"
                )
            decoded: R_co = target.codec.decode(value, f"the result of job {self.id}")
            self.note_read(value)
            return decoded
        turned_away = info.state is State.CANCELLED and info.error.type == "CircuitOpen"
        error = CircuitOpen(info.error.message) if turned_away else as_exception(info.error, self.id, info.state)
        if isinstance(error, JobCancelled):
            raise error
        error.__cause__ = cause
        unseen = info.started_at is None and info.error.type != "WorkerCrashed"
        return await self._rescue(waits, target, error, info, unseen=unseen)

    def note_read(self, value: bytes) -> None:
        read_marks.note_read(self._app.backend, self._keys, self._short_id, value)

    async def _rescue(
        self, waits: WaitMode, target: "TaskDef", error: FleetError, info: JobInfo | None, *, unseen: bool
    ) -> R_co:
        if unseen and not self._told:
            self._told = True
            await fallbacks.tell_on_error(waits, target, error, info)
        payload = self._memory.payload if self._memory else None
        if payload is None and target.settings.fallback:
            with contextlib.suppress(Unavailable):
                payload = await waits.plan(self._app.backend, jobs.payload(self._keys, self._short_id))
        return await fallbacks.fall_back(waits, target, error, payload)  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self._short_id)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"


class AsyncJob(Generic[R_co]):
    """`job.aio`: the same calls, to await."""

    def __init__(self, job: Job[R_co]) -> None:
        self._job = job
        self._backend = job._app.backend

    async def status(self) -> State:
        return (await self.info()).state

    async def info(self) -> JobInfo:
        return await AWAITING.plan(self._backend, self._job._info())

    async def wait(self, timeout: Duration | None = None) -> JobInfo:
        return (await self._job._outcome(AWAITING, timeout, None)).info

    async def result(self, timeout: Duration | None = None) -> R_co:
        return await self._job._result(AWAITING, timeout)

    async def cancel(self) -> bool:
        return await AWAITING.plan(self._backend, self._job._cancel())

    async def retry(self) -> None:
        await AWAITING.plan(self._backend, self._job._retry())

    async def discard(self) -> None:
        await AWAITING.plan(self._backend, self._job._discard())
