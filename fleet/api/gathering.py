"""`fleet.gather` and `fleet.as_completed`. Their twins are in `fleet.aio`."""

from collections.abc import Generator, Iterable
from typing import Any, Literal, TypeVar, overload

from fleet.client import gathering
from fleet.client.job import Job
from fleet.client.wait_modes import BLOCKING, run_blocking
from fleet.errors import TaskFailed
from fleet.executor.reraising import Reraise
from fleet.util.checks import Duration

R = TypeVar("R")


@overload
def gather(
    jobs: Iterable[Job[R]],
    timeout: Duration | None = None,
    *,
    return_exceptions: Literal[False] = False,
    reraise: Reraise = (),
) -> list[R]: ...
@overload
def gather(
    jobs: Iterable[Job[R]], timeout: Duration | None = None, *, return_exceptions: bool, reraise: Reraise = ()
) -> list[R | TaskFailed]: ...
def gather(
    jobs: Iterable[Job[Any]], timeout: Duration | None = None, *, return_exceptions: bool = False, reraise: Reraise = ()
) -> list[Any]:
    """Waits for the values of these jobs, and returns them in the same order.

    The first job to fail raises its TaskFailed at once, or with `return_exceptions` has that as its value. No job is
    cancelled, after a failure or a timeout.
    """
    return run_blocking(gathering.gather(BLOCKING, jobs, timeout, return_exceptions, reraise))


def as_completed(jobs: Iterable[Job[R]], timeout: Duration | None = None) -> Generator[Job[R], None, None]:
    """Gives each of these jobs once it has ended, in whatever way. The timeout is for them all, and counts from now."""

    def ended(completions: gathering.Completions) -> Generator[Job[R], None, None]:
        with completions:
            while run_blocking(completions.wait(BLOCKING)):
                yield from completions.take_jobs()

    return ended(gathering.Completions(jobs, timeout, holds_values=False))
