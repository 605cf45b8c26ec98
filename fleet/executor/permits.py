"""A pipe with one byte, a permit, for each job of a bundle that a child may still start; see exclusive.py.

The child and the supervisor both read from it, and each byte goes to only one of them.
"""

import os

_MOST = 4096


class Permits:
    """The supervisor's side. The child inherits `descriptor`."""

    def __init__(self) -> None:
        self.descriptor, self._write_end = os.pipe()
        os.set_blocking(self.descriptor, False)

    def issue(self, count: int) -> None:
        os.write(self._write_end, bytes(count))

    def withdraw(self) -> int:
        """Takes back the permits that the child has not used, and returns how many there were."""
        return take(self.descriptor, _MOST)

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self._write_end)


def take(descriptor: int, most: int = 1) -> int:
    try:
        return len(os.read(descriptor, most))
    except BlockingIOError:
        return 0
