"""Which of the user's own classes may cross, and under what names.

Stored data holds only such a name, so it can never make a reader import or call anything else.
"""

import contextlib
import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any

from fleet.errors import ConfigError


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def can_cross(cls: type) -> bool:
    return issubclass(cls, Enum) or dataclasses.is_dataclass(cls) or is_model(cls) or is_named_tuple(cls)


class Classes:
    """The classes that the app registered or, given those as `shared`, that one task may use."""

    def __init__(self, shared: "Classes | None" = None) -> None:
        self._shared = shared
        self._by_name: dict[str, type] = {}
        self._names: dict[type, str] = {}
        self._seen: set[int] = set()

    def name_of(self, cls: type) -> str | None:
        name = (self._shared and self._shared.name_of(cls)) or self._names.get(cls)
        if name is not None and self.named(name) is not cls:
            raise _clash(name, cls, self.named(name))
        return name

    def named(self, name: str) -> type | None:
        return (self._shared and self._shared.named(name)) or self._by_name.get(name)

    def register(self, cls: type, name: str | None = None) -> None:
        if not isinstance(cls, type) or not can_cross(cls):
            raise ConfigError(f"only enums, dataclasses, named tuples and Pydantic models can cross, not {cls!r}")
        name = name or cls.__qualname__
        if self._by_name.get(name, cls) is not cls:
            raise _clash(name, cls, self._by_name[name])
        self._by_name[name] = cls
        self._names[cls] = name
        self._add_hint(cls)

    def add_annotations(self, function: Callable[..., Any]) -> None:
        function = inspect.unwrap(function)
        for hint in _hints(getattr(function, "__annotations__", {}), getattr(function, "__globals__", {})):
            self._add_hint(hint)

    def _add_hint(self, hint: object) -> None:
        if isinstance(hint, Enum):  # from Literal[...]
            hint = type(hint)
        for inner in (typing.get_origin(hint), *typing.get_args(hint)):
            if inner is not None:
                self._add_hint(inner)
        is_alias = type(hint).__name__ == "TypeAliasType"
        if not (is_alias or isinstance(hint, type | typing.NewType | typing.TypeVar)) or id(hint) in self._seen:
            return
        self._seen.add(id(hint))
        if not isinstance(hint, type):
            for attribute in ("__value__", "__supertype__", "__bound__"):
                self._add_hint(getattr(hint, attribute, None))
            return
        if can_cross(hint):
            # A clash is an error only when a value meets it, in name_of.
            self._by_name.setdefault(self._names.setdefault(hint, hint.__qualname__), hint)
        if can_cross(hint) or typing.is_typeddict(hint):
            for inner in _field_hints(hint):
                self._add_hint(inner)


class Unknown(Classes):
    """For showing stored data without the user's code: each instance comes back as its name and state."""

    def named(self, name: str) -> type:
        return Parts


class Parts(typing.NamedTuple):
    name: str
    state: object

    def __repr__(self) -> str:
        return f"{self.name}({self.state!r})"

    def __hash__(self) -> int:
        return hash(self.name)


def _clash(name: str, one: type, other: type | None) -> ConfigError:
    return ConfigError(
        f"two classes are named {name!r}, in {one.__module__} and in {getattr(other, '__module__', '?')};"
        " give one another name with app.register(cls, name=...)"
    )


def _field_hints(cls: Any) -> Iterator[object]:
    if is_model(cls):
        yield from (field.annotation for field in cls.model_fields.values())
        return
    for base in cls.__mro__:
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        yield from _hints(inspect.get_annotations(base), {**module, **vars(base)})


def _hints(annotations: dict[str, Any], names: dict[str, Any]) -> Iterator[object]:
    """Resolves annotations one by one, so that one under TYPE_CHECKING does not hide the others."""
    for annotation in annotations.values():
        holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
        with contextlib.suppress(NameError, AttributeError, TypeError, SyntaxError):
            yield typing.get_type_hints(holder, names, names)["hint"]
