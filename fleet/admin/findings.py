"""The one answer to "what holds this profile back".

`fleet status`, `top`, `doctor`, `app.narrate()` and the console only render these findings, so they cannot disagree.
To report something new, add a kind here and a row to docs/operating/monitoring.md.
"""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from fleet.model.metrics import ProfileMetrics
from fleet.util.checks import show_duration
from fleet.util.text import many

# A worker logs this too. It learns the state from its heartbeat, and has no metrics.
UNREAD_RESULTS = (
    "Redis is near its memory limit, so its jobs wait until more of its results have been read or have expired."
    " A flow keeps its values until they are used, and one that has failed until it is retried or discarded."
)
# A worker delivers a message, queues a due job or fires a tick within milliseconds, and takes over from one that has
# died within a few seconds.
_STALLED_SECONDS = 10
# Until the oldest job has waited this long, a worker that runs nothing may only be starting a child for it.
_NOT_STARTING_SECONDS = 60


class Severity(StrEnum):
    """From the worst to the mildest."""

    # Work is stuck or is being turned away.
    PROBLEM = "problem"
    # Work is held up, but that may be intended, or pass by itself.
    WARNING = "warning"
    # Jobs run as fast as a limit allows, and others wait behind it.
    LIMIT = "limit"
    # It holds nothing back, but somebody should look.
    NOTE = "note"

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return list(Severity).index(self)


class Kind(StrEnum):
    PAUSED = "paused"
    BREAKER = "breaker"
    THROTTLED = "throttled"
    NO_WORKER = "no worker"
    CHILD_NOT_READY = "child not ready"
    LOADING = "loading"
    UNREAD_RESULTS = "unread results"
    QUEUE_FULL = "queue full"
    STUCK_KEYS = "stuck keys"
    UNKNOWN_TASK = "unknown task"
    TOO_LARGE = "too large"
    FLOWS_STALLED = "flows stalled"
    OVERDUE = "overdue"
    SCHEDULE_LATE = "schedule late"
    NOT_STARTING = "not starting"
    BUDGET = "budget"
    HEAVY_JOB = "heavy job"
    RATE = "rate"
    QUOTA = "quota"
    KEY_BUDGET = "key budget"
    KEY_RATE = "key rate"
    KEYS_THROTTLED = "keys throttled"
    WORKERS_BUSY = "workers busy"
    WINDOWS_BUSY = "windows busy"
    SLOT_WAITERS = "slot waiters"
    AT_BUDGET = "at budget"
    DEAD_LETTERS = "dead letters"


_EXPLAIN_A_QUEUE = (
    *(Kind.NO_WORKER, Kind.CHILD_NOT_READY, Kind.LOADING, Kind.NOT_STARTING, Kind.WORKERS_BUSY),
    *(Kind.BUDGET, Kind.HEAVY_JOB, Kind.RATE, Kind.QUOTA, Kind.KEY_BUDGET, Kind.KEY_RATE, Kind.KEYS_THROTTLED),
)


class Finding(NamedTuple):
    kind: Kind
    severity: Severity
    # A few words, for a badge.
    label: str
    sentence: str
    # What a table adds to the label, where there is no room for the sentence.
    detail: str = ""

    @property
    def brief(self) -> str:
        return f"{self.label} ({self.detail})" if self.detail else self.label


def findings(profile: ProfileMetrics) -> list[Finding]:
    """Worst first, except that a pause leads, since it often explains the rest."""
    found = [*_stops(profile)]
    # While nothing may start, it would mislead to name a limit that is also reached. Results stop no slot() caller.
    jobs_may_start, slots_may_start = not found, all(each.kind is Kind.UNREAD_RESULTS for each in found)
    # A job whose task no worker knows, or that is too large, would not start however much room there was.
    has_jobs = jobs_may_start and profile.queued > profile.unknown + profile.oversized
    found += [*_missing_workers(profile), *_troubled_children(profile), *_troubled_jobs(profile), *_late(profile)]
    if slots_may_start:
        found += _limits(profile, has_jobs)
    if jobs_may_start:
        found += _key_limits(profile)
    if has_jobs and not any(each.kind in _EXPLAIN_A_QUEUE for each in found):
        found.append(_workers_busy(profile) if profile.in_flight > profile.holders else _not_starting(profile))
    return sorted(found, key=lambda each: (each.kind is not Kind.PAUSED, each.severity.rank))


