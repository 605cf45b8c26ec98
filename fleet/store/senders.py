"""Numbers requests, so that Redis can recognise one that is sent twice."""

from typing import Self

from fleet.util.ids import new_ids

# A sender and its number. Until it is answered it must go again as it is, even after a refusal: a stray copy
# may still be accepted.
Request = tuple[str, int]


class Sender:
    """Numbers requests, so that Redis can tell a repeat. It may have only one under way at a time."""

    __slots__ = ("_id", "_number", "_spares")

    def __init__(self, spares: "list[Sender] | None" = None) -> None:
        """At the end of a `with` block it joins `spares`."""
        self._spares = [] if spares is None else spares
        self._id = new_ids(1)[0]
        self._number = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spares.append(self)

    def next(self) -> Request:
        self._number += 1
        return self._id, self._number
