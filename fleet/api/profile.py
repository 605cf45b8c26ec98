"""A kind of work with its own budget and queue."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypeVar, Unpack, overload

from fleet.api import windows
from fleet.api.catalog import Facet
from fleet.api.command import DEFAULT_MAX_OUTPUT, Command
from fleet.api.task import CoroutineTask, Task
from fleet.api.windows import WindowTask, WindowTaskOptions
from fleet.client.job import Job
from fleet.client.wait_modes import AWAITING, BLOCKING, now
from fleet.errors import ConfigError, Unavailable
from fleet.inline.slot import Slot
from fleet.model.job_options import JobOptions
from fleet.model.policies import Executor
from fleet.model.records import CommandResult
from fleet.model.settings import ProfileSettings, TaskOptions, task_settings
from fleet.model.signatures import is_method
from fleet.model.window import Window
from fleet.store import profiles
from fleet.store.keys import Keys
from fleet.transport.plans import Plan
from fleet.util.checks import Duration

if TYPE_CHECKING:
    from fleet.api.app import Fleet

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")
Hook = TypeVar("Hook", bound=Callable[[], object])


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> CoroutineTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class WindowDecorator(Protocol):
    def __call__(self, function: Callable[[Window[Item]], R], /) -> WindowTask[Item, R]: ...


class Profile:
    def __init__(self, app: "Fleet", name: str, settings: ProfileSettings) -> None:
        self.app = app
        self.name = name
        self.settings = settings
        self.facet: Facet | None = None
        self.tasks: dict[str, Task[..., Any]] = {}
        self.child_starts: list[Callable[[], object]] = []
        self.child_stops: list[Callable[[], object]] = []

    @property
    def capabilities(self) -> tuple[str, ...]:
        return self.settings.capabilities

    @property
    def keys(self) -> Keys:
        return self.app.backend.keys(self.name)

    @property
    def own_executor(self) -> Executor | None:
        return None if isinstance(self.settings.executor, str) else self.settings.executor

    @property
    def executor(self) -> str:
        if chosen := self.settings.executor:
            return chosen if isinstance(chosen, str) else "custom"
        return "async" if self.tasks and all(task.is_async for task in self.tasks.values()) else "process"

    @property
    def aio(self) -> "AsyncProfile":
        return AsyncProfile(self)

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> CoroutineTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...

    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Declares a task: `@profile.task`, or `@profile.task(timeout=30, retries=3)`."""
        if function is None:
            return lambda function: self.task(function, **options)
        if is_method(function):
            raise ConfigError(
                f"{function.__qualname__} is a method, and a worker has no instance to call it on; declare a function,"
                " a static method, or the method of one instance, as in task(mailer.send)"
            )
        if not callable(function):
            raise ConfigError(f"task() takes a function, not {function!r}; give a name as name=...")
        task: Task[..., Any] = Task(self, function, task_settings(getattr(function, "__name__", ""), options))
        if first := self.tasks.get(task.name):
            raise ConfigError(
                f"profile {self.name!r} already has a task named {task.name!r}, from"
                f" {first.function.__module__}; rename one, or give it name=..."
            )
        self.tasks[task.name] = task
        self.app.note_declaration()
        return task

    @overload
    def window(
        self, function: Callable[[Window[Item]], R], /, **options: Unpack[WindowTaskOptions]
    ) -> WindowTask[Item, R]: ...
    @overload
    def window(self, /, **options: Unpack[WindowTaskOptions]) -> WindowDecorator: ...

    def window(self, function: Callable[..., Any] | None = None, /, **options: Unpack[WindowTaskOptions]) -> Any:
        """Declares a task that gets each key's items in batches: `@profile.window(max_items=32, quiet=120)`."""
        if function is None:
            return lambda function: windows.declare(self, function, options)
        return windows.declare(self, function, options)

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
        command = Command(name, argv, max_output, check)
        task = self.task(command, **options)
        task.tool, task.target.check_call = command.argv[0], command.fill
        return task

    def on_child_start(self, hook: Hook) -> Hook:
        """Runs in each child of this profile before its first job: load the model, open the pool."""
        return self.app.add_hook(self.child_starts, hook)

    def on_child_stop(self, hook: Hook) -> Hook:
        """Runs when a child of this profile leaves in good order."""
        return self.app.add_hook(self.child_stops, hook)

    def submit(
        self,
        task: str,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """Queues a job by the task's name."""
        return self.app.submit(self.name, task, args, kwargs, **options)

    def slot(self, wait: Duration | None = None) -> Slot:
        """For `with` or `async with`: holds one slot of the budget. Raises NoSlot if none comes within `wait`."""
        return Slot(self, wait)

    def acquire(self, wait: Duration | None = None) -> Slot:
        return now(Slot(self, wait)._acquire(BLOCKING))

    def release(self, slot: Slot) -> None:
        slot.release()

    def declare(self, role: Literal["worker", "producer"]) -> Plan[None]:
        if self.app.profiles.get(self.name) is not self:
            raise Unavailable(f"Redis has lost profile {self.name!r}, which only a worker can declare again")
        schedules = [task.schedule_name for task in self.tasks.values() if task.settings.schedule]
        yield from profiles.declare(self.keys, self.settings, role, schedules)

    def __repr__(self) -> str:
        return f"<Profile {self.name} with budget {self.settings.budget}>"


class AsyncProfile:
    """`profile.aio`: the same calls, to await."""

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
        return await self._profile.app.aio.submit(self._profile.name, task, args, kwargs, **options)

    async def acquire(self, wait: Duration | None = None) -> Slot:
        return await Slot(self._profile, wait)._acquire(AWAITING)

    async def release(self, slot: Slot) -> None:
        await slot.aio.release()
