"""What differs in a child where gevent or eventlet has replaced threads with greenlets."""

import sys
from types import FrameType

from fleet.errors import ConfigError
from fleet.model.definitions import ProfileDef


def patcher() -> str | None:
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return None


def main_frame() -> FrameType | None:
    """Where the main greenlet waits, if another is running. That one passes a KeyboardInterrupt on to it."""
    main = module.getcurrent() if (module := sys.modules.get("greenlet")) else None
    while main is not None and main.parent is not None:
        main = main.parent
    return None if main is None else main.gr_frame


def check_threads(profile: ProfileDef) -> None:
    """On greenlets, jobs could not each have an event loop, and a timeout could not tell which of them is stuck."""
    only_coroutines = profile.executor == "async" and all(task.is_async for task in profile.tasks.values())
    if profile.executor != "process" and not only_coroutines and (library := patcher()):
        raise ConfigError(
            f"profile {profile.name!r} runs jobs on threads, which {library} has patched; give it"
            ' executor="process", or patch only in your web server and not in a module that workers import'
        )
