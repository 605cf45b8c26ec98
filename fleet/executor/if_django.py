"""Looks after Django's database connections for the rest of Fleet, in a process that uses Django.

Any other process never imports it.
"""

import asyncio
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fleet.util.host import off_the_loop


def call(function: Callable[..., object], *args: object, keep: bool = False) -> object:
    """Calls a hook or the like with working connections, and leaves no transaction open.

    Without `keep` they are closed afterwards, as they must be on a thread that may end.
    """
    if "django.db" not in sys.modules:
        return function(*args)
    from fleet.executor import django_jobs

    return django_jobs.call(function, *args, keep=keep)


def run_in_caller(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Runs a job's coroutine from code that is not async. Its ORM calls use the connections of this thread."""
    if "django.db" not in sys.modules:
        return off_the_loop(lambda: asyncio.run(coroutine))
    from fleet.executor import django_threads

    return django_threads.run_in_caller(coroutine)


def close_connections() -> None:
    """Closes those that importing the app has opened, since this thread may never run a job."""
    if "django.db" in sys.modules:
        from fleet.executor import django_connections

        django_connections.close_all()


def forget_parent() -> None:
    """Call it in a forked process."""
    if "django.db" in sys.modules:
        from fleet.executor import django_jobs

        django_jobs.forget_parent()


def shared_by_test() -> AbstractContextManager[None]:
    """For the test kit: hooks and listeners, which run on other threads, see the test's transaction."""
    if "django.db" not in sys.modules:
        return nullcontext()
    from fleet.executor import django_connections

    return django_connections.shared_by_test()
