"""Plain values that describe profiles and workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet.model.adaptive import AdaptiveMetrics
from fleet.util.checks import show_duration


@dataclass(frozen=True, slots=True)
class QuotaUse:
    """`used` is what counts against the amount now. It is more than that while corrections have left a debt."""

    amount: float
    per: float
    used: float

    def __str__(self) -> str:
        return f"{self.used:,.14g} of {self.amount:,.14g} used in {show_duration(self.per)}"


@dataclass(frozen=True, slots=True)
class ProfileMetrics:
    """One profile at one instant: the settings in force, current sizes, and totals since it was declared."""

    name: str
    budget: int
    max_queue: int | None
    lease: float
    paused: bool = False
    capabilities: tuple[str, ...] = ()
    key_budget: int | None = None
    rate: float | None = None
    overrides: Mapping[str, str] = field(default_factory=dict)
    # "closed", "open", "half-open" or "trying"; None without a breaker.
    breaker: str | None = None
    rate_limited: bool = False
    # Redis is near its memory limit, so its jobs wait until results have been read.
    held_by_results: bool = False

    # What the slots in use weigh.
    in_flight: int = 0
    queued: int = 0
    unknown: int = 0
    delayed: int = 0
    # Steps that wait for room in the queue; unfinished flows; and batches of flows' messages that wait to be delivered.
    pending: int = 0
    flows: int = 0
    outbox: int = 0
    # For how many seconds the oldest of those messages has waited, and the profile that it is for.
    outbox_age: float = 0
    outbox_receiver: str | None = None
    dead: int = 0
    workers: int = 0
    # What the slot() holders weigh, which `in_flight` includes, and how many wait to be one.
    holders: int = 0
    waiters: int = 0
    capped_keys: int = 0
    # Items that wait for a window; keys held up by a window that keeps failing; and the five stuck longest.
    items: int = 0
    stuck_keys: int = 0
    stuck: tuple[str, ...] = ()
    # Domains that have queued jobs and no worker to take them. None is the default domain.
    unserved: tuple[str | None, ...] = ()
    # Why the children of one of its workers cannot take jobs, as in "on worker w, a child could not start: ...".
    child_trouble: str | None = None
    # If none has trouble, one that is loading, as in "worker w is loading: 0 of 2 children are ready".
    loading: str | None = None

    submitted: int = 0
    shed: int = 0
    succeeded: int = 0
    failed: int = 0
    expired: int = 0
    cancelled: int = 0
    retried: int = 0
    timed_out: int = 0
    rejected: int = 0
    revived: int = 0
    leases_lost: int = 0
    results_dropped: int = 0

    # None unless the profile declares `budget=Adaptive(...)`.
    adaptive: AdaptiveMetrics | None = None
    # It differs from the slots that jobs use if they have weights, or run in batches.
    running_jobs: int = 0
    # Of those queued, how many a lowered limit has left too large ever to start, and why the first is, as in
    # "job db:4fT0 weighs 8, and the budget is 4".
    oversized: int = 0
    first_oversized: str | None = None
    # The weight of a job or a slot() that is next, and that the budget has too little room for yet.
    waiting_weight: int | None = None
    quotas: Mapping[str, QuotaUse] = field(default_factory=dict)
    # The quota that the next job or slot() waits for.
    limiting_quota: str | None = None
    # The seconds for which a Throttled still holds the profile back, and the total of those that were raised.
    throttled_for: float = 0
    throttled: int = 0
    key_rate: float | None = None
    # Keys whose jobs wait for their rate, or after a Throttled; and keys that have limits of their own.
    rate_limited_keys: int = 0
    throttled_keys: int = 0
    keys_with_limits: int = 0
    # Jobs start about as fast as the rate allows, though it may have room at this instant.
    near_rate: bool = False

    # Seconds since the oldest job that waits was submitted, or fell due.
    oldest_waiting: float = 0
    # Delayed jobs and windows that are due and not queued yet, and for how many seconds the first has been.
    due_jobs: int = 0
    due_windows: int = 0
    overdue_for: float = 0
    # The schedule whose tick has been due the longest, and for how many seconds.
    due_schedule: str | None = None
    due_schedule_for: float = 0
    # Jobs whose lease has run out, and that are not back in the queue yet.
    lost_jobs: int = 0
    # Keys whose next window is ready, and waits for the one that is running.
    busy_window_keys: int = 0
    # It has workers, and none of them takes jobs.
    workers_stopped: bool = False
    # Domains that have a worker, and a queued job that no key's limit holds back: those whose workers' slots are all
    # busy, those whose workers run some jobs, and those whose workers run none.
    full_domains: tuple[str | None, ...] = ()
    working_domains: tuple[str | None, ...] = ()
    idle_domains: tuple[str | None, ...] = ()

    @property
    def queue_full(self) -> bool:
        return self.max_queue is not None and self.queued + self.delayed + self.items >= max(self.max_queue, 1)


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    """One worker's part in one profile, as of its last heartbeat."""

    name: str
    host: str
    pid: int
    profile: str
    domain: str | None
    state: str
    executor: str
    slots: int
    running: int
    jobs: tuple[str, ...]
    seen_ago: float
    # How many children have loaded, how long the last took, and the devices that are theirs.
    children: int = 0
    load_seconds: float | None = None
    gpus: tuple[str, ...] = ()
