"""Steps, and the ways to join them into flows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, cast, overload

from fleet.client import flows
from fleet.client.backend import Backend
from fleet.client.empty_flow import EmptyFlow
from fleet.client.job import Job
from fleet.client.submitter import Submitter
from fleet.client.wait_modes import AWAITING, BLOCKING, WaitMode, run_blocking
from fleet.errors import BadArguments, ConfigError, TaskFailed
from fleet.model.definitions import TaskDef
from fleet.model.flows import MAX_BYTES, MAX_STEPS, Call, Continuation, Group, OnFailure, Part, Size, Then
from fleet.model.job_options import JobOptions, Label, job_options
from fleet.util import checks
from fleet.util.checks import Duration

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class FlowOptions(TypedDict, total=False):
    id: Label | None
    deadline: Duration | None
    headers: Mapping[str, str | None] | None


class MakesSteps(Protocol[P, R_co]):
    """A task, or a task with options."""

    def step(self, /, *args: P.args, **kwargs: P.kwargs) -> "Step[R_co]": ...


class Step(Continuation, Generic[R_co]):
    """Work that has not been submitted yet: one call of a task, or a whole flow. It never changes."""

    __slots__ = ("_backend", "_options", "_part", "_size")

    def __init__(self, backend: Backend | None, part: Part, size: Size, options: dict[str, Any] | None = None) -> None:
        # None if it has nothing but empty groups.
        self._backend = backend
        self._part = part
        self._size = size
        self._options = options

    @property
    def aio(self) -> "AsyncStep[R_co]":
        return AsyncStep(self)

    @overload
    def then(self, task: "Step[R]", /) -> "Step[R]": ...
    @overload
    def then(self, task: MakesSteps[Concatenate[R_co, P], R], /, *args: P.args, **kwargs: P.kwargs) -> "Step[R]": ...

    def then(self, task: Any, /, *args: Any, **kwargs: Any) -> "Step[Any]":
        """Runs a task next, with this step's value in front of its arguments. A whole step is run as it is."""
        if isinstance(task, Step) and (args or kwargs):
            raise BadArguments("a step has its arguments already; pass then() the task itself to give it more")
        after = (
            task if isinstance(task, Step) else new_step(_submitter_of("then", task), args, kwargs, takes_input=True)
        )
        backend, size = _together((self, after), 0)
        return Step(backend, Then(self._part, after._part), size)

    def on_failure(
        self, task: MakesSteps[Concatenate[TaskFailed, P], object], /, *args: P.args, **kwargs: P.kwargs
    ) -> "Step[R_co]":
        """If this fails, runs a task with the error in front of its arguments, and then fails all the same."""
        handler = new_step(_submitter_of("on_failure", task), args, kwargs, takes_input=True)
        assert isinstance(handler._part, Call)
        backend, size = _together((Step(self._backend, self._part, self._size), handler), 1)
        return Step(backend, OnFailure(self._part, handler._part), size, self._options)

    def options(self, **options: Unpack[FlowOptions]) -> "Step[R_co]":
        """The same flow with an id, a deadline for the whole, or headers for every step."""
        for name in options.keys() - FlowOptions.__annotations__.keys():
            raise ConfigError(
                f"a flow has no option {name!r}{checks.suggestion(name, FlowOptions.__annotations__)}; a step takes"
                " its own options from its task, as in task.options(...).step(...)"
            )
        return Step(self._backend, self._part, self._size, job_options(cast(JobOptions, options), self._options))

    def submit(self) -> Job[R_co]:
        """Queues the whole flow, or raises QueueFull and queues none of it."""
        return run_blocking(self._submit(BLOCKING))

    def call(self) -> R_co:
        """Queues the flow and waits for its value."""
        return self.submit().result()

    async def _submit(self, waits: WaitMode) -> Job[R_co]:
        if self._backend is None:
            return EmptyFlow(self._part)
        return await flows.submit(waits, self._backend, self._part, self._options or {})

    def _encode_for(self, task: TaskDef, depth: int) -> bytes:
        self._check_is_part()
        if self._backend and self._backend.registry is not task.registry:
            raise ConfigError(f"task {task.name} returned a step of another app")
        return flows.encode_returned(task, self._part, depth)

    def _check_is_part(self) -> None:
        if self._options:
            raise ConfigError(
                "options() is for a whole flow, and comes just before submit(); a step takes its own options from its"
                " task, as in task.options(...).step(...)"
            )

    def __repr__(self) -> str:
        return f"<Step {self._part.task.name}>" if isinstance(self._part, Call) else f"<Step of {self._size.steps:,}>"


class AsyncStep(Generic[R_co]):
    """`step.aio`: the same calls, to await."""

    def __init__(self, step: Step[R_co]) -> None:
        self._step = step

    async def submit(self) -> Job[R_co]:
        return await self._step._submit(AWAITING)

    async def call(self) -> R_co:
        return await (await self.submit()).aio.result()


def new_step(
    submitter: Submitter, args: Sequence[object], kwargs: Mapping[str, object], *, takes_input: bool = False
) -> Step[Any]:
    call = flows.new_call(submitter, args, kwargs, takes_input=takes_input)
    return Step(submitter.backend, call, Size(1, len(call.arguments), 0))


def _submitter_of(method: str, task: object) -> Submitter:
    if not isinstance(submitter := getattr(task, "_submitter", None), Submitter):
        raise BadArguments(f"{method}() takes a task, as in {method}(resize, width=80), not {repr(task)[:80]}")
    return submitter


def _together(steps: Iterable[Step[Any]], nesting: int, parts: list[Part] | None = None) -> tuple[Backend | None, Size]:
    """Also adds their parts to `parts`. It stops at the limits, so `steps` may be endless."""
    backend, count, size, deepest = None, 0, 0, 0
    for step in steps:
        if not isinstance(step, Step):
            raise BadArguments(f"a group is made of steps, such as resize.step(path), not {repr(step)[:80]}")
        step._check_is_part()
        if step._backend is not backend and step._backend and backend:
            raise ConfigError("the steps of a flow must all be of one app")
        backend, own = backend or step._backend, step._size
        count, size, deepest = count + own.steps, size + own.bytes, max(deepest, own.nesting)
        if count > MAX_STEPS or size > MAX_BYTES:
            break
        if parts is not None:
            parts.append(step._part)
    return backend, Size(max(count, 1), size, deepest + nesting).checked()


@overload
def group(steps: Iterable[Step[R]], /, *, return_exceptions: Literal[False] = False) -> Step[list[R]]: ...
@overload
def group(steps: Iterable[Step[R]], /, *, return_exceptions: bool) -> Step[list[R | TaskFailed]]: ...


def group(steps: Iterable[Step[Any]], /, *, return_exceptions: bool = False) -> Step[list[Any]]:
    """Runs the steps side by side, and gives their values in order.

    With `return_exceptions`, a step that fails gives its TaskFailed, and does not fail the group.
    """
    if not isinstance(steps, Iterable):
        raise BadArguments(f"group() takes a list of steps, or any iterable of them, not {repr(steps)[:80]}")
    backend, size = _together(steps, 1, parts := list[Part]())
    return Step(backend, Group(parts, bool(return_exceptions)), size)
