"""An exception as its arguments and attributes, and a new exception made of those."""

import contextlib
from types import MemberDescriptorType
from typing import Any


def _builtin_base(kind: type[BaseException]) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))


def split(error: BaseException) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments are those of its built-in base, so an OSError's include its file name."""
    _, args, *rest = _builtin_base(type(error)).__reduce__(error)
    state = object.__getstate__(error)
    in_slots = state[1] if isinstance(state, tuple) else {}
    return args, {**(rest[0] if rest else {}), **in_slots}


def join(kind: type[BaseException], args: list[Any], attributes: dict[str, Any]) -> BaseException:
    """It raises an error if it cannot make one that can be printed.

    A class's own `__init__` often takes other arguments than it passes on. So it is run only if the exception is of no
    use without, as when it sets an attribute that could not be copied.
    """
    with contextlib.suppress(Exception):
        base = _builtin_base(kind)
        error = base.__new__(kind, *args)
        base.__init__(error, *args)
        return _with_attributes(error, attributes)
    return _with_attributes(kind(*args), attributes)


def _with_attributes(error: BaseException, attributes: dict[str, Any]) -> BaseException:
    for name, value in attributes.items():
        if isinstance(getattr(type(error), name, None), MemberDescriptorType):
            object.__setattr__(error, name, value)
        else:
            vars(error)[name] = value
    str(error)
    return error
