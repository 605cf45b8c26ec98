"""A declared task, and the ways to have it run: submit, call and dispatch, blocking or awaited."""

import functools
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack

from fleet.api.flows import Step, new_step
from fleet.api.import_names import pickle_by_name
from fleet.api.mapping import AsyncMaps, Maps
from fleet.client.backend import Backend
from fleet.client.job import Job
from fleet.client.streams.stream import AsyncStream, Stream
from fleet.client.submitter import Admission, Submitter
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.model import envelope
from fleet.model.definitions import TaskDef
from fleet.model.job_options import JobOptions
from fleet.model.submissions import NO_HOOKS
from fleet.util.other_queues import instead

P = ParamSpec("P")
R = TypeVar("R")
Streamed = TypeVar("Streamed")


def _dispatch(
    waits: WaitMode, submitter: Submitter, args: Sequence[object], kwargs: Mapping[str, object]
) -> Coroutine[Any, Any, Admission[Any]]:
    # This imports the engine and redis, which a worker's children rarely need.
    from fleet.inline.dispatch import dispatch

    return dispatch(waits, submitter, args, kwargs)


def _is_private(submitter: Submitter) -> bool:
    """Whether no other submit can give the same job."""
    return not ("id" in submitter.options or "unique" in submitter.options)


class Calls(Maps, Generic[P, R]):
    """A task with one set of job options."""

    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter

    @property
    def aio(self) -> "AsyncCalls[P, R]":
        return AsyncCalls(self._submitter)

    def options(self, **options: Unpack[JobOptions]) -> "Calls[P, R]":
        """The same calls, with an id, key, priority, delay, unique value, domain, deadline, weight and so on."""
        return Calls(self._submitter.with_options(options))

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Queues one job, or raises QueueFull."""
        return run_blocking(self._submitter.submit(BLOCKING, args, kwargs))

    def step(self, /, *args: P.args, **kwargs: P.kwargs) -> Step[R]:
        """Checks and copies the arguments of a job that is to be part of a flow."""
        return new_step(self._submitter, args, kwargs)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Callable[[], Job[R]]:
        """Checks and copies the arguments now, and returns a function that submits the job, as after a commit.

        The on_submit hooks run at that time, and see the context variables as they are now.
        """
        submitter, context = self._submitter, copy_context()
        call = envelope.read_call(submitter.new_job(args, kwargs, NO_HOOKS).payload, submitter.task.codec)

        def submit() -> Job[R]:
            return context.copy().run(run_blocking, submitter.submit(BLOCKING, *call))

        return submit

    def submit_many(self, calls: Iterable[tuple[Any, ...]]) -> list[Job[R]]:
        """Queues a job for each tuple of arguments, in order. It reads and checks them all before it sends any.

        If the queue fills up, QueueFull has the jobs that got in as `accepted`. For a long input, use `map`.
        """
        return run_blocking(self._submitter.submit_many(BLOCKING, calls))

    def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Queues one job and waits for its value."""
        return run_blocking(self._submitter.call(BLOCKING, args, kwargs))  # type: ignore[no-any-return]

    def stream(self: "Calls[P, list[Streamed]]", /, *args: P.args, **kwargs: P.kwargs) -> Stream[Streamed]:
        """Queues one job of a generator task, and gives its items as they come.

        To stop reading cancels the job, unless it has an `id` or a `unique` value, by which others may share it.
        """
        return Stream.of_new_job(self.submit(*args, **kwargs), owns_job=_is_private(self._submitter))

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Admission[R]:
        """Runs the task here and now if a slot is free and nothing waits ahead; else queues or sheds it."""
        return run_blocking(_dispatch(BLOCKING, self._submitter, args, kwargs))


class AsyncCalls(AsyncMaps, Generic[P, R]):
    """`task.aio`: the same calls, to await."""

    def __init__(self, submitter: Submitter) -> None:
        self._submitter = submitter

    def options(self, **options: Unpack[JobOptions]) -> "AsyncCalls[P, R]":
        return AsyncCalls(self._submitter.with_options(options))

    async def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return await self._submitter.submit(AWAITING, args, kwargs)

    async def submit_many(self, calls: Iterable[tuple[Any, ...]]) -> list[Job[R]]:
        return await self._submitter.submit_many(AWAITING, calls)

    async def call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._submitter.call(AWAITING, args, kwargs)  # type: ignore[no-any-return]

    def stream(self: "AsyncCalls[P, list[Streamed]]", /, *args: P.args, **kwargs: P.kwargs) -> AsyncStream[Streamed]:
        return AsyncStream(lambda: self.submit(*args, **kwargs), owns_job=_is_private(self._submitter))

    async def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> Admission[R]:
        return await _dispatch(AWAITING, self._submitter, args, kwargs)


class Task(Calls[P, R]):
    """A function that workers can run. `@profile.task` makes one."""

    if not TYPE_CHECKING:
        delay = instead("delay", "task.submit(...)")
        send = instead("send", "task.submit(...)")
        apply_async = instead("apply_async", "task.options(...).submit(...)")
        s = instead("s", "task.step(...)")

    def __init__(self, profile: Any, backend: Backend, definition: TaskDef) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        super().__init__(Submitter(backend, definition, {}))
        # A `Profile`. That module imports this one, so the type cannot be named here.
        self.profile = profile
        self.definition = definition
        self.name = definition.name
        self.settings = definition.settings
        self.function: Callable[P, Any] = definition.function

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs the plain function here, outside any budget."""
        return self.function(*args, **kwargs)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_by_name(self, self.definition, through_app=True)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Task {self.name} of profile {self.definition.profile}>"


class FlowTask(Task[P, R]):
    """How type checkers see a task that returns a step: its jobs give the flow's value, and a plain call the step."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Step[R]: ...  # type: ignore[override]


class CoroutineTask(Task[P, R]):
    """How type checkers see an `async def` task: its jobs give the value, and a plain call a coroutine."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...  # type: ignore[override]
