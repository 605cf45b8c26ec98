"""What the scaling policy knows of a profile."""

from collections.abc import Mapping
from typing import NamedTuple

from fleet.model.metrics import ProfileMetrics
from fleet.model.policies import Scaling
from fleet.store.measuring import Domain

# No job is quicker than the round trip that it takes to claim and settle it.
LEAST_DURATION = 0.001
# Clearing a backlog faster than this share of a start-up would hardly shorten its wait, and would cost many workers.
_CLEARING_STARTUPS = 1 / 3
# Start-up times vary, and the published number takes a moment to be read.
_LEAD_STARTUPS = 1.2
_COOLDOWN = 30


class Load(NamedTuple):
    """One profile at one instant."""

    metrics: ProfileMetrics
    scaling: Scaling
    domains: Mapping[str, Domain]
    now: float = 0
    last_slots: int | None = None
    # The mean of recent attempts, if there were any.
    duration: float | None = None
    # The seconds from asking for a worker until it can run jobs.
    startup: float = 0
    # While no launch has been timed: by domain, the workers to keep asking for, so that one is.
    awaited: Mapping[str, int] = {}
    # Jobs a second that are shed, or that expire.
    missed_rate: float = 0
    oldest_waiting: float = 0
    oldest_running: float = 0
    throttled_until: float = 0

    @property
    def clearing_seconds(self) -> float:
        """How soon a backlog should be gone."""
        return max(self.scaling.target_wait, _CLEARING_STARTUPS * self.startup)

    @property
    def cooldown(self) -> float:
        return _COOLDOWN if self.scaling.cooldown is None else self.scaling.cooldown

    @property
    def lead(self) -> float:
        """How far ahead jobs that fall due are counted."""
        return max(self.scaling.lead, _LEAD_STARTUPS * self.startup)

    def slots_for_each(self, duration: float | None) -> float:
        """How much of a slot each job or batch of a backlog needs."""
        return 1 if duration is None else min(1, max(duration, LEAST_DURATION) / self.clearing_seconds)

    def slots_per_worker(self, domain: Domain) -> float | None:
        of_live = domain.accepting_slots / domain.accepting if domain.accepting_slots else None
        return self.scaling.worker_slots or of_live or self.last_slots
