"""The promises as plain Python. It says what may and what must happen, not how the scripts do it."""

from collections import Counter
from dataclasses import dataclass, field

UNFINISHED = ("queued", "delayed", "failed_trial", "reserved", "running")
LEASE_MS = 10_000
GRACE_MS = 5_000
# A job is reserved only this long before its deadline.
LEAST_MS_TO_DEADLINE = 1_000
# A job that is renewed after this long in its slot is known to be the one that runs there.
RESERVING_MS = 100


@dataclass
class Job:
    id: str
    task: str
    domain: str = ""
    key: str = ""
    priority: int = 0
    due: int = 0
    deadline: int | None = None
    unique: str | None = None
    weight: int = 1
    envelope: bytes = b"\n."
    # What it returned, once it has succeeded.
    value: bytes = b""
    state: str = "queued"
    order: int = 0
    failures: int = 0
    crashes: int = 0
    # It was lost with a worker that may not have been running it, which used no attempt.
    was_spared: bool = False
    # It has stepped out of the queue, and under key_budget 1 its key waits for it.
    holds_key: bool = False
    # It was the breaker's trial, and failed.
    failed_trial: bool = False
    is_dead_letter: bool = False
    checkpoint: bytes = b""
    # The versions of the code that could not take its arguments.
    refused_by: frozenset = frozenset()

    @property
    def runs_singly(self):
        return bool(self.crashes or self.was_spared)


@dataclass(eq=False)
class Slot:
    # That of the heaviest job that it was given.
    weight: int = 0


@dataclass
class Lease:
    job: Job | None
    ends: int
    # None while it is reserved.
    slot: Slot | None
    # It has no job that has yet to end.
    is_over: bool = False
    # When it got its slot, for as long as a reserved job may be running there in its place.
    reserving_since: int | None = None


