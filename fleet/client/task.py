"""A function that workers can run."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from fleet.client.job import Job
from fleet.client.target import Target
from fleet.errors import ConfigError, Unavailable
from fleet.settings import TaskSettings

if TYPE_CHECKING:
    from fleet.client.profile import Profile

P = ParamSpec("P")
R = TypeVar("R")


@contextmanager
def _already_accepted(job: Job[Any]) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        error.accepted = [job]
        raise


class Task(Generic[P, R]):
    def __init__(self, profile: "Profile", function: Callable[P, Any], settings: TaskSettings) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"task {settings.name!r} is a generator; return a list instead")
        functools.update_wrapper(self, function, updated=())
        self.profile = profile
        self.name = settings.name
        self.settings = settings
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.target = Target(profile.app, profile.name, self.name, function)
        self._backend = profile.app.backend

    @property
    def aio(self) -> "AsyncCalls[P, R]":
        return AsyncCalls(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs the plain function here, outside any budget."""
        return self.function(*args, **kwargs)  # type: ignore[no-any-return]

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Queues one job, or raises QueueFull."""
        return self._backend.run(self.target.submit([self.target.encode(args, kwargs)]))[0]

    def submit_many(self, calls: Iterable[tuple[Any, ...]]) -> list[Job[R]]:
        """Queues a job for each tuple of arguments, in order.

        If the queue fills up, QueueFull has the jobs that got in as `accepted`.
        """
        return self._backend.run(self.target.submit(self.target.encode_many(calls)))

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Queues one job and waits for its value."""
        job = self.submit(*args, **kwargs)
        with _already_accepted(job):
            return job.result()

    def __repr__(self) -> str:
        return f"<Task {self.name} of profile {self.profile.name}>"


class CoroutineTask(Task[P, R]):
    """How type checkers see an `async def` task: its jobs give the value, and a plain call a coroutine."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...  # type: ignore[override]


class AsyncCalls(Generic[P, R]):
    """`task.aio`: the same calls, to await."""

    def __init__(self, task: Task[P, R]) -> None:
        self._target = task.target
        self._backend = task._backend

    async def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return (await self._backend.arun(self._target.submit([self._target.encode(args, kwargs)])))[0]

    async def submit_many(self, calls: Iterable[tuple[Any, ...]]) -> list[Job[R]]:
        return await self._backend.arun(self._target.submit(self._target.encode_many(calls)))

    async def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        job = await self.submit(*args, **kwargs)
        with _already_accepted(job):
            return await job.aio.result()
