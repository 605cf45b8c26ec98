"""Which arguments a task takes, through any decorators."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from fleet.codec import hints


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
