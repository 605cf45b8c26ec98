"""Puts the calling thread's Django database connections in order, before and after a piece of work.

Django does this around each request, and nowhere else. It keeps one connection for each thread and database.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.conf import settings
from django.db import Error, connections
from django.db.transaction import TransactionManagementError

from fleet.errors import Stopped

# The transaction states of libpq, which both psycopg and psycopg2 report.
_IDLE, _IN_TRANSACTION = 0, 2

# A forked process keeps its parent's connections for good. Finalising them could write to the parent's sockets.
_inherited: list[object] = []
# The connections of a test that is using the test kit.
_of_test: list[Any] = []


def of_this_thread() -> list[Any]:
    """Django has no connections until it has read DATABASES, and must not be made to: it may have no settings."""
    return list(connections.all(initialized_only=True)) if "settings" in vars(connections) else []


@contextlib.contextmanager
def owned(*, keep: bool) -> Iterator[None]:
    """For a thread whose connections belong to the work. With `keep`, they stay open for as long as CONN_MAX_AGE."""
    for connection in of_this_thread():
        _release(connection, keep=True)
    succeeded = False
    try:
        with joining_test():
            yield
        succeeded = True
    finally:
        _finish(succeeded=succeeded, keep=keep)


def owned_by_coroutine() -> contextlib.AbstractContextManager[None]:
    """An event loop's thread has connections only under DJANGO_ALLOW_ASYNC_UNSAFE. They are context variables there."""
    if not os.environ.get("DJANGO_ALLOW_ASYNC_UNSAFE"):
        return contextlib.nullcontext()
    for inherited in of_this_thread():
        del connections[inherited.alias]
    return owned(keep=False)


@contextlib.contextmanager
def shared_by_test() -> Iterator[None]:
    """Lets the hooks and jobs that run on other threads into this thread's transactions, as Django's live server is."""
    shared = connections.all() if settings.configured else []
    for connection in shared:
        connection.inc_thread_sharing()
        _of_test.append(connection)
    try:
        yield
    finally:
        for connection in shared:
            _of_test.remove(connection)
            connection.dec_thread_sharing()


@contextlib.contextmanager
def joining_test() -> Iterator[None]:
    joined = {each for each in _of_test if each.in_atomic_block and each not in of_this_thread()}
    for connection in joined:
        connections[connection.alias] = connection
    try:
        yield
    finally:
        for connection in joined:
            del connections[connection.alias]


def _finish(*, succeeded: bool, keep: bool) -> None:
    """Rolls back what the work has left open. If it `succeeded` and that loses something, this raises an error."""
    found = of_this_thread()
    try:
        lost = [connection.alias for connection in found if _loses_work(connection)]
    finally:
        for connection in found:
            _release(connection, keep=keep)
    if lost and succeeded:
        raise _uncommitted(lost)


@contextlib.contextmanager
def borrowed(*, keep: bool) -> Iterator[None]:
    """For a task on connections that its caller or a hook is using. They get them back as they were.

    Without `keep`, a connection that is new to this thread is closed, as the thread may have been started for the job.
    """
    before = {each.alias: len(each.atomic_blocks) if _is_unfinished(each) else None for each in of_this_thread()}
    try:
        yield
    finally:
        lost = [connection.alias for connection in of_this_thread() if _give_back(connection, before, keep)]
    if lost:
        raise _uncommitted(lost)


def _give_back(connection: Any, before: dict[str, int | None], keep: bool) -> bool:
    """`before` has the depth of the caller's atomic blocks, or None if it had no transaction. True if work is lost."""
    if (depth := before.get(connection.alias)) is not None:
        left_open = connection.atomic_blocks[depth:]
        for block in reversed(left_open):
            block.__exit__(TransactionManagementError, None, None)
        return bool(left_open)
    # Where AUTOCOMMIT is off, the job's writes are its caller's to commit.
    if connection.alias in before and not connection.settings_dict["AUTOCOMMIT"]:
        return False
    try:
        return _loses_work(connection)
    finally:
        if _is_unfinished(connection):
            _roll_back(connection)
        is_broken = connection.connection is not None and connection.errors_occurred and not connection.is_usable()
        if is_broken or not (keep or connection.alias in before):
            _close(connection)


def _uncommitted(aliases: list[str]) -> TransactionManagementError:
    return TransactionManagementError(
        f"a transaction on database {', '.join(map(repr, aliases))} was left uncommitted, so it has been rolled back;"
        " commit before returning, or use transaction.atomic()"
    )


def _has_transaction(connection: Any) -> bool:
    """Other drivers cannot tell, so there a transaction is assumed wherever the work has turned autocommit off."""
    if connection.vendor == "postgresql":
        return bool(connection.connection.info.transaction_status != _IDLE) and not _is_dead(connection)
    if connection.vendor == "sqlite":
        return bool(connection.connection.in_transaction)
    return bool(connection.settings_dict["AUTOCOMMIT"] and not connection.autocommit)


