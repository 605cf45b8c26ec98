"""Which of the user's own classes can be serialized, and under what names.

Stored data holds only such a name, so it can never make a reader import or call anything else.
"""

import dataclasses
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import PurePath
from typing import Any

from fleet.codec import hints, models
from fleet.codec.standard import is_standard
from fleet.errors import ConfigError


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_supported(cls: type) -> bool:
    if issubclass(cls, Enum) or is_named_tuple(cls):
        return True
    if dataclasses.is_dataclass(cls):
        # The fields of one that extends a list or an exception, say, are not all of its state.
        return not any(base.__module__ == "builtins" for base in cls.__mro__[1:-1])
    return models.is_model(cls) or models.is_secret(cls) or models.is_url(cls)


def full_name(cls: type) -> str:
    """With its module. A script is named as it is in a worker that imports it."""
    module = cls.__module__
    if module in ("__main__", "__mp_main__"):
        script = getattr(sys.modules.get(module), "__dict__", {})
        module = spec.name if (spec := script.get("__spec__")) else PurePath(script.get("__file__") or module).stem
    return f"{module}.{cls.__qualname__}"


@functools.lru_cache(maxsize=1024)
def lineage(cls: type) -> tuple[str, ...]:
    """The full names of a class and its bases, by which a library's classes are known without importing it."""
    return tuple(map(full_name, cls.__mro__))


def _default_name(cls: type) -> str:
    """An app may well have a Secret or a Url of its own."""
    is_value = models.is_pydantics_own(cls) and not models.is_model(cls)
    return f"pydantic.{cls.__qualname__}" if is_value else cls.__qualname__


class Converter(typing.NamedTuple):
    """The user's own functions for a class."""

    cls: type
    encode: Callable[[Any], object]
    decode: Callable[[Any], object]


class Classes:
    """The classes that the app registered or, given those as `shared`, that one task may use."""

    def __init__(self, shared: "Classes | None" = None) -> None:
        self._shared = shared
        self._by_name: dict[str, type] = {}
        self._names: dict[type, str] = {}
        self._seen: set[type] = set()
        self._converters: dict[type, Converter] = shared._converters if shared else {}
        # The classes that were registered with their subclasses, and the subclasses that have been looked up by name.
        self._bases: set[type] = shared._bases if shared else set()
        self._subclasses: dict[str, type] = {}

    def name_of(self, cls: type) -> str | None:
        name = (self._shared and self._shared._names.get(cls)) or self._names.get(cls)
        if name is not None and self.named(name) is cls:
            return name
        if not self._bases.isdisjoint(cls.__mro__):
            name = full_name(cls)
            if self._subclasses.get(name) is not cls:
                # Its module may have been loaded again.
                self._subclasses.pop(name, None)
        if name is not None and (other := self.named(name)) is not cls:
            raise _clash(name, cls, other or cls)
        return name

    def named(self, name: str) -> type | None:
        declared = (self._shared and self._shared._by_name.get(name)) or self._by_name.get(name)
        return declared or self._subclasses.get(name) or self._find_subclass(name)

    def _find_subclass(self, name: str) -> type | None:
        """Looks only among the classes that this process has loaded."""
        bases = self._bases - self._converters.keys()
        found = {cls for base in bases for cls in _subclasses_of(base) if full_name(cls) == name}
        if len(found) > 1:
            found = set(filter(_is_in_its_module, found))
        return self._subclasses.setdefault(name, found.pop()) if len(found) == 1 else None

    def converter_of(self, cls: type) -> Converter | None:
        """The class's own, or that of the nearest base which was registered with its subclasses."""
        if (own := self._converters.get(cls)) or not self._bases:
            return own
        for base in cls.__mro__:
            if base in self._bases:
                return self._converters.get(base)
        return None

    def register(
        self, cls: type, name: str | None = None, *, encode: Any = None, decode: Any = None, subclasses: bool = False
    ) -> None:
        _check_registration(cls, name, encode, decode)
        name = name or _default_name(cls)
        if self._by_name.get(name, cls) is not cls:
            raise _clash(name, cls, self._by_name[name])
        self._by_name[name] = cls
        self._names[cls] = name
        self._add_hint(cls)
        if encode is not None:
            self._converters[cls] = Converter(cls, encode, decode)
            self.add_annotations(encode)
            self.add_annotations(decode)
        if subclasses:
            self._bases.add(cls)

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
        """The state need not be hashable. No two keys of a stored dict, or members of a set, are the same value."""
        return id(self)


def _check_registration(cls: object, name: object, encode: object, decode: object) -> None:
    if not isinstance(cls, type):
        raise ConfigError(f"only a class can be registered, not {cls!r}")
    if not (name is None or isinstance(name, str)):
        raise ConfigError(f"the name of a class must be a string, not {name!r}; give functions as encode= and decode=")
    if is_standard(cls):
        raise ConfigError(f"{cls.__qualname__} is serializable already, and how it is stored cannot be changed")
    if encode is None and decode is None:
        if not is_supported(cls):
            raise ConfigError(
                f"only enums, dataclasses, named tuples and Pydantic models can be registered as they are, not {cls!r};"
                " give encode= and decode="
            )
        return
    for role, function in (("encode", encode), ("decode", decode)):
        if function is None:
            raise ConfigError(f"registering {cls.__qualname__} takes both encode= and decode=, and {role}= is missing")
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise ConfigError(f"{role}= for {cls.__qualname__} must be a function that is not async, not {function!r}")


def _subclasses_of(base: type) -> Iterator[type]:
    cls: type
    for cls in type.__subclasses__(base):
        yield cls
        yield from _subclasses_of(cls)


def _is_in_its_module(cls: type) -> bool:
    found: object = sys.modules.get(cls.__module__)
    for part in cls.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is cls


def _clash(name: str, one: type, other: type) -> ConfigError:
    return ConfigError(
        f"two classes are named {name!r}, in {one.__module__} and in {other.__module__};"
        " give one another name with app.register(cls, name=...)"
    )
