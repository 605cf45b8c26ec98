"""A handle on one submitted job."""

import contextlib
import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from fleet.client.backend import Backend
from fleet.client.fallbacks import call_on_error, ended_as_flow, fall_back
from fleet.client.flow_results import read_flow_result
from fleet.client.read_ahead import InOrder
from fleet.client.streams.reader import Reader
from fleet.client.streams.stream import AsyncStream, Stream
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.client.waiters import Answer
from fleet.errors import (
    CircuitOpen,
    FleetError,
    JobCancelled,
    JobExpired,
    JobNotFound,
    ResultNotKept,
    ResultTimeout,
    TaskFailed,
    Unavailable,
)
from fleet.executor import reraising
from fleet.executor.reraising import Reraise
from fleet.model import envelope
from fleet.model.definitions import TaskDef
from fleet.model.flows import FLOW_MARK, StepInfo, is_step
from fleet.model.job_options import CHOSEN_ID
from fleet.model.records import Attempt, JobInfo, State, as_exception
from fleet.store import flow_trees, formats, jobs, outcomes, step_values
from fleet.store.keys import Keys
from fleet.transport.plans import Plan
from fleet.util import checks
from fleet.util.checks import Duration
from fleet.util.other_queues import instead

R_co = TypeVar("R_co", covariant=True)
Item = TypeVar("Item")

# The id of a step of a flow ends in "~" and a number.
_ID = re.compile(rf"(\w[\w.-]{{0,63}}):({CHOSEN_ID.pattern}(?:~[0-9]{{1,16}})?)")


def split_id(job_id: object) -> tuple[str, str]:
    if not isinstance(job_id, str) or not (match := _ID.fullmatch(job_id.strip())):
        raise JobNotFound(f"{repr(job_id)[:100]} is not a job id; one looks like 'vision:4fT0aZ81bQw3Lk'")
    return match[1].lower(), match[2]


class Safeguards(NamedTuple):
    """What the submitter of a job with a deadline or a fallback keeps, so that it can apply them without Redis."""

    task: TaskDef
    payload: bytes | None
    expires_at: float | None


