"""The options of `@profile.batch`, and how type checkers see such a task: a job has one item, and gives one result."""

import dataclasses
from collections.abc import Callable, Coroutine, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from fleet.api.task import Task
from fleet.errors import ConfigError
from fleet.model.definitions import TaskDef
from fleet.model.settings import BatchSettings, RetryOptions, TaskOptions
from fleet.util import checks
from fleet.util.checks import Duration

Item = TypeVar("Item")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

_DEFAULTS = BatchSettings(max_size=32, max_wait=0.005)
_CHECKS: dict[str, checks.Check] = {
    # One script leases a whole batch.
    "max_size": partial(checks.count, minimum=1, maximum=1000),
    "max_wait": checks.seconds,
}


class BatchOptions(RetryOptions, total=False):
    max_size: int
    max_wait: Duration
    deadline: Duration | None
    fallback: Callable[..., Any] | None
    key: Callable[..., object] | None


def split_options(
    function: Callable[..., Any], options: BatchOptions, max_queue: int | None
) -> tuple[BatchSettings, TaskOptions]:
    """Separates the options that form the batches from those of each job. `max_queue` is the profile's."""
    owner = f"batch task {options.get('name', getattr(function, '__name__', ''))!r}"
    checks.known_options(owner, options, BatchOptions.__annotations__)
    given: dict[str, Any] = dict(options)
    own = checks.options(owner, {name: given.pop(name) for name in _CHECKS if name in given}, _CHECKS)
    # A larger batch could never fill. It would wait for all of max_wait, while further submits were refused.
    if max_queue is not None and own.setdefault("max_size", min(_DEFAULTS.max_size, max_queue or 1)) > (max_queue or 1):
        raise ConfigError(
            f"{owner}: max_size is {own['max_size']:,}, but its profile has max_queue={max_queue}, so a batch could"
            " never fill; lower max_size, or raise max_queue"
        )
    task_options: TaskOptions = {**given}  # type: ignore[typeddict-item]
    return _DEFAULTS._replace(**own), task_options


def make_batch_task(task: TaskDef, settings: BatchSettings) -> None:
    if task.is_generator:
        raise ConfigError(f"batch task {task.name!r} is a generator, and must return a list of results instead")
    task.settings = dataclasses.replace(task.settings, batch=settings)


class Results(Protocol[R_co]):
    """A sequence or an array, which type checkers do not take for a Sequence."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[R_co]: ...
    def __getitem__(self, rows: slice, /) -> Any: ...


class BatchTask(Task[[Item], R]):
    """A plain call is still one of the function, so it takes a list."""

    if TYPE_CHECKING:

        def __call__(self, items: list[Item], /) -> Sequence[R]: ...  # type: ignore[override]


class CoroutineBatchTask(Task[[Item], R]):
    if TYPE_CHECKING:

        def __call__(self, items: list[Item], /) -> Coroutine[Any, Any, Sequence[R]]: ...  # type: ignore[override]


class BatchDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[list[Item]], Coroutine[Any, Any, Results[R]]], /
    ) -> CoroutineBatchTask[Item, R]: ...
    @overload
    def __call__(self, function: Callable[[list[Item]], Results[R]], /) -> BatchTask[Item, R]: ...
