"""A kind of work with its own budget and queue."""

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from fleet.client.task import CoroutineTask, Task
from fleet.errors import ConfigError
from fleet.settings import ExecutorName, ProfileSettings, TaskOptions, task_settings

if TYPE_CHECKING:
    from fleet.client.app import Fleet

P = ParamSpec("P")
R = TypeVar("R")


class TaskDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> CoroutineTask[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R]: ...


class Profile:
    def __init__(self, app: "Fleet", name: str, settings: ProfileSettings) -> None:
        self.app = app
        self.name = name
        self.settings = settings
        self.tasks: dict[str, Task[..., Any]] = {}

    @property
    def executor(self) -> ExecutorName:
        all_async = self.tasks and all(task.is_async for task in self.tasks.values())
        return self.settings.executor or ("async" if all_async else "process")

    @overload
    def task(
        self, function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
    ) -> CoroutineTask[P, R]: ...
    @overload
    def task(self, function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...

    def task(self, function: Callable[..., Any] | None = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Declares a task: `@profile.task`, or `@profile.task(keep_result=60)`."""
        if function is None:
            return lambda function: self.task(function, **options)
        if not callable(function):
            raise ConfigError(f"task() takes a function, not {function!r}; give a name as name=...")
        task: Task[..., Any] = Task(self, function, task_settings(getattr(function, "__name__", ""), options))
        if first := self.tasks.get(task.name):
            raise ConfigError(
                f"profile {self.name!r} already has a task named {task.name!r}, from"
                f" {first.function.__module__}; rename one, or give it name=..."
            )
        self.tasks[task.name] = task
        return task

    def __repr__(self) -> str:
        return f"<Profile {self.name} with budget {self.settings.budget}>"
