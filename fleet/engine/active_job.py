"""A job in this process, from its claim until Redis has freed its slot."""

import time
from collections.abc import Mapping
from enum import IntEnum, auto

from fleet.executor.base import StopReason
from fleet.model.definitions import TaskDef
from fleet.store.formats import HAS_NO_SLOT, HAS_SLOT, Claim, Settlement
from fleet.store.outcomes import Outcome


class JobState(IntEnum):
    # It is leased, and nothing has been done with it yet.
    CLAIMED = auto()
    # Its payload was too large to come with the claim, and is being fetched.
    DOWNLOADING = auto()
    # An executor has it, and it has no slot yet.
    RESERVED = auto()
    # An executor has it, and has not started it.
    WAITING = auto()
    RUNNING = auto()
    # Its outcome is decided, but some of its work goes on, so it keeps its slot.
    LINGERING = auto()
    # None of its work is left, and the settlement that frees its slot is on its way to Redis.
    SETTLING = auto()
    SETTLED = auto()


# Looking a member up through its class is slow enough to show in the cost of a job.
CLAIMED, DOWNLOADING, RESERVED, WAITING, RUNNING, LINGERING, SETTLING, SETTLED = JobState

_NEXT_STATES = {
    CLAIMED: (WAITING, RESERVED, DOWNLOADING, SETTLING),
    RESERVED: (RUNNING, WAITING, SETTLING),
    DOWNLOADING: (WAITING, SETTLING),
    WAITING: (RUNNING, SETTLING),
    # It goes back to WAITING if its child could not start a thread for it.
    RUNNING: (SETTLING, LINGERING, WAITING),
    LINGERING: (SETTLING,),
    SETTLING: (SETTLED,),
    SETTLED: (),
}


class ActiveJob:
    """Only the JobRunner that made it, and its parts, may change it."""

    has_read_time_left = False

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.state = CLAIMED
        # The token of the lease whose slot it is using, if any; see handovers.py.
        self.holder = claim.token if claim.state in HAS_SLOT else b""
        # Monotonic times. `started_at` is 0 until the job starts.
        self.started_at = 0.0
        self.expires_at: float | None = None
        # It is the breaker's trial, and will not use an attempt if it fails.
        self.free_trial = False
        self.lease_lost = False
        self.stop_reason: StopReason | None = None
        # What listeners and the caller will be told once Redis has accepted the settlement.
        self.outcome: Outcome | None = None
        # For a job that is LINGERING: the settlement to send once its work is gone.
        self.release: Settlement | None = None

    @property
    def has_work(self) -> bool:
        """Whether anything is being done for it that would have to be stopped."""
        return CLAIMED < self.state < SETTLING

    def move_to(self, state: JobState) -> None:
        assert state in _NEXT_STATES[self.state], f"a job cannot go from {self.state.name} to {state.name}"
        self.state = state


def set_deadlines(jobs: list[ActiveJob], tasks: Mapping[bytes, TaskDef], now_ms: int) -> None:
    """`now_ms` is Redis's time in the reply that brought them."""
    now = time.monotonic()
    for job in jobs:
        claim = job.claim
        if claim.has_options and (asked := claim.option(b"deadline")):
            job.expires_at = now + (int(asked) - now_ms) / 1000
        elif deadline := tasks[claim.task].settings.deadline:
            job.expires_at = now + deadline - max(0, now_ms - claim.submitted_ms) / 1000


def count_reservable(jobs: list[ActiveJob]) -> int:
    """How many of the first of these could start as reserved jobs."""
    for count, job in enumerate(jobs):
        if (claim := job.claim).state != HAS_NO_SLOT or claim.runs_singly or claim.lacks_payload:
            return count
    return len(jobs)
