"""What an app declares, in the form that the layers below the API work with."""

import inspect
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

from fleet.codec import Classes, Codec
from fleet.errors import BadArguments
from fleet.model.by_profile import ByProfile
from fleet.model.policies import Executor
from fleet.model.records import CommandResult, JobInfo
from fleet.model.resources import Estimator
from fleet.model.settings import DEFAULT_MAX_PAYLOAD, ProfileSettings, TaskSettings
from fleet.model.signatures import Signatures
from fleet.model.submissions import SubmitHook

Listeners = Mapping[str, Sequence[Callable[[JobInfo], object]]]
ChildHook = Callable[[], object]
# It takes a CurrentJob, whose module imports this one.
JobHook = Callable[[Any], object]

# A caller that makes up keyword names must not fill the cache of call shapes.
_MAX_CACHED_SHAPES = 64


def _not_loaded(*args: object, **kwargs: object) -> None:
    raise AssertionError("this process does not have the task's function")


class TaskDef:
    """One task of one profile. Without `function`, this process can submit it but cannot run it."""

    def __init__(
        self, registry: "Registry", profile: str, settings: TaskSettings, function: Callable[..., Any] | None = None
    ) -> None:
        self.registry = registry
        self.profile = profile
        self.name = settings.name
        self.settings = settings
        self.function: Callable[..., Any] = _not_loaded if function is None else function
        self.is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        # For a command: the program that it runs, and a check of the values that would become its arguments.
        self.tool: str | None = None
        self.check_values: Callable[..., object] | None = None
        # For a task that has a weight or a cost, once it is added to its profile.
        self.estimator: Estimator | None = None
        self.signatures = Signatures(function)
        # Calls that are known to fit: the number of positional arguments, alone or with the keywords.
        self.valid_shapes: set[object] = set()

    @cached_property
    def codec(self) -> Codec:
        """Made on first use, by when the classes that the annotations name have been defined."""
        classes = Classes(self.registry.classes)
        if self.function is not _not_loaded:
            classes.add_annotations(self.function)
        return Codec(classes, self.registry.max_payload, lambda *names: self.registry.task(*names).codec)

    def lacks_resources(self, known: bytes) -> bool:
        """Whether a job that was queued with these has yet to get its weight or its cost."""
        return self.estimator is not None and not self.estimator.is_complete(known)

    def measure(self, args: Sequence[object], kwargs: Mapping[str, object], known: bytes) -> bytes:
        """The resources of a job that lacks some. It raises what the task's functions for them raise, or OverLimit."""
        assert self.estimator
        self.estimator.check_amounts(resources := self.estimator.estimate(args, kwargs, known.decode()))
        return resources.encode()

    @property
    def is_generator(self) -> bool:
        """A decorator can hide that, so any task that returns a generator is run as one."""
        inner = inspect.unwrap(self.function)
        return inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)

    @property
    def missing_tool(self) -> str | None:
        return self.tool if self.tool and not shutil.which(self.tool) else None

    @property
    def schedule_name(self) -> str:
        return f"{self.name} {self.settings.schedule}"

    def check_signature(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        """Raises BadArguments if the function could not be called with these."""
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape not in self.valid_shapes:
            if self.settings.batch and shape != 1:
                raise BadArguments(f"{self.name} is a batch task, so each job takes one item, and not by keyword")
            if mismatch := self.signatures.mismatch(args, kwargs):
                raise BadArguments(f"{self.name}{mismatch}")
            if len(self.valid_shapes) < _MAX_CACHED_SHAPES:
                self.valid_shapes.add(shape)

    def describe_argument(self, at: int | str | None) -> str:
        """Names an argument for an error message, given its position or keyword. None stands for all of them."""
        if at is None:
            return f"the arguments of {self.name}"
        if isinstance(at, int):
            names = self.signatures.positional
            at = names[at] if at < len(names) else at + 1
        return f"argument {at!r} of {self.name}"


def with_cost(tasks: Mapping[bytes, TaskDef]) -> list[bytes]:
    return [name for name, task in tasks.items() if task.settings.cost is not None]


class CheckpointStore(Protocol):
    """A save returns False if the job has ended or lost its lease. A load returns b"" if nothing was saved."""

    def save(self, short_id: bytes, token: bytes, state: bytes) -> bool: ...
    def save_async(self, short_id: bytes, token: bytes, state: bytes) -> Awaitable[bool]: ...
    def load(self, short_id: bytes) -> bytes: ...
    def load_async(self, short_id: bytes) -> Awaitable[bytes]: ...


class ItemWriter(Protocol):
    """Takes the items of one attempt of a generator task. Its coroutines raise Stopped if the job has to stop."""

    def add(self, item: bytes) -> bool:
        """Returns whether the task has to `wait` before its next item."""

    async def wait(self) -> None: ...

    async def finish(self) -> bytes:
        """Follows the last item, and returns the job's result."""

    async def flush(self) -> None:
        """Follows an error, and delivers the items that came before it."""

    def close(self) -> None: ...


class StreamStore(Protocol):
    def prepare(self) -> None:
        """Does what would otherwise delay the first item in this process."""

    def open(self, job: Any, *, blocking: bool) -> ItemWriter:
        """Takes a CurrentJob. With `blocking`, the writer's coroutines never suspend."""


class ProfileDef:
    """One profile. If it is not in its registry, it was read from Redis and has no tasks."""

    # The API sets these, since nothing in a child's own code may know Redis.
    checkpoints: CheckpointStore
    streams: StreamStore

    def __init__(self, registry: "Registry", name: str, settings: ProfileSettings) -> None:
        self.registry = registry
        self.name = name
        self.settings = settings
        self.tasks: dict[str, TaskDef] = {}
        self.tasks_and_aliases: dict[str, TaskDef] = {}
        self._by_encoded_name: dict[bytes, TaskDef] = {}
        self.child_starts: list[ChildHook] = []
        self.child_stops: list[ChildHook] = []

    @property
    def executor(self) -> str:
        """One of "process", "thread", "async" and "custom"."""
        if chosen := self.settings.executor:
            return chosen if isinstance(chosen, str) else "custom"
        return "async" if self.tasks and all(task.is_async for task in self.tasks.values()) else "process"

    @property
    def own_executor(self) -> Executor | None:
        return None if isinstance(self.settings.executor, str) else self.settings.executor

    @property
    def start_hooks(self) -> list[ChildHook]:
        """The app's on_child_start hooks and this profile's, in the order in which they run."""
        return [*self.registry.child_starts, *self.child_starts]

    @property
    def stop_hooks(self) -> list[ChildHook]:
        return [*self.child_stops, *self.registry.child_stops]

    @property
    def scheduled_tasks(self) -> list[TaskDef]:
        return [task for task in self.tasks.values() if task.settings.schedule]

    @property
    def runnable_task_names(self) -> list[str]:
        """The tasks whose jobs this host may claim, and their aliases."""
        return [name for name, task in self.tasks_and_aliases.items() if not task.missing_tool]

    def add(self, task: TaskDef) -> None:
        self.tasks[task.name] = task
        if task.settings.weight is not None or task.settings.cost is not None:
            weight, cost = task.settings.weight, task.settings.cost
            task.estimator = Estimator(task.name, task.signatures, weight, cost, self.settings.quotas)
        for name in (task.name, *task.settings.aliases):
            self.tasks_and_aliases[name] = self._by_encoded_name[name.encode()] = task

    def tasks_by_encoded_name(self) -> dict[bytes, TaskDef]:
        """A new dict, keyed as claims name their tasks, which may be by an alias."""
        return self._by_encoded_name.copy()


class Registry:
    """Everything that one app has declared."""

    def __init__(self, max_payload: int = DEFAULT_MAX_PAYLOAD) -> None:
        self.max_payload = max_payload
        self.classes = Classes()
        self.classes.register(CommandResult, "fleet.CommandResult")
        self._profiles: dict[str, ProfileDef] = {}
        self.profiles = ByProfile[ProfileDef](self._profiles)
        self.listeners: dict[str, list[Callable[[JobInfo], object]]] = {}
        self.child_starts: list[ChildHook] = []
        self.child_stops: list[ChildHook] = []
        self.submit_hooks: list[SubmitHook] = []
        self.job_hooks: list[JobHook] = []
        # The modules whose import made the declarations, in order. None stands for any other code.
        self.declared_in: dict[str | None, None] = {}

    def add_profile(self, name: str, settings: ProfileSettings) -> ProfileDef:
        profile = self._profiles[name] = ProfileDef(self, name, settings)
        return profile

    def find_profile(self, name: str) -> ProfileDef | None:
        """Takes a name that is in lower case already."""
        return self._profiles.get(name)

    def task(self, profile: str, name: str) -> TaskDef:
        """The declared task or, if there is none, a definition with only its name and the default settings."""
        if profile in self._profiles and (declared := self._profiles[profile].tasks_and_aliases.get(name)):
            return declared
        return TaskDef(self, profile, TaskSettings(name))


class AppBackend(Protocol):
    """What a child needs of an app's connection to Redis. `fleet.client.backend.Backend` implements it."""

    registry: Registry

    def point_at(self, url: str) -> None:
        """Makes the app use the Redis at this URL."""

    def report_progress(self, profile: str, short_id: bytes, token: bytes, progress: bytes) -> None:
        """Writes a job's progress straight to Redis, and blocks meanwhile. Raises FleetError if it cannot."""


class App:
    """The base class of `Fleet`, for code below the API that has to find an app in a module and run its jobs."""

    def __init__(self, backend: AppBackend) -> None:
        self.backend = backend
        self.registry = backend.registry
