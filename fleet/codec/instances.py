"""Instances of the user's classes, as plain state and back.

State is restored as it was, without running `__init__` or validators again: they may change a value
each time that they see it.
"""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from enum import Enum, Flag
from typing import Any

from fleet.codec import models
from fleet.codec.classes import is_named_tuple
from fleet.codec.models import remembered
from fleet.errors import DefinitionMismatch, EncodeError


@remembered
def has_fields(cls: type) -> bool:
    """Whether its state is its fields, and not a name or a text."""
    if issubclass(cls, Enum) or models.is_secret(cls) or models.is_url(cls):
        return False
    return is_named_tuple(cls) or dataclasses.is_dataclass(cls) or models.is_model(cls)


@remembered
def dataclass_fields(cls: Any) -> tuple[str, ...] | None:
    """Their names, or None if its instances are not stored as those of a dataclass."""
    if not has_fields(cls) or is_named_tuple(cls) or models.is_model(cls):
        return None
    return tuple(field.name for field in dataclasses.fields(cls))


@remembered
def fields_in_dict(cls: Any) -> tuple[str, ...] | None:
    """The fields of a dataclass, if to get or set each is to do that in the instance's `__dict__`."""
    names = dataclass_fields(cls) or ()
    is_direct = cls.__dictoffset__ and cls.__getattribute__ is object.__getattribute__
    has_descriptor = any(inspect.isdatadescriptor(vars(base).get(name)) for base in cls.__mro__ for name in names)
    return names if is_direct and not has_descriptor else None


def split(value: Any) -> Any:
    """For all but models, whose fields the codec may take one by one."""
    cls: Any = type(value)
    if (names := dataclass_fields(cls)) is not None:
        state = dict(getattr(value, "__dict__", ()))
        state.pop("__orig_class__", None)
        try:
            for name in names:
                state[name] = getattr(value, name)
        except AttributeError:
            raise EncodeError(
                f"this {cls.__qualname__} cannot be serialized, as its field {name!r} is not set"
            ) from None
        return state
    if isinstance(value, Flag):
        return value.value
    if isinstance(value, Enum):
        # `_missing_` can make up a member, which has no name to find it by.
        if cls._member_map_.get(value._name_) is not value:
            raise EncodeError(
                f"{value!r} cannot be serialized, as {cls.__qualname__} does not declare it; pass its value"
            )
        return value._name_
    return value._asdict() if is_named_tuple(cls) else models.split_url(value)


def fields_of(state: Any) -> Any:
    """A model's state without its bookkeeping. No other state is a list."""
    if not isinstance(state, int | str | dict | list):
        raise ValueError("the state of an instance is damaged")
    return state[0] | (state[1] or {}) if isinstance(state, list) else state


@remembered
def joiner(cls: Any) -> Callable[[Any], Any]:
    """The function that makes an instance from its state. It is quickest for a state with the class's own fields."""
    if models.is_model(cls):
        return lambda state: models.join(cls, *state) if type(state) is list else _join(cls, state)
    if (names := dataclass_fields(cls)) is None:
        return functools.partial(_join, cls)
    is_in_dict, new, set_attribute = fields_in_dict(cls), object.__new__, object.__setattr__

    def join(state: Any) -> Any:
        if type(state) is not dict or tuple(state) != names:
            return _join(cls, state)
        value = new(cls)
        if is_in_dict:
            set_attribute(value, "__dict__", state)
        else:
            for name in names:
                set_attribute(value, name, state[name])
        return value

    return join


def _join(cls: Any, state: Any) -> Any:
    form = type(state)
    if issubclass(cls, Enum):
        if form is (int if issubclass(cls, Flag) else str):
            try:
                return cls(state) if form is int else cls[state]
            except (KeyError, ValueError):
                raise DefinitionMismatch(f"{cls.__qualname__} has no member {state!r}") from None
    elif form is dict:
        if is_named_tuple(cls):
            return _join_named_tuple(cls, state)
        if hasattr(cls, "__dataclass_fields__"):
            return _join_dataclass(cls, state)
    elif form is str and models.is_model(cls):
        return models.from_json(cls, state)
    elif form is str and models.is_url(cls):
        return models.join_url(cls, state)
    raise changed_kind(cls)


def changed_kind(cls: type) -> DefinitionMismatch:
    return DefinitionMismatch(
        f"{cls.__qualname__} was another kind of class, or had other functions, when it was stored"
    )


def _unknown_field(cls: type, name: str) -> DefinitionMismatch:
    return DefinitionMismatch(f"{cls.__qualname__} has no field {name!r}")


def _join_named_tuple(cls: Any, state: dict[str, Any]) -> Any:
    if tuple(state) != cls._fields:
        for name in state:
            if name not in cls._fields:
                raise _unknown_field(cls, name)
        for name in cls._fields:
            if name not in state and name not in cls._field_defaults:
                raise models.missing_field(cls, name)
        state = dict.fromkeys(cls._fields) | cls._field_defaults | state
    value = tuple.__new__(cls, state.values())
    # A subclass's constructor may change the fields, or take other arguments. Yet only it can set other attributes.
    if cls.__dictoffset__:
        with contextlib.suppress(Exception):
            if tuple.__eq__(constructed := cls(**state), value):
                return constructed
    return value


def _join_dataclass(cls: Any, state: dict[str, Any]) -> Any:
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in state:
            content = state.pop(field.name)
        elif field.name in getattr(cls, "__pydantic_fields__", ()):
            others = getattr(value, "__dict__", {})
            content = models.default_of(cls, field.name, cls.__pydantic_fields__[field.name], others)
        elif field.default is not dataclasses.MISSING:
            content = field.default
        elif field.default_factory is not dataclasses.MISSING:
            content = field.default_factory()
        else:
            raise models.missing_field(cls, field.name)
        object.__setattr__(value, field.name, content)
    if state:
        if not hasattr(value, "__dict__"):
            raise _unknown_field(cls, next(iter(state)))
        vars(value).update(state)
    return value
