"""How type checkers see tasks whose jobs give something else than a plain call does. A generator's give a list."""

from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from fleet.api.flows import Step
from fleet.api.task import Task

P = ParamSpec("P")
R = TypeVar("R")
Item = TypeVar("Item")


class GeneratorTask(Task[P, list[Item]]):
    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Item]: ...  # type: ignore[override]


class AsyncGeneratorTask(Task[P, list[Item]]):
    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[Item]: ...  # type: ignore[override]


class CoroutineFlowTask(Task[P, R]):
    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, Step[R]]: ...  # type: ignore[override]