def worst_first(profile: ProfileMetrics) -> tuple[int, bool, str]:
    """A key by which to sort profiles: by their worst finding, then those that have work, then by name.

    It leaves out sizes and ages, so that a list keeps its order from one second to the next.
    """
    rank = min((each.severity.rank for each in findings(profile)), default=len(Severity))
    return rank, not (profile.in_flight or profile.queued), profile.name


def sentences(found: Sequence[Finding]) -> str:
    return " ".join(finding.sentence for finding in found)


def _stops(p: ProfileMetrics) -> Iterator[Finding]:
    """What keeps all of the profile's jobs from starting."""
    if p.paused:
        yield Finding(Kind.PAUSED, Severity.WARNING, "paused", "It is paused, so nothing starts until it is resumed.")
    if p.breaker == "open":
        sentence = "Its circuit breaker is open: calls fail fast, and queued jobs wait until a trial job succeeds."
        yield Finding(Kind.BREAKER, Severity.PROBLEM, "breaker open", sentence)
    elif p.breaker in ("half-open", "trying"):
        sentence = "Its circuit breaker is half-open: one trial job decides whether it closes."
        yield Finding(Kind.BREAKER, Severity.WARNING, "breaker half-open", sentence)
    if p.throttled_for:
        left = show_duration(math.ceil(p.throttled_for))
        sentence = f"Its code has raised Throttled, so nothing starts for another {left}."
        yield Finding(Kind.THROTTLED, Severity.WARNING, "throttled", sentence, f"for another {left}")
    if p.held_by_results:
        yield Finding(Kind.UNREAD_RESULTS, Severity.PROBLEM, "unread results", UNREAD_RESULTS, "they fill Redis")


def _where(domain: str | None) -> str:
    return f" in domain {domain}" if domain else ""


def _is_served(p: ProfileMetrics) -> bool:
    return p.workers > 0 and not p.workers_stopped


def _due(p: ProfileMetrics) -> list[str]:
    """What has reached its time, and joins the queue only when a worker puts it there."""
    counts = {"delayed job": p.due_jobs, "window": p.due_windows}
    return [many(count, what) for what, count in counts.items() if count]


def _missing_workers(p: ProfileMetrics) -> Iterator[Finding]:
    why = " Its workers are paused, are draining or have no slots." if p.workers_stopped else ""
    # Jobs that a dead worker had reserved, or that fit since a limit was raised, are in no domain's queue.
    is_stranded = not _is_served(p) and p.queued > p.unknown + (p.oversized if p.first_oversized else 0)
    for domain in p.unserved or (None,) * is_stranded:
        sentence = f"No worker is taking its jobs{_where(domain)}.{why}"
        yield Finding(Kind.NO_WORKER, Severity.PROBLEM, f"no worker{_where(domain)}", sentence)
    if _is_served(p) or p.unserved or is_stranded:
        return
    due = _due(p)
    due += [f"{many(p.lost_jobs, 'job')} whose lease has run out"] if p.lost_jobs else []
    due += [many(p.pending, "pending step")] if p.pending else []
    due += [f"schedule {p.due_schedule!r}"] if p.due_schedule else []
    if what := " and ".join(due):
        sentence = f"Work is due, and no worker is there to take it: {what}.{why}"
        yield Finding(Kind.NO_WORKER, Severity.PROBLEM, "no worker", sentence, f"for {what}")
    elif what := " and ".join(
        name for name, count in (("delayed jobs", p.delayed), ("window items", p.items)) if count
    ):
        sentence = f"No worker is there to take the {what}.{why}"
        yield Finding(Kind.NO_WORKER, Severity.WARNING, "no worker", sentence, f"for the {what}")


def _troubled_children(p: ProfileMetrics) -> Iterator[Finding]:
    if cause := p.child_trouble:
        severity = Severity.PROBLEM if p.queued else Severity.WARNING
        yield Finding(Kind.CHILD_NOT_READY, severity, "child not ready", f"{cause[0].upper()}{cause[1:]}.", cause)
    if p.loading:
        yield Finding(Kind.LOADING, Severity.WARNING, "loading", f"{p.loading[0].upper()}{p.loading[1:]}.")


