"""Says in plain sentences what a profile is doing, and what holds it back."""

from collections.abc import Iterator

from fleet.model.records import ProfileMetrics
from fleet.util.text import many

HELD_BY_RESULTS = (
    "Redis is near its memory limit, so its jobs wait until more of its results have been read or have expired."
)


def narrate(profile: ProfileMetrics) -> str:
    return f"{_doing(profile)} {remarks(profile)}".rstrip()


def remarks(profile: ProfileMetrics) -> str:
    """What holds it back, without its sizes."""
    return " ".join([*_held_back(profile), *_also(profile)])


def stuck_keys(profile: ProfileMetrics) -> str:
    more = profile.stuck_keys - len(profile.stuck)
    return ", ".join(repr(key[:60]) for key in profile.stuck) + (f" and {more:,} more" if more else "")


def _doing(p: ProfileMetrics) -> str:
    if not (p.in_flight or p.queued or p.delayed or p.waiters or p.items):
        return f"{p.name} is idle, with {many(p.budget, 'free slot')}."
    held = f" ({p.holders:,} held through slot())" if p.holders else ""
    waiting = [
        many(count, what)
        for count, what in (
            (p.queued, "queued job"),
            (p.delayed, "delayed job"),
            (p.waiters, "slot() waiter"),
            (p.items, "window item"),
        )
        if count
    ]
    line = " and ".join(waiting) or "nothing waiting"
    return f"{p.name} is using {p.in_flight:,} of {many(p.budget, 'slot')}{held}, with {line}."


def _held_back(p: ProfileMetrics) -> Iterator[str]:
    waiting = p.queued or p.waiters
    if p.paused:
        yield "It is paused, so nothing starts until it is resumed."
    if p.breaker == "open":
        yield "Its circuit breaker is open: calls fail fast, and jobs wait for a trial to close it."
    elif p.breaker in ("half-open", "trying"):
        yield "Its circuit breaker is half-open: one trial job decides whether it closes."
    if p.held_by_results:
        yield HELD_BY_RESULTS
    elif waiting and p.in_flight >= p.budget:
        yield "The budget is full, so the rest wait for a slot."
    elif waiting and p.rate_limited:
        yield f"The rate of {p.rate:g} starts a second holds them back."
    elif p.capped_keys:
        yield f"The key budget of {p.key_budget} holds back {many(p.capped_keys, 'key')}."
    elif p.queued > p.unknown and not (
        p.paused or p.unserved or p.child_trouble or p.rate or p.breaker not in (None, "closed")
    ):
        yield "The budget has room, but the workers' slots are all busy; more workers or slots would help."
    if p.child_trouble:
        yield f"{p.child_trouble[0].upper()}{p.child_trouble[1:]}."
    for domain in p.unserved:
        yield f"No worker is taking its jobs{f' in domain {domain}' if domain else ''}."
    if p.delayed and not p.workers and not p.unserved:
        yield "No worker is there to take the delayed jobs."
    if p.stuck_keys:
        yield f"A window that keeps failing blocks {many(p.stuck_keys, 'key')}: {stuck_keys(p)}."
    if p.unknown:
        yield f"No worker so far knows the task, or has the tool, for {many(p.unknown, 'job')}."


def _also(p: ProfileMetrics) -> Iterator[str]:
    if p.queue_full:
        yield f"The queue is full, so new jobs are shed ({p.shed:,} so far)."
    if p.dead:
        yield f"It has {many(p.dead, 'dead letter')}."
