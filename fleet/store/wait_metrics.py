"""Reads what is due, and what the workers are doing about it; see lua/profiles/lib/wait_metrics.lua."""

from collections.abc import Mapping
from typing import Any

from fleet.store.schedules import shown_name

_COUNTS = ("due_jobs", "due_windows", "lost_jobs", "busy_window_keys")


def read(state: Mapping[str, Any]) -> dict[str, Any]:
    """Some fields of ProfileMetrics."""
    ready = [each.split("/") for each in state["ready_domains"].decode().split()]
    return {
        "oldest_waiting": state["waiting_ms"] / 1000,
        "overdue_for": state["overdue_ms"] / 1000,
        "due_schedule": shown_name(state["due_schedule"].decode()) or None,
        "due_schedule_for": state["due_schedule_ms"] / 1000,
        "workers_stopped": state["workers"] > 0 and not state["live_domains"],
        **{name: state[name] for name in _COUNTS},
        **{
            f"{kind}_domains": tuple(name or None for name, its_kind in ready if its_kind == kind)
            for kind in ("full", "working", "idle")
        },
    }