def _late(p: ProfileMetrics) -> Iterator[Finding]:
    """What the workers that are there should have queued by now."""
    if _is_served(p) and p.overdue_for >= _STALLED_SECONDS:
        what, waited = " and ".join(_due(p)), show_duration(int(p.overdue_for))
        sentence = f"Its workers have not queued {what}, of which the first fell due {waited} ago; see their logs."
        yield Finding(Kind.OVERDUE, Severity.PROBLEM, "overdue", sentence, what)
    if _is_served(p) and p.due_schedule_for >= _STALLED_SECONDS:
        waited, causes = show_duration(int(p.due_schedule_for)), "Its job waits for room in the queue."
        if not p.queue_full:
            causes = "Either no worker's code declares it any more, or queueing its job fails; see the workers' logs."
        sentence = f"Schedule {p.due_schedule!r} has been due for {waited}. {causes}"
        yield Finding(Kind.SCHEDULE_LATE, Severity.WARNING, "schedule late", sentence, repr(p.due_schedule))


def _troubled_jobs(p: ProfileMetrics) -> Iterator[Finding]:
    if p.queue_full:
        sentence = f"The queue is full, so new jobs are refused ({p.shed:,} shed so far)."
        if p.pending:
            sentence += f" Flows have {many(p.pending, 'more step')} to queue, which will wait for room."
        yield Finding(Kind.QUEUE_FULL, Severity.PROBLEM, "queue full", sentence)
    if p.stuck_keys:
        more = p.stuck_keys - len(p.stuck)
        names = ", ".join(repr(key[:60]) for key in p.stuck) + (f" and {more:,} more" if more else "")
        sentence = f"A window that keeps failing blocks {many(p.stuck_keys, 'key')}: {names}."
        yield Finding(Kind.STUCK_KEYS, Severity.PROBLEM, "stuck keys", sentence, f"a failing window blocks {names}")
    if p.unknown:
        jobs = many(p.unknown, "job")
        sentence = (
            f"No worker so far can run {jobs}: none knows the task, takes the arguments and has any external tool that"
            " it needs. If the code has changed, restart the workers."
        )
        yield Finding(Kind.UNKNOWN_TASK, Severity.PROBLEM, "unknown task", sentence, jobs)
    if p.first_oversized:
        jobs = many(p.oversized, "job")
        sentence = f"A limit is too low for {jobs}, which cannot start until it is raised: {p.first_oversized}."
        yield Finding(Kind.TOO_LARGE, Severity.PROBLEM, "too large", sentence, p.first_oversized)
    if p.outbox_age >= _STALLED_SECONDS:
        waited, receiver = show_duration(int(p.outbox_age)), f"profile {p.outbox_receiver}"
        advice = "see the workers' logs" if p.workers else "start a worker of this profile"
        sentence = f"Flows cannot go on, because a message for {receiver} has not been delivered in {waited}; {advice}."
        yield Finding(Kind.FLOWS_STALLED, Severity.PROBLEM, "flows stalled", sentence, f"on the way to {receiver}")
    if p.dead:
        letters = many(p.dead, "dead letter")
        yield Finding(Kind.DEAD_LETTERS, Severity.NOTE, letters, f"It has {letters}.")


def _limits(p: ProfileMetrics, has_jobs: bool) -> Iterator[Finding]:
    if not (has_jobs or p.waiters):
        if p.in_flight >= p.budget:
            yield Finding(
                Kind.AT_BUDGET, Severity.NOTE, "at budget", "Every slot is in use, so the next job will wait."
            )
    elif p.in_flight >= p.budget:
        yield Finding(Kind.BUDGET, Severity.LIMIT, "budget full", "The budget is full, so the rest wait for a slot.")
    elif p.waiting_weight:
        sizes = f"weighs {p.waiting_weight:,}, and the budget has room for {p.budget - p.in_flight:,}"
        sentence = f"The next to start {sizes}. The rest wait behind it, or it might never get its turn."
        yield Finding(Kind.HEAVY_JOB, Severity.LIMIT, "heavy job waits", sentence, f"it {sizes}")
    elif p.limiting_quota:
        use = p.quotas[p.limiting_quota]
        sentence = f"The quota {p.limiting_quota!r} holds work back, with {use}."
        yield Finding(Kind.QUOTA, Severity.LIMIT, "quota reached", sentence, p.limiting_quota)
    else:
        yield from _rate_and_workers(p, has_jobs)


