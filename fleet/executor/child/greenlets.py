"""Refuses a profile that needs real threads, if gevent or eventlet has replaced them with greenlets."""

import sys

from fleet.errors import ConfigError
from fleet.model.definitions import ProfileDef


def _patcher() -> str | None:
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return None


def check_threads(profile: ProfileDef) -> None:
    """On greenlets, jobs could not each have an event loop, and a timeout could not tell which of them is stuck."""
    only_coroutines = profile.executor == "async" and all(task.is_async for task in profile.tasks.values())
    if profile.executor != "process" and not only_coroutines and (patcher := _patcher()):
        raise ConfigError(
            f"profile {profile.name!r} runs jobs on threads, which {patcher} has patched; give it"
            ' executor="process", or patch only in your web server and not in a module that workers import'
        )
