"""Pydantic's models, URLs and secrets, as plain state and back. Fleet never imports Pydantic before the app does."""

import contextlib
import copy
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from fleet.errors import DefinitionMismatch, EncodeError

Function = TypeVar("Function", bound=Callable[..., Any])

_LISTS = (list, tuple)


def remembered(function: Function) -> Function:
    """For what is asked about the class of every instance that is sent or read."""
    return cast(Function, functools.lru_cache(maxsize=1024)(function))


@remembered
def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and issubclass(cls, pydantic.BaseModel)


def is_pydantics_own(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("pydantic", "pydantic_core")


@remembered
def is_secret(cls: type) -> bool:
    return any(is_pydantics_own(base) and "get_secret_value" in vars(base) for base in cls.__mro__)


@remembered
def is_url(cls: type) -> bool:
    return any(is_pydantics_own(base) and "unicode_string" in vars(base) for base in cls.__mro__)


def hints_of(cls: Any) -> list[object]:
    """What Pydantic has worked out for itself, which includes classes that are local to a function."""
    generic = cls.__pydantic_generic_metadata__
    return [generic["origin"], *generic["args"], *(field.annotation for field in cls.model_fields.values())]


@contextlib.contextmanager
def _without_values(cls: type) -> Iterator[None]:
    """Pydantic's errors quote their input, which may hold a password."""
    try:
        yield
    except sys.modules["pydantic_core"].ValidationError as error:
        faults = (f"{each['type']} at {each['loc'][0]}" if each["loc"] else each["type"] for each in error.errors())
        raise DefinitionMismatch(f"the stored {cls.__qualname__} is not valid: {', '.join(faults)}") from None


def split_url(value: Any) -> str:
    with contextlib.suppress(ValueError):
        if str(type(value)(text := str(value))) == text:
            return text
    raise EncodeError(f"this {type(value).__qualname__} cannot be serialized, as it would be read back as another URL")


def join_url(cls: type, text: str) -> Any:
    with _without_values(cls):
        return cls(text)


@remembered
def _adapter(cls: Any, name: str) -> Any:
    # In a tuple, since Pydantic takes no config for a type that has its own.
    kind = tuple[cls.model_fields[name].rebuild_annotation()]  # type: ignore[misc, valid-type]
    return sys.modules["pydantic"].TypeAdapter(kind, config=cls.model_config)


def field_as_json(value: Any, name: str) -> str | None:
    """For a field, such as an IP address, that only Pydantic can write: its JSON, if that is faithful."""
    with contextlib.suppress(Exception):
        adapter, content = _adapter(type(value), name), vars(value)[name]
        text: str = adapter.dump_json((content,), by_alias=True, round_trip=True, warnings="error").decode()
        [back] = adapter.validate_json(text)
        if back == content and type(back) is type(content):
            return text
    return None


def as_json(value: Any) -> str | None:
    """For a model with serializers of its own: its JSON, if that is faithful."""
    for exclude_unset in (True, False):
        with contextlib.suppress(ValueError):
            text: str = value.model_dump_json(
                by_alias=True, exclude_unset=exclude_unset, round_trip=True, warnings="error"
            )
            if type(value).model_validate_json(text) == value:
                return text
    return None


def from_json(cls: Any, text: str) -> Any:
    with _without_values(cls):
        return cls.model_validate_json(text)


# They are the first four arguments of `join` after the class.
ATTRIBUTES = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")
split = operator.attrgetter(*ATTRIBUTES)


def unset_private(value: Any) -> list[str]:
    """The private attributes that the class has and the instance lacks."""
    return [name for name in value.__private_attributes__ if name not in (value.__pydantic_private__ or ())]


@remembered
def _layout(cls: Any) -> tuple[tuple[str, ...], bool, bool]:
    """The names of its fields, whether it allows others, and whether it has private attributes."""
    return tuple(cls.model_fields), cls.model_config.get("extra") == "allow", bool(cls.__private_attributes__)


def are_only_attributes(cls: Any, fields: list[str], extras: list[Any]) -> bool:
    """Whether `join` would do no more for these models than set their ATTRIBUTES."""
    if not is_model(cls) or cls.__setstate__ is not sys.modules["pydantic"].BaseModel.__setstate__:
        return False
    names, allows_extra, has_private = _layout(cls)
    return tuple(fields) == names and not has_private and not (allows_extra and None in extras)


def join(
    cls: Any,
    fields: dict[str, Any],
    extra: dict[str, Any] | None,
    fields_set: set[str],
    private: dict[str, Any] | None,
    in_json: Sequence[str] = (),
    unset: Sequence[str] = (),
) -> Any:
    has_lists = isinstance(in_json, _LISTS) and isinstance(unset, _LISTS)
    if not (has_lists and type(fields) is dict and (extra is None or isinstance(extra, dict))):
        raise ValueError("the state of a model is damaged")
    names, allows_extra, has_private = _layout(cls)
    for name in in_json:
        if name in names:
            with _without_values(cls):
                [fields[name]] = _adapter(cls, name).validate_json(fields[name])
    if tuple(fields) != names and not fields.keys() >= set(names):
        for name, field in cls.model_fields.items():
            if name not in fields:
                fields[name] = _default(cls, name, field, fields)
        fields = {name: fields[name] for name in names} | fields
    value = object.__new__(cls)
    value.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": fields_set,
            "__pydantic_extra__": {} if extra is None and allows_extra else extra,
            "__pydantic_private__": None,
        }
    )
    if has_private:
        private = private or {}
        if new := cls.__private_attributes__.keys() - private.keys() - set(unset):
            private |= {name: content for name, content in _first_private(value).items() if name in new}
        object.__setattr__(value, "__pydantic_private__", private)
    return value


def missing_field(cls: type, name: str) -> DefinitionMismatch:
    return DefinitionMismatch(f"the stored {cls.__qualname__} has no field {name!r}, and the class gives no default")


def default_of(cls: type, name: str, field: Any, others: dict[str, Any]) -> Any:
    if field.is_required():
        raise missing_field(cls, name)
    if getattr(field, "default_factory_takes_validated_data", False):
        return field.default_factory(others)
    return field.get_default(call_default_factory=True)


def _default(cls: Any, name: str, field: Any, others: dict[str, Any]) -> Any:
    content = default_of(cls, name, field, others)
    if cls.model_config.get("validate_default") if field.validate_default is None else field.validate_default:
        with _without_values(cls):
            [content] = _adapter(cls, name).validate_python((content,))
    return content


def _first_private(value: Any) -> dict[str, Any]:
    """The private attributes that a new instance would have. model_post_init may change fields, so it gets a copy."""
    spare = copy.deepcopy(value)
    # It sets the defaults before it runs the class's own code, which may need a context that is not here.
    with contextlib.suppress(Exception):
        spare.model_post_init(None)
    return spare.__pydantic_private__ or {}
