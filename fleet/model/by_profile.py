"""A mapping from profile names, in any letter case."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from fleet.errors import Unavailable, UnknownProfile
from fleet.util import checks

V = TypeVar("V")


class ByProfile(Mapping[str, V]):
    """A profile that could not be read is listed, and raises that error when it is looked up."""

    def __init__(self, values: Mapping[str, V | Unavailable]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> V:
        if name not in self:
            raise UnknownProfile(f"there is no profile {name!r}{checks.suggestion(str(name).lower(), self)}")
        if isinstance(value := self._values[name.lower()], Unavailable):
            raise value
        return value

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
