"""A pipe with a numbered permit for each reserved job that a child may start.

The child and the supervisor both read from it, and each permit goes to only one of them. So the supervisor can take
jobs back at any time, even from a child that hangs, and knows exactly which have started.
"""

import ctypes
import os
from array import array
from functools import partial

_Permit = ctypes.c_uint64 * 1
_SIZE = ctypes.sizeof(_Permit)


class Permits:
    """The supervisor's side. The child inherits `descriptor`."""

    def __init__(self) -> None:
        self.descriptor, self._write_end = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(self._write_end, False)

    def issue(self, numbers: range) -> range:
        """Returns those that the pipe had room for."""
        try:
            return numbers[: os.write(self._write_end, array("Q", numbers)) // _SIZE]
        except BlockingIOError:
            return range(0)

    def withdraw(self, most: int) -> list[int]:
        """Takes back the first permits that the child has not used."""
        try:
            return array("Q", os.read(self.descriptor, most * _SIZE)).tolist()
        except BlockingIOError:
            return []

    def close(self) -> None:
        os.close(self.descriptor)
        os.close(self._write_end)


class PermitReader:
    """The child's side. Unlike `os.read`, it keeps the GIL, whose loss would cost each job a switch of threads."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._read = partial(ctypes.PyDLL(None).read, descriptor)

    def take(self) -> int:
        """The number of the next permit, or 0 if there is none."""
        permit = _Permit()
        self._read(permit, _SIZE)
        return permit[0]
