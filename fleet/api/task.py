"""A function that workers can run."""

import functools
import inspect
import shutil
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from fleet.api import pickling
from fleet.api.calls import Calls, Submitter
from fleet.client.task_def import TaskDef
from fleet.codec import Codec
from fleet.errors import BadArguments, ConfigError
from fleet.model.settings import TaskSettings
from fleet.store import jobs, work
from fleet.transport.plans import Plan

if TYPE_CHECKING:
    from fleet.api.profile import Profile

P = ParamSpec("P")
R = TypeVar("R")


class Task(Calls[P, R]):
    def __init__(self, profile: "Profile", function: Callable[P, Any], settings: TaskSettings) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"task {settings.name!r} is a generator; return a list instead")
        functools.update_wrapper(self, function, updated=())
        self.profile = profile
        self.name = settings.name
        self.settings = settings
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        # The program that a command runs.
        self.tool: str | None = None
        self.target = TaskDef(profile.app, profile.name, settings, function)
        super().__init__(Submitter(self.target, {}))
        if settings.schedule:
            try:
                self.target.check_fit((), {})
            except BadArguments as error:
                raise ConfigError(f"a scheduled task is called with no arguments: {error}") from None

    @functools.cached_property
    def codec(self) -> Codec:
        return self.target.codec

    @property
    def missing_tool(self) -> str | None:
        return self.tool if self.tool and not shutil.which(self.tool) else None

    @property
    def schedule_name(self) -> str:
        return f"{self.name} {self.settings.schedule}"

    def tick(self) -> Plan[float]:
        """Fires the schedule if it is due, and returns the seconds until it next is.

        Ticks that passed while no worker ran are made up by one job, not one each.
        """
        schedule, keys = self.settings.schedule, self.profile.keys
        assert schedule
        now_ms, due = yield from work.tick(keys, self.schedule_name, task=self.name)
        if 0 <= due <= now_ms:
            payload, key = self.target.pack((), {}, {})
            terms = jobs.write_options(self.target.terms({}) | {"keys": [key]})
            now_ms, due = yield from work.tick(
                keys,
                self.schedule_name,
                task=self.name,
                due=due,
                following=schedule.after(now_ms),
                payload=payload,
                terms=terms,
            )
        return float("inf") if due < 0 else max(0, due - now_ms) / 1000

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Runs the plain function here, outside any budget."""
        return self.function(*args, **kwargs)  # type: ignore[no-any-return]

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.by_name(self, self)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<Task {self.name} of profile {self.profile.name}>"


class CoroutineTask(Task[P, R]):
    """How type checkers see an `async def` task: its jobs give the value, and a plain call a coroutine."""

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...  # type: ignore[override]
