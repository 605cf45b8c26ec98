"""`fleet.aio`: the same functions as in `fleet`, to await."""

from collections.abc import AsyncGenerator, Iterable
from typing import Any, Literal, TypeVar, overload

from fleet.client import gathering
from fleet.client.job import Job
from fleet.client.wait_modes import AWAITING
from fleet.errors import TaskFailed
from fleet.executor.reraising import Reraise
from fleet.util.checks import Duration

R = TypeVar("R")


@overload
async def gather(
    jobs: Iterable[Job[R]],
    timeout: Duration | None = None,
    *,
    return_exceptions: Literal[False] = False,
    reraise: Reraise = (),
) -> list[R]: ...
@overload
async def gather(
    jobs: Iterable[Job[R]], timeout: Duration | None = None, *, return_exceptions: bool, reraise: Reraise = ()
) -> list[R | TaskFailed]: ...
async def gather(
    jobs: Iterable[Job[Any]], timeout: Duration | None = None, *, return_exceptions: bool = False, reraise: Reraise = ()
) -> list[Any]:
    return await gathering.gather(AWAITING, jobs, timeout, return_exceptions, reraise)


def as_completed(jobs: Iterable[Job[R]], timeout: Duration | None = None) -> AsyncGenerator[Job[R], None]:
    """For `async for`."""

    async def ended(completions: gathering.Completions) -> AsyncGenerator[Job[R], None]:
        with completions:
            while await completions.wait(AWAITING):
                for job in completions.take_jobs():
                    yield job

    return ended(gathering.Completions(jobs, timeout, holds_values=False))
