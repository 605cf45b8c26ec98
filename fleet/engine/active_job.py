"""A job from its claim until Redis has freed its slot."""

import asyncio
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING

from fleet.executor import messages
from fleet.model.records import JobInfo
from fleet.store.formats import Claim

if TYPE_CHECKING:
    from fleet.executor.child_state import Child


class Overrun(Enum):
    TIMEOUT = "timeout"
    DEADLINE = "deadline"
    # Redis has ended the job already.
    CANCELLED = "cancelled"


class ActiveJob:
    # Defaults on the class keep a plain job cheap to make.
    running = False
    lost = False
    child: "Child | None" = None
    seated_at = 0.0
    expires_at: float | None = None
    timers: "tuple[asyncio.TimerHandle, ...]" = ()
    # The breaker's trial, and one that will not be charged if it fails.
    free_trial = False
    # Why its work is being stopped, and whether Redis was told before the work was gone.
    overrun: Overrun | None = None
    told_early = False
    # It was late once, but through another job's fault.
    excused = False
    # If it is stopped for another's fault, it should not share a child again.
    wants_own_child = False
    # The event for listeners once Redis has taken the verdict.
    news: tuple[str, JobInfo] | None = None
    # For a caller that runs the job itself. It is told whether Redis took the verdict.
    on_settled: Callable[[bool], None] | None = None
    value = b""

    def __init__(self, claim: Claim, stop_at: float) -> None:
        self.claim = claim
        self.stop_at = stop_at

    def instruction(self) -> messages.Instruction:
        claim = self.claim
        return messages.RUN, claim.token, claim.id, claim.task, claim.attempt, claim.payload