class Job(InOrder, Generic[R_co]):
    __slots__ = ("_backend", "_keys", "_on_error_called", "_safeguards")

    def __init__(self, backend: Backend, keys: Keys, short_id: str, safeguards: Safeguards | None = None) -> None:
        self._backend = backend
        self._keys = keys
        self._short_id = short_id
        self._safeguards = safeguards
        self._on_error_called = False
        self._next = self._early = None
        self._streak = 0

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
        return self._backend.run(self._info())

    def wait(self, timeout: Duration | None = None) -> JobInfo:
        """Waits until the job has ended, in whatever way."""
        return self._read(run_blocking(self._outcome(BLOCKING, timeout, None)))

    def result(self, timeout: Duration | None = None, *, reraise: Reraise = ()) -> R_co:
        """Waits for the value. Raises TaskFailed if the job failed, and ResultTimeout if it goes on.

        If the task raised one of the classes in `reraise`, or a subclass, that class is raised in place of TaskFailed.
        """
        return run_blocking(self._result(BLOCKING, timeout, reraise))

    def stream(
        self: "Job[Iterable[Item]]", *, start: int = 0, timeout: Duration | None = None, reraise: Reraise = ()
    ) -> Stream[Item]:
        """A generator task's items as they come, from position `start`. To stop reading does not cancel the job.

        `timeout` limits the wait for each item.
        """
        return Stream(Reader(self, start, timeout, reraise))

    def cancel(self) -> bool:
        """Ends the job and stops its work. False if it had ended in another way."""
        return self._backend.run(self._cancel())

    def retry(self) -> None:
        """Queues a dead letter again, with no attempts used."""
        self._backend.run(self._retry())

    def discard(self) -> None:
        """Deletes a dead letter."""
        self._backend.run(self._discard())

    def forget(self) -> None:
        """Deletes the outcome of a job that has ended, which frees its memory and its id. It may be gone already."""
        self._backend.run(self._forget())

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        """The job's args and kwargs, which are kept with its outcome unless it has succeeded."""
        return self._backend.run(self._arguments())

    def headers(self) -> dict[str, str]:
        """The job's headers, which are kept for as long as its arguments."""
        return self._backend.run(self._headers())

    def attempts(self) -> list[Attempt]:
        """Its last ten attempts that failed without ending it, oldest first. `info()` has the one that did."""
        return self._backend.run(self._attempts())

    def steps(self, limit: int | None = None) -> StepInfo | None:
        """The tree of a flow's steps, with up to `limit` children a node, or None if the job is no flow."""
        return self._backend.run(self._steps(limit))

    def _attempts(self) -> Plan[list[Attempt]]:
        yield from self._info()
        return (yield from jobs.attempts(self._keys, self._short_id))

    def _steps(self, limit: int | None) -> Plan[StepInfo | None]:
        most = None if limit is None else checks.count("limit", limit, 1)
        if (tree := (yield from flow_trees.read(self._keys, self._short_id, most))) is None:
            yield from self._info()
        return tree

    def _envelope(self) -> Plan[tuple[JobInfo, bytes]]:
        info = yield from self._info()
        if (payload := (yield from jobs.payload(self._keys, self._short_id))) is None:
            raise JobNotFound(f"job {self.id} has {info.state}, and its arguments are gone")
        return info, payload

    def _arguments(self) -> Plan[tuple[list[Any], dict[str, Any]]]:
        info, payload = yield from self._envelope()
        return envelope.read_call(payload, self._backend.registry.task(self._keys.profile, info.task).codec)

    def _headers(self) -> Plan[dict[str, str]]:
        return envelope.read_headers((yield from self._envelope())[1])

    def _not_found(self) -> JobNotFound:
        return JobNotFound(f"there is no job {self.id}, or its outcome is no longer kept")

    def _expired(self) -> JobExpired:
        return JobExpired("JobExpired", "the deadline passed before the job had an outcome", "", self.id)

    def _info(self) -> Plan[JobInfo]:
        if (info := (yield from jobs.inspect(self._keys, self._short_id))) is None:
            raise self._not_found()
        return info

    def _cancel(self) -> Plan[bool]:
        if (cancelled := (yield from self._cancel_if_found())) is None:
            raise self._not_found()
        return cancelled

    def _cancel_if_found(self) -> Plan[bool | None]:
        with self._backend.sender() as sender:
            return (yield from jobs.cancel(self._keys, sender.next(), self._short_id))

    def _not_a_dead_letter(self) -> Plan[FleetError]:
        return FleetError(f"job {self.id} is not a dead letter: it is {(yield from self._info()).state}")

    def _retry(self) -> Plan[None]:
        reply = yield from jobs.revive(self._keys, self._short_id)
        if reply == "running":
            raise FleetError(f"the work of job {self.id} has not stopped yet; try again in a moment")
        if reply != "done":
            raise (yield from self._not_a_dead_letter())
        self._safeguards = None

    def _discard(self) -> Plan[None]:
        if not (yield from jobs.discard(self._keys, self._short_id)):
            raise (yield from self._not_a_dead_letter())

    def _forget(self) -> Plan[None]:
        self._early = None
        self._backend.connections.read_marks.discard(self._keys, self._short_id)
        with self._backend.sender() as sender:
            status = yield from jobs.forget(self._keys, sender.next(), self._short_id)
        if status == "unfinished":
            raise FleetError(f"job {self.id} has not ended, so it has no outcome to forget; cancel it first")
        if status == "needed":
            raise FleetError(f"job {self.id} is a step whose flow still needs its value; forget the flow instead")

    async def _outcome(self, waits: WaitMode, timeout: Duration | None, expires_at: float | None) -> jobs.Ended:
        backend = self._backend
        seconds = None if timeout is None else max(0, checks.signed_seconds("timeout", timeout))
        if early := self._take_early():
            return early
        answer = await backend.environment.wait_for_outcome(
            waits, backend, self._keys, self._short_id, seconds, expires_at, self._read_ahead()
        )
        if isinstance(answer, tuple):
            self._pass_on(1)
            return answer
        if not answer:
            raise self._not_found()
        if expires_at is not None and expires_at <= time.monotonic():
            raise self._expired()
        waited = checks.show_duration(seconds or 0)
        raise ResultTimeout(f"job {self.id} did not end within {waited}; `fleet status --explain` says why jobs wait")

    async def _result(self, waits: WaitMode, timeout: Duration | None, reraise: Reraise = ()) -> R_co:
        safeguards, named = self._safeguards, None if reraise == () else reraising.check_classes(reraise)
        answer: jobs.Ended | FleetError
        try:
            answer = await self._outcome(waits, timeout, safeguards.expires_at if safeguards else None)
        except (Unavailable, JobExpired) as error:
            answer = error
        return await self._result_from(waits, answer, named)

    async def _result_from(
        self, waits: WaitMode, answer: Answer | FleetError, named: dict[str, type[Exception]] | None
    ) -> R_co:
        """Takes what a wait for the job has brought: its outcome, False if there is no such job, or an error."""
        if isinstance(answer, tuple):
            if task_name := jobs.task_of_success(answer):
                return await self._value(waits, task_name, answer[1])
            return await self.conclude(waits, self._read(answer), b"", named=named)
        if isinstance(answer, bool):
            raise self._not_found()
        if isinstance(answer, Unavailable):
            answer.accepted = [self]
        if self._safeguards is None or not isinstance(answer, Unavailable | JobExpired):
            raise answer
        if isinstance(answer, JobExpired):
            await self._call_on_error(waits, self._safeguards.task, answer, None)
        return await self._fall_back(waits, self._safeguards.task, answer)

    def _read(self, ended: jobs.Ended) -> JobInfo:
        stored = ended[0] if jobs.task_of_success(ended) else b"\n".join(ended)
        return outcomes.read_outcome(self._keys.profile, self._short_id, stored).info

    async def _value(self, waits: WaitMode, task_name: str, value: bytes) -> R_co:
        """Every way to read a result turns the stored value of a success into the task's value here."""
        if not value:
            raise ResultNotKept(
                f"job {self.id} succeeded, but its value is not kept: task {task_name!r} has keep_result=0, or it"
                " streamed more items than a result can hold, or the value had been read and Redis needed the memory"
            )
        codec = self._backend.registry.task(self._keys.profile, task_name).codec
        if value[0] == FLOW_MARK:
            parts = await self._fetch_parts(waits, value[1:])
            return read_flow_result(self._backend, self._keys, self._short_id, value, parts, codec)  # type: ignore[no-any-return]
        decoded: R_co = codec.decode(value, f"the result of job {self.id}")
        self.note_read(value)
        return decoded

    async def _fetch_parts(self, waits: WaitMode, value: bytes) -> step_values.Fetched:
        return await waits.plan(self._backend, step_values.fetch(self._keys, value))

    async def conclude(
        self,
        waits: WaitMode,
        info: JobInfo,
        value: bytes,
        cause: BaseException | None = None,
        named: dict[str, type[Exception]] | None = None,
    ) -> R_co:
        """Returns the value of an outcome or of the task's fallback, or raises the job's error.

        `named` has the classes that the caller wants raised again.
        """
        if info.error is None:
            return await self._value(waits, info.task, value)
        task = self._backend.registry.task(info.profile, info.task)
        rejected = info.state is State.CANCELLED and info.error.type == "CircuitOpen"
        error = CircuitOpen(info.error.message) if rejected else as_exception(info.error, self.id, info.state)
        if isinstance(error, JobCancelled):
            raise error
        error.__cause__ = cause
        if ended_as_flow(info) or (info.started_at is None and info.error.type != "WorkerCrashed"):
            await self._call_on_error(waits, task, error, info)
        if named and info.error.exception and isinstance(error, TaskFailed):
            return await self._fall_back(waits, task, reraising.rebuild(error, info.error.exception, named, task.codec))
        return await self._fall_back(waits, task, error)

    def note_read(self, value: bytes) -> None:
        # A step's flow may still need its value.
        if len(value) >= jobs.LEAST_DROPPED and not is_step(self._short_id):
            self._backend.connections.read_marks.add(self._keys, self._short_id)

    async def _call_on_error(self, waits: WaitMode, task: TaskDef, error: FleetError, info: JobInfo | None) -> None:
        """For a job that ended while no worker had it."""
        if not self._on_error_called:
            self._on_error_called = True
            await call_on_error(waits, self._backend, task, error, info)

    async def _fall_back(self, waits: WaitMode, task: TaskDef, error: BaseException) -> R_co:
        payload = self._safeguards.payload if self._safeguards else None
        if payload is None and task.settings.fallback:
            with contextlib.suppress(Unavailable):
                payload = await waits.plan(self._backend, jobs.payload(self._keys, self._short_id))
        return await fall_back(waits, task, error, payload)  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self._short_id)

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    if not TYPE_CHECKING:
        get = instead("get", "job.result()")
        ready = instead("ready", "job.status().ended")
        revoke = instead("revoke", "job.cancel()")


