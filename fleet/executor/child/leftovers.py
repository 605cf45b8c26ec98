"""Finds what a stopped job has left in a child that runs one job at a time. Such a child must be replaced.

Its programs are looked for after every job, by job_programs.py. The searches here are slow, and follow only a stop.
"""

import functools
import gc
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import thread as thread_pools
from typing import Any

from fleet.executor import lease_files
from fleet.executor.child import greenlets, shared_memory
from fleet.model import current

# How long a job that has unwound gets for its threads to end, and its slots to be released.
_SETTLE_SECONDS = 0.2
# These start their threads on first use, which may be in a job, and keep them for the whole process.
_LIBRARIES_WITH_LASTING_THREADS = ("opentelemetry", "psycopg_pool", "sentry_sdk", "tqdm")


class Leftovers:
    """Make it after the start-up hooks have run."""

    def __init__(self) -> None:
        self._stopped_an_import = False
        self._waited_for_a_thread = False
        self._shared_blocks = set(shared_memory.created)
        self._started_by: weakref.WeakKeyDictionary[threading.Thread, int] = weakref.WeakKeyDictionary()
        self._lasting: weakref.WeakSet[threading.Thread] = weakref.WeakSet(filter(_is_lasting, threading.enumerate()))
        start = threading.Thread.start

        @functools.wraps(start)
        def starting(thread: threading.Thread) -> None:
            if _is_lasting(thread):
                self._lasting.add(thread)
            elif job := current.running.get():
                self._started_by[thread] = job.token
            start(thread)

        threading.Thread.start = starting  # type: ignore[method-assign, assignment]

    def note_stop(self, modules: list[str]) -> None:
        """Takes the module of each frame in which Stopped is raised, from the innermost."""
        # Many a module cannot be imported again once it has been imported halfway.
        self._stopped_an_import = "importlib._bootstrap" in modules
        self._waited_for_a_thread = modules[0] == "threading"

    def exist(self, token: bytes) -> bool:
        give_up = time.monotonic() + _SETTLE_SECONDS
        while self._has_work_on_threads(int(token)) or lease_files.any_noted():
            if time.monotonic() > give_up:
                return True
            time.sleep(0.005)
        self._waited_for_a_thread = False
        return (
            self._stopped_an_import
            or not shared_memory.created <= self._shared_blocks
            # Nothing can tell which job a greenlet works for.
            or greenlets.patcher() is not None
            or _has_open_transaction()
        )

    def _has_work_on_threads(self, token: int) -> bool:
        """A pool's thread shows whether it is busy. Any other counts if the job started it, or waited for one."""
        stacks = sys._current_frames()
        for thread in threading.enumerate():
            if thread is threading.current_thread() or thread in self._lasting or thread.ident not in stacks:
                continue
            codes = {each.f_code for each, _ in traceback.walk_stack(stacks[thread.ident])}
            if thread_pools._worker.__code__ in codes:
                if thread_pools._WorkItem.run.__code__ in codes:
                    return True
            elif self._waited_for_a_thread or self._started_by.get(thread) == token:
                return True
        return False


def _is_lasting(thread: threading.Thread) -> bool:
    """Whether it serves the whole process, and does no job's work."""
    module = getattr(getattr(thread, "_target", None) or type(thread), "__module__", None) or ""
    is_own = thread.name.startswith("fleet-") and not thread.name.startswith(("fleet-job", "fleet-django"))
    return is_own or module.partition(".")[0] in _LIBRARIES_WITH_LASTING_THREADS


def _has_open_transaction() -> bool:
    """Stopped passes `except Exception: rollback()` by, and the next job would commit the half that was written."""
    # Objects that the app has frozen are left out of the list.
    was_frozen = gc.get_freeze_count()
    gc.unfreeze()
    everything = gc.get_objects()
    if was_frozen:
        gc.freeze()
    kinds = set(filter(_holds_transactions, set(map(type, everything))))
    return bool(kinds) and any(_may_be_in_transaction(each) for each in everything if type(each) in kinds)


def _holds_transactions(kind: type) -> bool:
    """A database's connection or session. Django's own are looked after around every job."""
    wanted = ("commit", "rollback", "cursor", "in_transaction")
    names = {name for base in kind.__mro__ for name in wanted if name in vars(base)}
    return {"commit", "rollback"} < names and not str(kind.__module__).startswith("django.")


def _may_be_in_transaction(connection: Any) -> bool:
    """sqlite3, psycopg and SQLAlchemy can say. A connection that cannot is assumed to be in one."""
    try:
        if getattr(connection, "closed", False):
            return False
        if hasattr(connection, "in_transaction"):
            return bool(state() if callable(state := connection.in_transaction) else state)
        return bool(connection.info.transaction_status)
    except Exception as error:
        # That is how sqlite3 says that a connection is closed.
        return type(error).__name__ != "ProgrammingError"
