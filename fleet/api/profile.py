"""A kind of work with its own budget and queue."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from fleet.api import batches, routing, windows
from fleet.api.batches import BatchDecorator, BatchOptions, BatchTask, CoroutineBatchTask, Results
from fleet.api.catalog import Facet
from fleet.api.command import DEFAULT_MAX_OUTPUT, ExternalCommand
from fleet.api.flows import Step
from fleet.api.import_names import note_declaration
from fleet.api.key_limits import AsyncKeyCalls, KeyCalls
from fleet.api.task import CoroutineTask, FlowTask, Task
from fleet.api.task_types import AsyncGeneratorTask, CoroutineFlowTask, GeneratorTask
from fleet.api.windows import WindowTask, WindowTaskOptions
from fleet.client.backend import Backend
from fleet.client.checkpoints import Checkpoints
from fleet.client.job import Job
from fleet.client.streams.writer import Writers
from fleet.client.wait_modes import AWAITING, BLOCKING, run_blocking
from fleet.errors import BadArguments, ConfigError
from fleet.inline.slot import Slot
from fleet.model.definitions import ProfileDef, Registry, TaskDef
from fleet.model.job_options import JobOptions
from fleet.model.records import CommandResult
from fleet.model.resources import Cost
from fleet.model.settings import TaskOptions, task_settings
from fleet.model.signatures import is_method
from fleet.model.window import Window
from fleet.util import checks
from fleet.util.checks import Duration

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Hook = TypeVar("Hook", bound=Callable[[], object])
F = TypeVar("F", bound=Callable[..., object])


class TaskDecorator(Protocol):
    """A task may return either a value or a step that gives one.

    The overloads before the last allow for that too, since mypy gives up on a function that has an Any in its signature
    if two of them read it differently.
    """

    @overload
    def __call__(self, function: Callable[P, Step[R]], /) -> FlowTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, function: Callable[P, Step[Coroutine[Any, Any, Step[R]]] | Coroutine[Any, Any, Step[R]]], /
    ) -> CoroutineFlowTask[P, R]: ...
    @overload
    def __call__(
        self, function: Callable[P, Step[Coroutine[Any, Any, R]] | Coroutine[Any, Any, R]], /
    ) -> CoroutineTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, Step[Iterator[Item]] | Iterator[Item]], /) -> GeneratorTask[P, Item]: ...
    @overload
    def __call__(
        self, function: Callable[P, Step[AsyncIterator[Item]] | AsyncIterator[Item]], /
    ) -> AsyncGeneratorTask[P, Item]: ...
    @overload
    def __call__(self, function: Callable[P, Step[R] | R], /) -> Task[P, R]: ...


class WindowDecorator(Protocol):
    def __call__(self, function: Callable[[Window[Item]], R], /) -> WindowTask[Item, R]: ...


def add_hook(registry: Registry, hooks: list[Any], hook: F) -> F:
    checks.function("a hook", hook)
    hooks.append(hook)
    note_declaration(registry)
    return hook


class Profile(KeyCalls):
    def __init__(self, app: Any, definition: ProfileDef) -> None:
        # A `Fleet`. That module imports this one, so the type cannot be named here.
        self.app = app
        self.definition = definition
        self.name = definition.name
        self.settings = definition.settings
        self.facet: Facet | None = None
        self.tasks: dict[str, Task[..., Any]] = {}
        self._backend: Backend = app.backend
        definition.checkpoints = Checkpoints(self._backend, definition)
        definition.streams = Writers(self._backend, definition)

    @property
    def capabilities(self) -> tuple[str, ...]:
        return self.settings.capabilities

    @property
    def executor(self) -> str:
        return self.definition.executor

    @property
    def aio(self) -> "AsyncProfile":
        return AsyncProfile(self)

    @overload
    def task(self, function: Callable[P, Step[R]], /, **options: Unpack[TaskOptions]) -> FlowTask[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def task(  # type: ignore[overload-overlap]
        self,
        function: Callable[P, Step[Coroutine[Any, Any, Step[R]]] | Coroutine[Any, Any, Step[R]]],
        /,
        **options: Unpack[TaskOptions],
    ) -> CoroutineFlowTask[P, R]: ...
    @overload
    def task(
        self,
        function: Callable[P, Step[Coroutine[Any, Any, R]] | Coroutine[Any, Any, R]],
        /,
        **options: Unpack[TaskOptions],
    ) -> CoroutineTask[P, R]: ...
    @overload
    def task(
        self, function: Callable[P, Step[Iterator[Item]] | Iterator[Item]], /, **options: Unpack[TaskOptions]
    ) -> GeneratorTask[P, Item]: ...
    @overload
    def task(
        self, function: Callable[P, Step[AsyncIterator[Item]] | AsyncIterator[Item]], /, **options: Unpack[TaskOptions]
    ) -> AsyncGeneratorTask[P, Item]: ...
    @overload
    def task(self, function: Callable[P, Step[R] | R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...

    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Declares a task: `@profile.task`, or `@profile.task(timeout=30, retries=3)`."""
        if function is None:
            return lambda function: self.task(function, **options)
        return self._add(self._define(function, options))

    def _define(self, function: Callable[..., Any], options: TaskOptions) -> TaskDef:
        if is_method(function):
            raise ConfigError(
                f"{function.__qualname__} is a method, and a worker has no instance to call it on; declare a function,"
                " a static method, or the method of one instance, as in task(mailer.send)"
            )
        if not callable(function):
            raise ConfigError(f"task() takes a function, not {function!r}; give a name as name=...")
        settings = task_settings(getattr(function, "__name__", ""), options)
        definition = TaskDef(self.definition.registry, self.name, settings, function)
        if settings.schedule:
            _check_takes(definition, (), "a scheduled task is called with no arguments")
        for name in (settings.name, *settings.aliases):
            if first := self.definition.tasks_and_aliases.get(name):
                raise ConfigError(
                    f"profile {self.name!r} already has a task {'named' if first.name == name else 'with the alias'}"
                    f" {name!r}, from {first.function.__module__}; rename one, or give it name=..."
                )
        return definition

    def _add(self, definition: TaskDef) -> Task[..., Any]:
        self.tasks[definition.name] = Task(self, self._backend, definition)
        self.definition.add(definition)
        note_declaration(definition.registry)
        return self.tasks[definition.name]

    @overload
    def window(
        self, function: Callable[[Window[Item]], R], /, **options: Unpack[WindowTaskOptions]
    ) -> WindowTask[Item, R]: ...
    @overload
    def window(self, /, **options: Unpack[WindowTaskOptions]) -> WindowDecorator: ...

    def window(self, function: Callable[..., Any] | None = None, /, **options: Unpack[WindowTaskOptions]) -> Any:
        """Declares a task that gets each key's items in batches: `@profile.window(max_items=32, quiet=120)`."""
        if function is None:
            return lambda function: self.window(function, **options)
        settings, task_options = windows.split_options(function, options)
        definition = self._define(function, task_options)
        _check_takes(definition, (None,), "a window task takes one argument, the window")
        self._add(definition)
        return WindowTask(self._backend, definition, settings)

    @overload
    def batch(
        self, function: Callable[[list[Item]], Coroutine[Any, Any, Results[R]]], /, **options: Unpack[BatchOptions]
    ) -> CoroutineBatchTask[Item, R]: ...
    @overload
    def batch(
        self, function: Callable[[list[Item]], Results[R]], /, **options: Unpack[BatchOptions]
    ) -> BatchTask[Item, R]: ...
    @overload
    def batch(self, /, **options: Unpack[BatchOptions]) -> BatchDecorator: ...

    def batch(self, function: Callable[..., Any] | None = None, /, **options: Unpack[BatchOptions]) -> Any:
        """Declares a task whose jobs run together: `@profile.batch(max_size=32, max_wait=0.005)`.

        Each job has one item. The function takes a list of items, and returns a result for each, in the same order.
        """
        if function is None:
            return lambda function: self.batch(function, **options)
        settings, task_options = batches.split_options(function, options, self.definition.settings.max_queue)
        definition = self._define(function, task_options)
        _check_takes(definition, (None,), "a batch task takes one argument, the list of items")
        batches.make_batch_task(definition, settings)
        return self._add(definition)

    def command(
        self,
        name: str,
        argv: Sequence[str],
        /,
        *,
        check: bool = True,
        max_output: int = DEFAULT_MAX_OUTPUT,
        **options: Unpack[TaskOptions],
    ) -> Task[..., CommandResult]:
        """Declares a task that runs a program. Each `{name}` in `argv` is an argument of the task.

        An exit code other than 0 fails the attempt. With `check=False` it is only part of the result.
        """
        command = ExternalCommand(name, argv, max_output, check)
        definition = self._define(command, options)
        definition.tool, definition.check_values = command.argv[0], command.fill
        return self._add(definition)

    def on_child_start(self, hook: Hook) -> Hook:
        """Runs in each child of this profile before its first job: load the model, open the pool."""
        return add_hook(self.definition.registry, self.definition.child_starts, hook)

    def on_child_stop(self, hook: Hook) -> Hook:
        """Runs when a child of this profile exits normally."""
        return add_hook(self.definition.registry, self.definition.child_stops, hook)

    def submit(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """Queues a job by the task's name."""
        return run_blocking(routing.submit(BLOCKING, self._backend, self.name, task, args, kwargs, None, options))

    def slot(self, wait: Duration | None = None, *, weight: int = 1, cost: Cost | None = None) -> Slot:
        """For `with` or `async with`: holds `weight` of the budget. Raises NoSlot if none comes within `wait`."""
        return Slot(self._backend, self.definition, wait, weight, cost)

    def acquire(self, wait: Duration | None = None, *, weight: int = 1, cost: Cost | None = None) -> Slot:
        slot = self.slot(wait, weight=weight, cost=cost)
        try:
            return run_blocking(slot._acquire(BLOCKING))
        except BaseException:
            # A job's Stopped is held back until the client returns, by which time the slot has been granted.
            slot._abandon()
            raise

    def release(self, slot: Slot) -> None:
        slot.release()

    def __repr__(self) -> str:
        return f"<Profile {self.name} with budget {self.settings.budget}>"


def _check_takes(task: TaskDef, args: tuple[object, ...], rule: str) -> None:
    try:
        task.check_signature(args, {})
    except BadArguments as error:
        raise ConfigError(f"{rule}: {error}") from None


def profile_name(profile: Profile | str) -> str:
    return profile.name if isinstance(profile, Profile) else checks.name("a profile's name", profile)


class AsyncProfile(AsyncKeyCalls):
    """`profile.aio`: the same calls, to await."""

    _profile: Profile

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self.slot = profile.slot

    async def submit(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        return await routing.submit(
            AWAITING, self._profile._backend, self._profile.name, task, args, kwargs, None, options
        )

    async def acquire(self, wait: Duration | None = None, *, weight: int = 1, cost: Cost | None = None) -> Slot:
        return await self.slot(wait, weight=weight, cost=cost)._acquire(AWAITING)

    async def release(self, slot: Slot) -> None:
        await slot.aio.release()
