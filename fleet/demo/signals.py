"""Turns signals into an exception, but only where the demo can stop.

An exception raised by the handler itself could fall between starting a process and noting that it
must be stopped, or into the clean-up.
"""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fleet.demo.errors import Interrupted

_received: list[int] = []


@contextmanager
def deferred() -> Iterator[None]:
    _received.clear()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    before = {
        number: signal.signal(number, lambda number, _: _received.append(number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        # This replaces any error that came with the signal, such as a write to a terminal that is gone.
        check()


def check() -> None:
    if _received:
        raise Interrupted(_received[0])


def pause(seconds: float) -> None:
    time.sleep(seconds)
    check()
