"""Instances of the user's classes, as plain state and back.

State is restored as it was, without running `__init__` or validators again: they may change a value
each time that they see it.
"""

import dataclasses
from enum import Enum, Flag
from typing import Any

from fleet.codec.classes import is_model, is_named_tuple


def split(value: Any) -> Any:
    cls = type(value)
    if isinstance(value, Enum):
        return value.value if isinstance(value, Flag) else value.name
    if is_named_tuple(cls):
        return value._asdict()
    if is_model(cls):
        return [vars(value), value.model_extra, value.model_fields_set, value.__pydantic_private__]
    state = dict(getattr(value, "__dict__", {}))
    state.pop("__orig_class__", None)
    state.update((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return state


def fields_of(state: Any) -> Any:
    """A model's state without its bookkeeping. No other state is a list."""
    return state[0] | (state[1] or {}) if isinstance(state, list) else state


def model_as_json(value: Any) -> str | None:
    """For a model with fields, such as URLs, that only Pydantic can write: its JSON, if that is faithful."""
    try:
        text: str = value.model_dump_json(by_alias=True, exclude_unset=True, round_trip=True, warnings="error")
        return text if type(value).model_validate_json(text) == value else None
    except ValueError:
        return None


def join(cls: Any, state: Any) -> Any:
    if issubclass(cls, Enum):
        return cls(state) if issubclass(cls, Flag) else cls[state]
    if is_named_tuple(cls):
        return cls(**state)
    if is_model(cls):
        return cls.model_validate_json(state) if isinstance(state, str) else _join_model(cls, *state)
    return _join_dataclass(cls, state)


def _missing(cls: type, field: str) -> ValueError:
    return ValueError(f"the stored {cls.__qualname__} has no field {field!r}, and the class gives no default")


def _join_model(cls: Any, fields: dict[str, Any], extra: Any, fields_set: Any, private: Any) -> Any:
    for name, field in cls.model_fields.items():
        if name not in fields:
            if field.is_required():
                raise _missing(cls, name)
            fields[name] = field.get_default(call_default_factory=True)
    value = object.__new__(cls)
    state = {"__dict__": fields, "__pydantic_fields_set__": fields_set}
    value.__setstate__(state | {"__pydantic_extra__": extra, "__pydantic_private__": private})
    return value


def _join_dataclass(cls: Any, state: dict[str, Any]) -> Any:
    value = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in state:
            content = state.pop(field.name)
        elif field.default is not dataclasses.MISSING:
            content = field.default
        elif field.default_factory is not dataclasses.MISSING:
            content = field.default_factory()
        else:
            raise _missing(cls, field.name)
        object.__setattr__(value, field.name, content)
    if state:
        if not hasattr(value, "__dict__"):
            raise ValueError(f"{cls.__qualname__} has no field {next(iter(state))!r}")
        vars(value).update(state)
    return value
