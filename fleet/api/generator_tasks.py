"""How type checkers see a generator task: its jobs give the list of its items, and a plain call the generator."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from fleet.api.task import Task

P = ParamSpec("P")
Item = TypeVar("Item")


class GeneratorTask(Task[P, list[Item]]):
    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Item]: ...  # type: ignore[override]


class AsyncGeneratorTask(Task[P, list[Item]]):
    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[Item]: ...  # type: ignore[override]
