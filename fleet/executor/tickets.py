"""A pipe of one byte for each job that a child may still start. A byte is read by one process only."""

import os

_MOST = 4096


class Tickets:
    """The supervisor's side. The child inherits `descriptor`."""

    def __init__(self) -> None:
        self.descriptor, self._inlet = os.pipe()
        os.set_blocking(self.descriptor, False)

    def issue(self, count: int) -> None:
        os.write(self._inlet, bytes(count))

    def withdraw(self) -> int:
        return take(self.descriptor, _MOST)

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self._inlet)


def take(descriptor: int, most: int = 1) -> int:
    try:
        return len(os.read(descriptor, most))
    except BlockingIOError:
        return 0
