"""Says in plain sentences what a profile is doing, and what holds it back."""

from fleet.admin.findings import findings, sentences
from fleet.model.metrics import ProfileMetrics
from fleet.util.text import many


def narrate(profile: ProfileMetrics) -> str:
    adaptive = f" Its budget is {profile.adaptive.describe()}." if profile.adaptive else ""
    return f"{_activity(profile)}{adaptive} {sentences(findings(profile))}".rstrip()


def _activity(p: ProfileMetrics) -> str:
    flows = f" and {many(p.flows, 'unfinished flow')}" if p.flows else ""
    if not (p.in_flight or p.queued or p.delayed or p.pending or p.waiters or p.items):
        return f"{p.name} is idle, with {many(p.budget, 'free slot')}{flows}."
    held = f" ({p.holders:,} held through slot())" if p.holders else ""
    waiting = [
        many(count, what)
        for count, what in (
            (p.queued, "queued job"),
            (p.delayed, "delayed job"),
            (p.pending, "pending step"),
            (p.waiters, "slot() waiter"),
            (p.items, "window item"),
        )
        if count
    ]
    line = " and ".join(waiting) or "nothing waiting"
    return f"{p.name} is using {p.in_flight:,} of {many(p.budget, 'slot')}{held}, with {line}{flows}."
