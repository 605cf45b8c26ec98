"""What the runtime needs to know of an app's tasks and profiles."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from fleet.codec import Codec
from fleet.model.records import JobInfo
from fleet.model.settings import ProfileSettings, TaskSettings

Listeners = Mapping[str, Sequence[Callable[[JobInfo], object]]]


class DeclaredTask(Protocol):
    name: str
    settings: TaskSettings
    is_async: bool

    @property
    def function(self) -> Callable[..., Any]: ...
    @property
    def codec(self) -> Codec: ...
    @property
    def missing_tool(self) -> str | None: ...


class DeclaredProfile(Protocol):
    name: str
    settings: ProfileSettings

    @property
    def executor(self) -> str: ...
    @property
    def tasks(self) -> Mapping[str, DeclaredTask]: ...