@dataclass
class Model:
    now: int
    budget: int
    max_queue: int | None
    key_budget: int | None
    key_max_queue: int | None
    rate: float | None
    burst: int | None
    breaker: object
    paused: bool = False
    jobs: dict = field(default_factory=dict)
    leases: dict = field(default_factory=dict)
    totals: Counter = field(default_factory=Counter)
    task_totals: Counter = field(default_factory=Counter)
    starts: list = field(default_factory=list)
    last_token: int = 0
    open_until: int | None = None
    trial: int | None = None
    calls: list = field(default_factory=list)
    counts_from: int = 0
    grace_from: int = 0
    grace_until: int = 0
    # For each subqueue that could start a job, how often each other subqueue has gone first.
    passed: dict = field(default_factory=dict)

    def having(self, *states):
        return [job for job in self.jobs.values() if job.state in states]

    def dead_letters(self):
        return [job for job in self.jobs.values() if job.is_dead_letter]

    def waiting(self):
        return self.having("queued", "delayed", "failed_trial")

    def counted_for(self, key):
        leased = sum(bool(lease.job) and lease.job.key == key for lease in self.leases.values())
        return leased + sum(job.key == key and job.holds_key for job in self.waiting())

    def key_has_room(self, key):
        return not key or not self.key_budget or self.counted_for(key) < self.key_budget

    def key_is_full(self, key):
        unfinished = sum(job.key == key for job in self.having(*UNFINISHED))
        return key and self.key_max_queue and unfinished - self.counted_for(key) >= self.key_max_queue

    def startable(self, domain, tasks):
        queued = [job for job in self.having("queued") if job.domain == domain and job.task in tasks]
        return [job for job in queued if self.key_has_room(job.key)]

    def breaker_state(self):
        if self.open_until is None:
            return "closed"
        if self.now < self.open_until:
            return "open"
        return "trying" if self.trial in self.leases and not self.leases[self.trial].is_over else "half-open"

    def rate_allows(self, grace_ms):
        """Whether one more start keeps every span of time within the burst plus the rate."""
        return not self.rate or all(
            len(self.starts) - index + 1 <= self.burst + self.rate * (self.now - time + grace_ms) / 1000 + 1e-6
            for index, time in enumerate(self.starts)
        )

    def usage(self):
        return sum(slot.weight for slot in {lease.slot for lease in self.leases.values()} if slot)

    def reserved(self):
        return [lease for lease in self.leases.values() if not lease.slot]

    def shares_slot(self, token):
        slot = token in self.leases and self.leases[token].slot
        return bool(slot) and sum(lease.slot is slot for lease in self.leases.values()) > 1

    def may_start(self, weight=1, grace_ms=0):
        return (
            not self.paused
            and self.usage() + weight <= self.budget
            and self.breaker_state() in ("closed", "half-open")
            and self.rate_allows(grace_ms)
        )

    def reserves(self):
        return not (self.paused or self.rate or self.breaker) and self.usage() <= self.budget

    def may_reserve(self, job, short_tasks):
        has_time = job.deadline is None or job.deadline - self.now >= LEAST_MS_TO_DEADLINE
        return job.task in short_tasks.split() and job.weight == 1 and has_time

    def has_room(self):
        return self.max_queue is None or len(self.waiting()) < self.max_queue

    def accept(self, job):
        job.order = self.totals["submitted"] + self.totals["revived"]
        self.jobs[job.id] = job
        self.enqueue(job)

    def enqueue(self, job):
        job.state = "delayed" if job.due > self.now else "queued"

    def lease(self, token, job, slot=None):
        slot = slot or Slot()
        weight = max(slot.weight, job.weight if job else 1)
        assert self.may_start(weight - slot.weight, grace_ms=5), "never over the budget, the rate, a pause or a breaker"
        slot.weight = weight
        assert token > self.last_token, "tokens only rise"
        if job:
            assert self.key_has_room(job.key), "never over a key's budget"
            job.state = "running"
        if job and self.breaker_state() == "half-open":
            self.trial = token
        self.last_token = token
        self.leases[token] = Lease(job, self.now + LEASE_MS, slot, is_over=job is None)
        self.starts.append(self.now)

    def reserve(self, token, job, short_tasks):
        assert self.reserves(), "a rate, a breaker, a pause and a lowered budget decide on every start"
        assert self.may_reserve(job, short_tasks), "only short and light jobs, well before their deadlines"
        assert token > self.last_token, "tokens only rise"
        assert self.key_has_room(job.key), "never over a key's budget"
        job.state, self.last_token = "reserved", token
        self.leases[token] = Lease(job, self.now + LEASE_MS, None)

    def hand_over(self, token, next_token):
        """Returns whether the second lease gets the slot. The first must be settled next."""
        holder, lease = self.leases.get(token), self.leases.get(next_token)
        if not (holder and holder.slot and lease):
            return False
        lease.slot, lease.ends, lease.reserving_since = Slot(1), self.now + LEASE_MS, self.now
        if not lease.is_over:
            lease.job.state = "running"
        return True

    def renew(self, lease):
        lease.ends = self.now + LEASE_MS
        if lease.reserving_since is not None and self.now - lease.reserving_since > RESERVING_MS:
            lease.reserving_since = None

    def take_turn(self, job, startable):
        """While a subqueue could start a job, no other gets more than its own turn and one that it was owed."""
        subqueue = (job.domain, job.key, job.priority)
        for other in {(each.domain, each.key, each.priority) for each in startable if each.priority == job.priority}:
            self.passed.setdefault(other, Counter())[subqueue] += 1
            assert other == subqueue or self.passed[other][subqueue] <= 2, "keys take turns"
        del self.passed[subqueue]

    def forget_turns(self):
        best = {}
        for job in self.having("queued"):
            if self.key_has_room(job.key):
                best[job.domain, job.key] = max(job.priority, best.get((job.domain, job.key), job.priority))
        self.passed = {
            subqueue: counts for subqueue, counts in self.passed.items() if best.get(subqueue[:2]) == subqueue[2]
        }

    def end(self, job, state):
        assert job.state in UNFINISHED, "exactly one outcome"
        has_started = job.state == "running" or job.failures or job.crashes or job.failed_trial or job.refused_by
        job.is_dead_letter = state == "failed" or (state == "expired" and bool(has_started))
        job.state, job.holds_key = state, False
        self.totals[state] += 1
        self.task_totals[job.task, state] += 1
        for lease in self.leases.values():
            lease.is_over = lease.is_over or lease.job is job

    def step_aside(self, job, state):
        job.state, job.holds_key = state, state != "queued" and self.key_budget == 1

    def record(self, token, failed):
        if not self.breaker:
            return
        if token != self.trial:
            if self.open_until is not None or token <= self.counts_from:
                return
            self.calls = [*self.calls, failed][-self.breaker.window :]
            count, failures = len(self.calls), sum(self.calls)
            if count < self.breaker.min_calls or failures < self.breaker.failure_rate * count:
                return
            failed = True
        self.open_until = self.now + self.breaker.cooldown * 1000 if failed else None
        self.trial, self.calls, self.counts_from = None, [], self.last_token

    def return_failed_trials(self):
        waiting = self.having("failed_trial")
        if (
            self.breaker_state() == "half-open"
            and waiting
            and self.now >= self.open_until + self.breaker.cooldown * 1000
        ):
            self.open_until, waiting = self.now, [min(waiting, key=lambda job: job.due)]
        elif self.breaker_state() != "closed":
            return
        for job in waiting:
            self.step_aside(job, "queued")

    def time_passes(self):
        for job in sorted(self.having(*UNFINISHED), key=lambda job: (job.deadline or 0, job.id)):
            if job.deadline is not None and job.deadline <= self.now:
                for token in [token for token, lease in self.leases.items() if lease.job is job]:
                    self.record(token, failed=True)
                self.end(job, "expired")
            elif job.state == "delayed" and job.due <= self.now:
                self.step_aside(job, "queued")

    def silence_until(self, now):
        """Half a lease in which nobody reached Redis may have been an outage, so holders get time to come back."""
        has_holders = any(lease.slot and lease.ends > self.now for lease in self.leases.values())
        if now - self.now > LEASE_MS / 2 and has_holders:
            self.grace_from, self.grace_until = self.now, now + GRACE_MS
        self.now = now

    def recover(self):
        for token, lease in list(self.leases.items()):
            if lease.ends <= (self.grace_from if self.now < self.grace_until else self.now):
                del self.leases[token]
                self.totals["leases_lost"] += 1
                if not lease.is_over:
                    self.lose(lease)

    def lose(self, lease):
        """It uses an attempt if the job is known to have been running, or if it may have been and was lost before."""
        job = lease.job
        job.state = "queued"
        if not lease.slot or (lease.reserving_since is not None and not job.runs_singly):
            job.was_spared = True
        else:
            job.crashes += 1
