"""What jobs and hooks need in a process that uses Django, whether or not the app uses `fleet.contrib.django`.

Import this only once something else has imported `django.db`.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db.backends.signals import connection_created
from django.utils import timezone, translation

from fleet.executor import django_connections, django_threads
from fleet.executor.django_threads import OrmThread
from fleet.model.current import CurrentJob
from fleet.model.definitions import JobHook


def around(hooks: Sequence[JobHook]) -> list[JobHook]:
    """The app's around_job hooks, between two of Django's.

    The outer one looks after the hooks' own queries. The inner one lets them see a task's missing commit as its error.
    """
    return [around_job, *hooks, _around_task] if hooks else [around_job]


def around_job(job: CurrentJob) -> object:
    if job.in_caller:
        return _around_task(job)
    if settings.configured:
        translation.deactivate()
        timezone.deactivate()
    return _around_coroutine() if job.is_async else _around_function()


@cache
def _follow_connections() -> None:
    """A child does this at its first plain job, which is the only kind that Stopped is raised in."""
    connection_created.connect(django_connections.cancel_stopped_queries)
    for connection in django_connections.of_this_thread():
        django_connections.cancel_stopped_queries(connection)


def _around_function() -> Iterator[None]:
    _follow_connections()
    # A plain task may return a coroutine, or run one itself.
    with django_connections.owned(keep=True), OrmThread(keep=True):
        yield


async def _around_coroutine() -> AsyncIterator[None]:
    async with OrmThread(keep=True):
        with django_connections.owned_by_coroutine():
            yield


def _around_task(job: CurrentJob) -> object:
    """For connections that may be in use already."""
    return (_around_coroutine_task if job.is_async else _around_plain_task)(keep=not job.in_caller)


def _around_plain_task(*, keep: bool) -> Iterator[None]:
    with django_connections.joining_test(), django_connections.borrowed(keep=keep), OrmThread(keep=keep):
        yield


async def _around_coroutine_task(*, keep: bool) -> AsyncIterator[None]:
    async with _borrowing(keep=keep) if django_threads.has_thread() else OrmThread(keep=keep):
        yield


# For code that must know of a missing commit before the job ends. They raise it as their block ends.
plain_task = contextmanager(_around_plain_task)
coroutine_task = asynccontextmanager(_around_coroutine_task)


@asynccontextmanager
async def _borrowing(*, keep: bool) -> AsyncIterator[None]:
    borrowed = django_connections.borrowed(keep=keep)
    await sync_to_async(borrowed.__enter__)()
    try:
        yield
    except BaseException as error:
        await sync_to_async(borrowed.__exit__)(type(error), error, error.__traceback__)
        raise
    await sync_to_async(borrowed.__exit__)(None, None, None)


def call(function: Callable[..., object], *args: object, keep: bool) -> object:
    """Gives a function that is not a task the same care. If it returns a coroutine, so does this."""
    with django_connections.owned(keep=keep), OrmThread(keep=keep):
        result = function(*args)
    return _awaited(result, keep=keep) if inspect.iscoroutine(result) else result


async def _awaited(coroutine: Coroutine[Any, Any, object], *, keep: bool) -> object:
    async with OrmThread(keep=keep):
        return await coroutine


def forget_parent() -> None:
    django_connections.forget_parent()
    django_threads.forget_parent()
