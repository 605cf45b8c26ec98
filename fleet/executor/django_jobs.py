"""What jobs and hooks need in a process that uses Django, whether or not the app uses `fleet.contrib.django`.

Import this only once something else has imported `django.db`.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.utils import timezone, translation

from fleet.executor import django_connections, django_threads
from fleet.executor.django_threads import OrmThread, run_in_caller
from fleet.model.current import CurrentJob

__all__ = ["around_job", "call", "forget_parent", "run_in_caller"]


def around_job(job: CurrentJob) -> object:
    """The outermost around_job hook."""
    if job.in_caller:
        return _around_coroutine_in_caller() if job.is_async else _around_function_in_caller()
    if settings.configured:
        translation.deactivate()
        timezone.deactivate()
    return _around_coroutine() if job.is_async else _around_function()


def _around_function() -> Iterator[None]:
    # A plain task may return a coroutine, or run one itself.
    with django_connections.owned(keep=True), OrmThread(keep=True):
        yield


async def _around_coroutine() -> AsyncIterator[None]:
    async with OrmThread(keep=True):
        with django_connections.owned_by_coroutine():
            yield


def _around_function_in_caller() -> Iterator[None]:
    with django_connections.joining_test(), django_connections.borrowed(), OrmThread(keep=False):
        yield


async def _around_coroutine_in_caller() -> AsyncIterator[None]:
    async with _borrowing() if django_threads.caller_has_thread() else OrmThread(keep=False):
        yield


@asynccontextmanager
async def _borrowing() -> AsyncIterator[None]:
    borrowed = django_connections.borrowed()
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
