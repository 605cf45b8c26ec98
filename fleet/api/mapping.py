"""`task.map` and `task.aio.map`: their options, and the types by which a checker compares inputs with the task."""

import operator
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Sequence
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias, TypedDict, TypeVar, Unpack, overload

from fleet.api.map_iterators import Start, iterate, iterate_async
from fleet.api.progress_bar import ProgressBar
from fleet.client.job import Job
from fleet.client.mapping import MapRun, MapSettings
from fleet.client.submitter import Submitter
from fleet.errors import BadArguments, ConfigError, TaskFailed
from fleet.executor import reraising
from fleet.executor.reraising import Reraise
from fleet.util import checks
from fleet.util.checks import Duration

A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")
A_contra = TypeVar("A_contra", contravariant=True)
B_contra = TypeVar("B_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

Values: TypeAlias = Generator[R, None, None]
AsyncValues: TypeAlias = AsyncGenerator[R, None]
Inputs: TypeAlias = Iterable[A] | AsyncIterable[A]


class MapOptions(TypedDict, total=False):
    max_in_flight: int | None
    ordered: bool
    timeout: Duration | None
    reraise: Reraise
    progress: bool | str


def _flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{what} must be True or False, not {value!r}")
    return value


_CHECKS: dict[str, checks.Check] = {
    "max_in_flight": checks.optional(partial(checks.count, minimum=1)),
    "ordered": _flag,
    "timeout": checks.optional(partial(checks.seconds, minimum=0.001)),
    "return_exceptions": _flag,
    "reraise": lambda what, value: reraising.check_classes(value),
    "progress": lambda what, value: value if isinstance(value, str) else _flag(what, value),
}


def _prepare(submitter: Submitter, inputs: Sequence[object], given: dict[str, Any]) -> tuple[Start, ProgressBar]:
    task, options = submitter.task, checks.options("map", given, _CHECKS)
    submitter.check_many("map")
    if not inputs:
        raise BadArguments("map needs an iterable of inputs")
    task.check_signature(inputs, {})
    if not task.settings.keep_result:
        raise ConfigError(f"task {task.name!r} has keep_result=0, so map has no values to give; it frees each itself")
    if task.registry.profiles[task.profile].settings.max_queue == 0:
        raise ConfigError(f"profile {task.profile!r} has max_queue=0, so map would wait for room for ever")
    label, total = options.pop("progress", False), None
    if label is not False and (least := min(operator.length_hint(each, -1) for each in inputs)) >= 0:
        total = least
    bar = ProgressBar(None if label is False else task.name if label is True else label, total)
    return partial(MapRun, submitter, MapSettings(**options)), bar


class _TakesOne(Protocol[A_contra, R_co]):
    def submit(self, first: A_contra, /) -> Job[R_co]: ...


class _TakesTwo(Protocol[A_contra, B_contra, R_co]):
    def submit(self, first: A_contra, second: B_contra, /) -> Job[R_co]: ...


class _AsyncTakesOne(Protocol[A_contra, R_co]):
    async def submit(self, first: A_contra, /) -> Job[R_co]: ...


class _AsyncTakesTwo(Protocol[A_contra, B_contra, R_co]):
    async def submit(self, first: A_contra, second: B_contra, /) -> Job[R_co]: ...


# fmt: off
class Maps:
    @overload
    def map(
        self: _TakesOne[A, R], inputs: Iterable[A], /,
        *, return_exceptions: Literal[False] = False, **options: Unpack[MapOptions],
    ) -> Values[R]: ...
    @overload
    def map(
        self: _TakesOne[A, R], inputs: Iterable[A], /,
        *, return_exceptions: bool, **options: Unpack[MapOptions],
    ) -> Values[R | TaskFailed]: ...
    @overload
    def map(
        self: _TakesTwo[A, B, R], first: Iterable[A], second: Iterable[B], /,
        *, return_exceptions: Literal[False] = False, **options: Unpack[MapOptions],
    ) -> Values[R]: ...
    @overload
    def map(
        self: _TakesTwo[A, B, R], first: Iterable[A], second: Iterable[B], /,
        *, return_exceptions: bool, **options: Unpack[MapOptions],
    ) -> Values[R | TaskFailed]: ...
    @overload
    def map(
        self, first: Iterable[Any], second: Iterable[Any], third: Iterable[Any], /, *more: Iterable[Any],
        return_exceptions: bool = False, **options: Unpack[MapOptions],
    ) -> Values[Any]: ...
    def map(self: Any, /, *inputs: Iterable[Any], **options: Any) -> Values[Any]:
        """Like the built-in map, with a job for each call. It reads only so many inputs ahead of the values taken.

        It waits at a full queue, and frees each result once it is read. If the caller leaves early, the jobs that have
        not started are cancelled.
        """
        start, bar = _prepare(self._submitter, inputs, options)
        return iterate(start, inputs, bar)


class AsyncMaps:
    @overload
    def map(
        self: _AsyncTakesOne[A, R], inputs: Inputs[A], /,
        *, return_exceptions: Literal[False] = False, **options: Unpack[MapOptions],
    ) -> AsyncValues[R]: ...
    @overload
    def map(
        self: _AsyncTakesOne[A, R], inputs: Inputs[A], /,
        *, return_exceptions: bool, **options: Unpack[MapOptions],
    ) -> AsyncValues[R | TaskFailed]: ...
    @overload
    def map(
        self: _AsyncTakesTwo[A, B, R], first: Inputs[A], second: Inputs[B], /,
        *, return_exceptions: Literal[False] = False, **options: Unpack[MapOptions],
    ) -> AsyncValues[R]: ...
    @overload
    def map(
        self: _AsyncTakesTwo[A, B, R], first: Inputs[A], second: Inputs[B], /,
        *, return_exceptions: bool, **options: Unpack[MapOptions],
    ) -> AsyncValues[R | TaskFailed]: ...
    @overload
    def map(
        self, first: Inputs[Any], second: Inputs[Any], third: Inputs[Any], /, *more: Inputs[Any],
        return_exceptions: bool = False, **options: Unpack[MapOptions],
    ) -> AsyncValues[Any]: ...
    def map(self: Any, /, *inputs: Inputs[Any], **options: Any) -> AsyncValues[Any]:
        """For `async for`. It also takes async iterables, and goes on giving values while it waits for an input."""
        start, bar = _prepare(self._submitter, inputs, options)
        return iterate_async(start, inputs, bar)
# fmt: on
