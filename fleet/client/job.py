"""A handle on one submitted job."""

import re
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fleet import checks
from fleet.checks import Duration
from fleet.client import background
from fleet.errors import JobNotFound, ResultNotKept, ResultTimeout, TaskFailed
from fleet.records import JobInfo, State
from fleet.store import formats, jobs
from fleet.store.keys import Keys
from fleet.store.plans import Plan

if TYPE_CHECKING:
    from fleet.client.app import Fleet

R_co = TypeVar("R_co", covariant=True)

_ID = re.compile(r"(\w[\w.-]{0,63}):([0-9A-Za-z]{1,64})")


def split_id(job_id: object) -> tuple[str, str]:
    if not isinstance(job_id, str) or not (match := _ID.fullmatch(job_id.strip())):
        raise JobNotFound(f"{repr(job_id)[:100]} is not a job id; one looks like 'vision:4fT0aZ81bQw3Lk'")
    return match[1].lower(), match[2]


class Job(Generic[R_co]):
    __slots__ = ("_app", "_keys", "_short_id")

    def __init__(self, app: "Fleet", keys: Keys, short_id: str) -> None:
        self._app = app
        self._keys = keys
        self._short_id = short_id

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
        return background.wait(self._outcome(timeout)).info

    def result(self, timeout: Duration | None = None) -> R_co:
        """Waits for the value. Raises TaskFailed if the job failed, and ResultTimeout if it goes on."""
        return self._value(background.wait(self._outcome(timeout)))

    def _not_found(self) -> JobNotFound:
        return JobNotFound(f"there is no job {self.id}, or its outcome is no longer kept")

    def _info(self) -> Plan[JobInfo]:
        if (info := (yield from jobs.inspect(self._keys, self._short_id))) is None:
            raise self._not_found()
        return info

    def _outcome(self, timeout: Duration | None) -> Coroutine[Any, Any, formats.Outcome]:
        seconds = None if timeout is None else max(0, checks.signed_seconds("timeout", timeout))
        waiting = self._app.backend.connections.waiting

        async def outcome() -> formats.Outcome:
            answer = await waiting.outcome(self._keys, self._short_id, seconds)
            if isinstance(answer, bytes):
                return formats.read_outcome(self._keys.profile, self._short_id, answer)
            if answer:
                raise ResultTimeout(f"job {self.id} did not end within {checks.show_duration(seconds or 0)}")
            raise self._not_found()

        return outcome()

    def _value(self, outcome: formats.Outcome) -> R_co:
        info = outcome.info
        if info.error:
            raise TaskFailed(info.error.type, info.error.message, info.error.traceback, self.id)
        if not outcome.value:
            raise ResultNotKept(f"job {self.id} succeeded, but task {info.task!r} has keep_result=0")
        codec = self._app.target(info.profile, info.task).codec
        return codec.decode(outcome.value, f"the result of job {self.id}")  # type: ignore[no-any-return]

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

    async def status(self) -> State:
        return (await self.info()).state

    async def info(self) -> JobInfo:
        return await self._job._app.backend.arun(self._job._info())

    async def wait(self, timeout: Duration | None = None) -> JobInfo:
        return (await background.await_(self._job._outcome(timeout))).info

    async def result(self, timeout: Duration | None = None) -> R_co:
        return self._job._value(await background.await_(self._job._outcome(timeout)))
