"""Which arguments a task takes, through any decorators."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from fleet.codec import hints

_VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


class _Default(NamedTuple):
    """A parameter that has no default of its own, and the task's default for it."""

    parameter: Parameter
    position: int
    # Those of the task's parameter.
    name: str
    value: object


def _own_signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return hints.signature(function, follow_wrapped=False)
    except ValueError:  # some built-in functions have none
        return None


class Signatures:
    """The signatures of a task's decorators, from the outermost, and then that of its function."""

    def __init__(self, function: Callable[..., Any] | None) -> None:
        self._layers: list[inspect.Signature | None] = []
        while function is not None:
            self._layers.append(_own_signature(function))
            function = None if hasattr(function, "__signature__") else getattr(function, "__wrapped__", None)
        outermost = self._layers[0].parameters.values() if self._layers and self._layers[0] else ()
        self.positional = [each.name for each in outermost if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        # By a function's id. Each entry holds its function, so that the id is not used again.
        self._lacking: dict[int, tuple[object, list[_Default]]] = {}

    def with_defaults(
        self, function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[list[object], dict[str, object]] | None:
        """Adds the task's defaults that a function such as its `key` needs for this call. None if it needs none."""
        if id(function) not in self._lacking:
            self._lacking[id(function)] = function, list(self._defaults_for(function))
        all_args, all_kwargs = list(args), dict(kwargs)
        for parameter, position, name, value in self._lacking[id(function)][1]:
            if name in kwargs or name in self.positional[: len(args)]:
                continue
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                all_args += [value] if position == len(all_args) else []
            elif parameter.kind is Parameter.KEYWORD_ONLY or position >= len(args):
                all_kwargs.setdefault(parameter.name, value)
        return (all_args, all_kwargs) if len(all_args) + len(all_kwargs) > len(args) + len(kwargs) else None

    def _defaults_for(self, function: Callable[..., Any]) -> Iterator[_Default]:
        """A parameter stands for the task's of the same name, or else for that in the same position."""
        own = {name: each for layer in reversed(self._layers) if layer for name, each in layer.parameters.items()}
        try:
            # A decorator may supply what the function behind it lacks, so that counts only if there is no other.
            parameters = (_own_signature(function) or hints.signature(function)).parameters.values()
        except ValueError:
            return
        for position, parameter in enumerate(parameters):
            if parameter.default is not Parameter.empty or parameter.kind in _VARIADIC:
                continue
            name = parameter.name
            if name not in own and parameter.kind is not Parameter.KEYWORD_ONLY and position < len(self.positional):
                name = self.positional[position]
            if name in own and own[name].default is not Parameter.empty:
                yield _Default(parameter, position, name, own[name].default)

    def mismatch(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str | None:
        """The signature that does not take these arguments, and why; or None if all do.

        A decorator may supply arguments, so behind one, a missing argument is not an error. A decorator is
        assumed to pass on the arguments that it does not name.
        """
        for depth, signature in enumerate(self._layers):
            if signature is None:
                continue
            try:
                bound = (signature.bind_partial if depth else signature.bind)(*args, **kwargs)
            except TypeError as error:
                return f"{signature}: {error}"
            by_kind = {signature.parameters[name].kind: value for name, value in bound.arguments.items()}
            args, kwargs = by_kind.get(Parameter.VAR_POSITIONAL, ()), by_kind.get(Parameter.VAR_KEYWORD, {})
        return None


def is_method(function: object) -> bool:
    """Whether it was defined in a class, and still needs its instance or class."""
    if isinstance(function, classmethod):
        return True
    if not inspect.isroutine(function) or isinstance(function, staticmethod):
        return False
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    if not scope or scope.endswith(">") or not inspect.isfunction(inspect.unwrap(function)):
        return False
    return next(iter(hints.signature(function).parameters), None) in ("self", "cls")
