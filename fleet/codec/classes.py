"""Which of the user's own classes can be serialized, and under what names.

Stored data holds only such a name, so it can never make a reader import or call anything else.
"""

import dataclasses
import typing
from collections.abc import Callable
from enum import Enum
from typing import Any

from fleet.codec import hints, models
from fleet.errors import ConfigError


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_supported(cls: type) -> bool:
    if issubclass(cls, Enum) or dataclasses.is_dataclass(cls) or is_named_tuple(cls):
        return True
    return models.is_model(cls) or models.is_secret(cls) or models.is_url(cls)


def _default_name(cls: type) -> str:
    """An app may well have a Secret or a Url of its own."""
    is_value = models.is_pydantics_own(cls) and not models.is_model(cls)
    return f"pydantic.{cls.__qualname__}" if is_value else cls.__qualname__


class Classes:
    """The classes that the app registered or, given those as `shared`, that one task may use."""

    def __init__(self, shared: "Classes | None" = None) -> None:
        self._shared = shared
        self._by_name: dict[str, type] = {}
        self._names: dict[type, str] = {}
        self._seen: set[type] = set()

    def name_of(self, cls: type) -> str | None:
        name = (self._shared and self._shared.name_of(cls)) or self._names.get(cls)
        if name is not None and self.named(name) is not cls:
            raise _clash(name, cls, self.named(name))
        return name

    def named(self, name: str) -> type | None:
        return (self._shared and self._shared.named(name)) or self._by_name.get(name)

    def register(self, cls: type, name: str | None = None, *, encode: Any = None, decode: Any = None) -> None:
        if not isinstance(cls, type) or not is_supported(cls):
            raise ConfigError(
                f"only enums, dataclasses, named tuples and Pydantic models can be registered, not {cls!r}"
            )
        name = name or _default_name(cls)
        if self._by_name.get(name, cls) is not cls:
            raise _clash(name, cls, self._by_name[name])
        self._by_name[name] = cls
        self._names[cls] = name
        self._add_hint(cls)

    def add_annotations(self, function: Callable[..., Any]) -> None:
        for hint in hints.of_callable(function):
            self._add_hint(hint)

    def _add_hint(self, hint: object) -> None:
        if not isinstance(hint, type) or typing.get_origin(hint) or hint in self._seen:
            return
        self._seen.add(hint)
        if is_supported(hint):
            # A clash is an error only when a value meets it, in name_of.
            self._by_name.setdefault(self._names.setdefault(hint, _default_name(hint)), hint)
        # This also knows the TypedDict of typing_extensions, which Pydantic asks for.
        if is_supported(hint) or (issubclass(hint, dict) and hasattr(hint, "__required_keys__")):
            resolved = hints.parts(models.hints_of(hint), {}) if models.is_model(hint) else ()
            for inner in (*resolved, *hints.of_class(hint)):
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
