"""Errors that point from a name in another queue to Fleet's own."""

from typing import NoReturn


def instead(name: str, advice: str) -> property:
    """An attribute that is not there. `__getattr__` would do, but it slows down every other attribute of the class."""

    def refuse(owner: object) -> NoReturn:
        raise AttributeError(f"Fleet's {type(owner).__name__} has no {name!r}; use {advice}")

    return property(refuse)
