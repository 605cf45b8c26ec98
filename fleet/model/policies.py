"""The objects that users pass as options of a profile."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from fleet.util import checks
from fleet.util.checks import Duration

T = TypeVar("T")

_LOW_OF_HIGH = 7 / 8


class Executor(Protocol):
    """Your own way to run jobs, inside one child of the worker.

    It may have a `slots` attribute: how many calls it can run at once.
    """

    def submit(self, call: Callable[[], T], /) -> Future[T]:
        """Starts `call`, which can be pickled and never raises."""


@dataclass(frozen=True)
class Breaker:
    """Opens when `failure_rate` of the last `window` calls failed, given at least `min_calls`.

    After `cooldown` one trial job decides whether it closes. `window` defaults to twice `min_calls`.
    """

    failure_rate: float = 0.5
    min_calls: int = 10
    cooldown: Duration = 10
    window: int | None = None

    def __post_init__(self) -> None:
        checks.number("a breaker's failure_rate", self.failure_rate, 0.001, 1)
        checks.count("a breaker's min_calls", self.min_calls, 1, 1000)
        checks.seconds("a breaker's cooldown", self.cooldown, 0.01)
        if self.window is not None:
            checks.count("a breaker's window", self.window, self.min_calls, 2000)


@dataclass(frozen=True, init=False)
class Scaling:
    """How the coordinator works out `desired_workers`. docs/operating/autoscaling.md explains each option."""

    min_workers: int
    max_workers: int
    worker_slots: int | None
    high: float
    low: float
    target_wait: float
    cooldown: float | None
    lead: float
    startup: float | None

    def __init__(
        self,
        *,
        min_workers: int = 0,
        max_workers: int = 1000,
        worker_slots: int | None = None,
        high: float = 0.8,
        low: float | None = None,
        target_wait: Duration = 1,
        cooldown: Duration | None = None,
        lead: Duration = 30,
        startup: Duration | None = None,
        **unknown: Any,
    ) -> None:
        checks.known_options("Scaling", unknown, Scaling.__annotations__)
        vars(self).update(
            min_workers=checks.count("min_workers", min_workers, 0, 10_000),
            max_workers=checks.count("max_workers", max_workers, max(1, min_workers), 10_000),
            worker_slots=None if worker_slots is None else checks.count("worker_slots", worker_slots, 1),
            high=checks.number("the high mark", high, 0.05, 1),
            low=round(high * _LOW_OF_HIGH, 6) if low is None else checks.number("the low mark", low, 0.01, high),
            target_wait=checks.seconds("target_wait", target_wait, 0.001),
            cooldown=None if cooldown is None else checks.seconds("the scaling cooldown", cooldown),
            lead=checks.seconds("lead", lead),
            startup=None if startup is None else checks.seconds("startup", startup),
        )