def _is_dead(connection: Any) -> bool:
    """A connection that broke in autocommit mode had nothing to commit."""
    return bool(connection.connection.closed and connection.autocommit)


def _is_unfinished(connection: Any) -> bool:
    if connection.in_atomic_block or connection.needs_rollback or connection.run_on_commit:
        return True
    if connection.connection is None:
        return False
    return connection.autocommit != connection.settings_dict["AUTOCOMMIT"] or _has_transaction(connection)


def _loses_work(connection: Any) -> bool:
    """Whether a rollback would lose writes or on_commit callbacks. It runs the callbacks that are due."""
    if connection.in_atomic_block:
        return True
    if connection.connection is None:
        return False
    if _has_transaction(connection):
        return bool(connection.run_on_commit) or _may_have_written(connection)
    # After a manual commit, Django holds the callbacks back until autocommit is turned on again.
    if connection.run_on_commit and connection.run_commit_hooks_on_set_autocommit_on:
        connection.set_autocommit(True)
    return bool(connection.run_on_commit)


def _may_have_written(connection: Any) -> bool:
    """PostgreSQL opens a transaction for a read too, but gives it an id only at its first write."""
    if connection.vendor != "postgresql" or connection.connection.info.transaction_status != _IN_TRANSACTION:
        return True
    with contextlib.suppress(connection.Database.Error), connection.connection.cursor() as cursor:
        cursor.execute("SELECT txid_current_if_assigned()")
        return cursor.fetchone()[0] is not None
    return True


def _release(connection: Any, *, keep: bool) -> None:
    connection.queries_log.clear()
    if pool := _pools().get(connection.alias):
        _check_on_checkout(pool)
    if _is_unfinished(connection):
        _roll_back(connection)
        keep = False
    if connection.connection is None:
        return
    if not keep:
        _close(connection)
        return
    with contextlib.suppress(Error):
        connection.close_if_unusable_or_obsolete()
    # This is CONN_HEALTH_CHECKS: Django tests the connection at its next use, and replaces it if the server has gone.
    connection.health_check_enabled, connection.health_check_done = True, False


def _roll_back(connection: Any) -> None:
    """Leaves the connection as it is outside any transaction, or else closed."""
    if connection.closed_in_transaction:
        connection.connection = None
    connection.in_atomic_block = connection.needs_rollback = connection.closed_in_transaction = False
    connection.savepoint_ids, connection.atomic_blocks, connection.run_on_commit = [], [], []
    if connection.connection is None:
        return
    try:
        connection.rollback()
        connection.set_autocommit(connection.settings_dict["AUTOCOMMIT"])
    except Error:
        _close(connection)


def _close(connection: Any) -> None:
    with contextlib.suppress(Error):
        connection.close()


def close_all() -> None:
    """Closes this thread's connections, and the pools. Django opens either again when it needs to."""
    for connection in of_this_thread():
        _release(connection, keep=False)
    for alias in list(_pools()):
        _pools().pop(alias).close()


def _pools() -> dict[str, Any]:
    """The psycopg pools by alias. Django's public way to reach one would make it if it were missing."""
    backend = getattr(sys.modules.get("django.db.backends.postgresql.base"), "DatabaseWrapper", None)
    return getattr(backend, "_connection_pools", {})


def _check_on_checkout(pool: Any) -> None:
    """Makes a psycopg pool test each connection that it hands out. It has no public way to, once it exists."""
    if getattr(pool._check, "func", None) is not _check:
        pool._check = partial(_check, pool, pool._check or pool.check_connection)


def _check(pool: Any, check: Callable[[Any], None], connection: Any) -> None:
    try:
        check(connection)
    except Exception:
        # The others are likely dead too. The pool would find them one by one, with a longer pause after each.
        pool.check()
        raise


def cancel_stopped_queries(connection: Any, **signal: object) -> None:
    """PostgreSQL would run the query of a stopped job to its end, with its locks, even after a disconnect."""
    if connection.vendor == "postgresql" and _cancel_if_stopped not in connection.execute_wrappers:
        # It goes first, because the block of a user's wrapper removes the last.
        connection.execute_wrappers.insert(0, _cancel_if_stopped)


def _cancel_if_stopped(execute: Callable[..., object], sql: str, params: object, many: bool, context: Any) -> object:
    try:
        return execute(sql, params, many, context)
    except Stopped:
        with contextlib.suppress(context["connection"].Database.Error):
            context["cursor"].connection.cancel()
        raise


def forget_parent() -> None:
    """For a forked process, in which the connections share their sockets with the parent and pools have no threads."""
    for connection in of_this_thread():
        if connection.connection is not None and not (connection.vendor == "sqlite" and connection.is_in_memory_db()):
            _inherited.append(connection.connection)
            connection.connection = None
            _roll_back(connection)
    _inherited.extend(_pools().values())
    _pools().clear()
