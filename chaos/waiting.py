"""Bounded waits."""

import time
from collections.abc import Callable

import redis

from chaos.errors import ChaosError


def wait_out(obstacle: Callable[[], str | None], timeout: float = 60) -> None:
    """Waits until `obstacle` names nothing. A server that does not answer is an obstacle too."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            found = obstacle()
        except redis.RedisError as error:
            found = f"{type(error).__name__}: {error}"
        if not found:
            return
        if time.monotonic() > deadline:
            raise ChaosError(f"after {timeout:g} s, {found}")
        time.sleep(0.03)
