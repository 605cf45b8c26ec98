"""What differs in a child where gevent or eventlet has replaced threads with greenlets."""

import sys
from types import FrameType
from typing import Any

from fleet.errors import ConfigError
from fleet.model.definitions import ProfileDef


def patcher() -> str | None:
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return None


def _waiting_main() -> Any:
    """The main greenlet, in which a task runs, if another is running now."""
    main = module.getcurrent() if (module := sys.modules.get("greenlet")) else None
    while main is not None and main.parent is not None:
        main = main.parent
    return main if main is not None and main.gr_frame else None


def main_frame() -> FrameType | None:
    return None if (main := _waiting_main()) is None else main.gr_frame


def raise_in_main(error: BaseException) -> None:
    # Other libraries, such as SQLAlchemy, run part of the task in a greenlet, and pass its errors on themselves.
    if not patcher() or (main := _waiting_main()) is None:
        raise error
    main.throw(error)


def check_threads(profile: ProfileDef) -> None:
    """On greenlets, jobs could not each have an event loop, and a timeout could not tell which of them is stuck."""
    only_coroutines = profile.executor == "async" and all(task.is_async for task in profile.tasks.values())
    if profile.executor != "process" and not only_coroutines and (library := patcher()):
        raise ConfigError(
            f"profile {profile.name!r} runs jobs on threads, which {library} has patched; give it"
            ' executor="process", or patch only in your web server and not in a module that workers import'
        )