class AsyncJob(Generic[R_co]):
    """`job.aio`: the same calls, to await."""

    def __init__(self, job: Job[R_co]) -> None:
        self._job = job
        self._backend = job._backend

    async def status(self) -> State:
        return (await self.info()).state

    async def info(self) -> JobInfo:
        return await AWAITING.plan(self._backend, self._job._info())

    async def wait(self, timeout: Duration | None = None) -> JobInfo:
        return self._job._read(await self._job._outcome(AWAITING, timeout, None))

    async def result(self, timeout: Duration | None = None, *, reraise: Reraise = ()) -> R_co:
        return await self._job._result(AWAITING, timeout, reraise)

    def stream(
        self: "AsyncJob[Iterable[Item]]", *, start: int = 0, timeout: Duration | None = None, reraise: Reraise = ()
    ) -> AsyncStream[Item]:
        return AsyncStream(Reader(self._job, start, timeout, reraise))

    async def cancel(self) -> bool:
        return await AWAITING.plan(self._backend, self._job._cancel())

    async def retry(self) -> None:
        await AWAITING.plan(self._backend, self._job._retry())

    async def discard(self) -> None:
        await AWAITING.plan(self._backend, self._job._discard())

    async def forget(self) -> None:
        await AWAITING.plan(self._backend, self._job._forget())

    async def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        return await AWAITING.plan(self._backend, self._job._arguments())

    async def attempts(self) -> list[Attempt]:
        return await AWAITING.plan(self._backend, self._job._attempts())

    async def steps(self, limit: int | None = None) -> StepInfo | None:
        return await AWAITING.plan(self._backend, self._job._steps(limit))

    async def headers(self) -> dict[str, str]:
        return await AWAITING.plan(self._backend, self._job._headers())