def _rate_and_workers(p: ProfileMetrics, has_jobs: bool) -> Iterator[Finding]:
    """For jobs or slot() callers that wait though the budget and the quotas have room."""
    has_free_slots = p.waiters or p.working_domains or p.idle_domains
    # The rate has no room just after any start, which does not matter while no slot is free.
    at_rate = p.near_rate or p.rate_limited if has_free_slots else p.rate_limited and not p.full_domains
    # A worker whose children are not ready has a finding of its own.
    only_full = at_rate or p.child_trouble or p.loading
    if has_jobs:
        yield from (_workers_busy(p, domain) for domain in p.full_domains + (() if only_full else p.working_domains))
        yield from (_not_starting(p, domain) for domain in p.idle_domains if not only_full)
    if at_rate:
        yield Finding(Kind.RATE, Severity.LIMIT, "rate limited", f"The rate of {_rate(p)} holds work back.", _rate(p))
    elif p.waiters:
        sentence = "Callers of slot() wait for their turn at the budget."
        yield Finding(Kind.SLOT_WAITERS, Severity.LIMIT, "slot() callers wait", sentence)


def _rate(p: ProfileMetrics) -> str:
    return f"{p.rate:g} starts a second"


def _workers_busy(p: ProfileMetrics, domain: str | None = None) -> Finding:
    state = "the workers' slots are all busy" if domain in p.full_domains else "the workers are busy"
    advice = "more workers or slots would help" + (f", up to the rate of {_rate(p)}" if p.rate else "")
    sentence = f"The budget has room, but {state}{_where(domain)}; {advice}."
    return Finding(Kind.WORKERS_BUSY, Severity.LIMIT, f"workers busy{_where(domain)}", sentence)


def _not_starting(p: ProfileMetrics, domain: str | None = None) -> Finding:
    # The oldest job may be one that waits for something else.
    others_wait = p.full_domains or p.working_domains or p.capped_keys or p.rate_limited_keys or p.throttled_keys
    has_lasted = p.oldest_waiting >= _NOT_STARTING_SECONDS and not others_wait
    advice = "see the workers' logs" if has_lasted else "if that lasts, see the workers' logs"
    sentence = f"Its jobs{_where(domain)} may start, but no worker is running any; {advice}."
    severity = Severity.PROBLEM if has_lasted else Severity.WARNING
    return Finding(Kind.NOT_STARTING, severity, f"not starting{_where(domain)}", sentence)


def _key_limits(p: ProfileMetrics) -> Iterator[Finding]:
    """A key may have limits of its own, and then the profile's would be the wrong number to give."""
    if p.capped_keys and (p.key_budget or p.keys_with_limits):
        keys, limit = many(p.capped_keys, "key"), "" if p.keys_with_limits else f" of {p.key_budget}"
        yield Finding(Kind.KEY_BUDGET, Severity.LIMIT, "key budget", f"The key budget{limit} holds back {keys}.", keys)
    if p.rate_limited_keys and (p.key_rate or p.keys_with_limits):
        keys = many(p.rate_limited_keys, "key")
        limit = "" if p.keys_with_limits else f" of {p.key_rate:g} starts a second"
        yield Finding(Kind.KEY_RATE, Severity.LIMIT, "key rate", f"The key rate{limit} holds back {keys}.", keys)
    if p.throttled_keys:
        keys = many(p.throttled_keys, "key")
        sentence = f"Its code has raised Throttled for {keys}, whose jobs wait."
        yield Finding(Kind.KEYS_THROTTLED, Severity.WARNING, "keys throttled", sentence, keys)
    if p.busy_window_keys:
        keys = many(p.busy_window_keys, "key")
        sentence = f"A key runs one window at a time, so the next window of {keys} waits for the one that is running."
        yield Finding(Kind.WINDOWS_BUSY, Severity.LIMIT, "windows busy", sentence, keys)
