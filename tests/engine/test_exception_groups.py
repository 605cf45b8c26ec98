"""An error counts the same inside an ExceptionGroup, which is what a TaskGroup raises."""

import asyncio
from datetime import timedelta

import pytest

from fleet import Abort, Retry

pytestmark = pytest.mark.compat


class Rejected(ExceptionGroup):
    pass


def group(*errors):
    return ExceptionGroup("several", errors)


def failing(harness, error, **options):
    def fail():
        raise error

    return harness.app.profile("main", budget=1).task(fail, **options)


@pytest.mark.parametrize(
    ("error", "retry_on", "attempts", "reported"),
    [
        (group(ConnectionError()), OSError, 2, "ConnectionError"),
        (group(KeyError(), group(ConnectionError())), OSError, 2, "ConnectionError"),
        (group(KeyError(), ValueError()), OSError, 1, "KeyError"),
        (group(KeyError()), ExceptionGroup, 2, "KeyError"),
        (group(KeyError(), Retry()), OSError, 2, "Retry"),
        (group(ConnectionError(), Retry(), Abort()), OSError, 1, "Abort"),
        (group(Rejected("bad", [KeyError()])), Rejected, 2, "Rejected"),
        (Rejected("bad", [Abort()]), Exception, 1, "Abort"),
    ],
)
def test_retries(harness, error, retry_on, attempts, reported):
    info = failing(harness, error, retries=1, retry_delay=0, retry_on=retry_on).submit().wait()
    assert (info.state, info.attempts, info.error.type) == ("failed", attempts, reported)


def test_the_longest_wait_that_was_asked_for_is_kept(harness):
    failing(harness, group(Retry(after=5), Retry(after=timedelta(minutes=1)), Retry()), retries=1).submit()
    assert harness.drain() == 1
    harness.advance(59)
    assert harness.drain() == 0
    harness.advance(2)
    assert harness.drain() == 1


@pytest.mark.parametrize(("error", "breaker"), [(group(Abort()), "closed"), (group(Abort(), OSError()), "open")])
def test_only_other_errors_than_abort_count_against_the_breaker(harness, error, breaker):
    async def fail():
        raise error

    harness.app.profile("main", budget=1, breaker=True).task(fail).submit_many([()] * 10)
    harness.drain()
    assert harness.app.metrics()["main"].breaker == breaker


def test_on_error_and_the_log_name_the_errors_of_a_task_group(harness, caplog):
    seen = []

    async def fail(error):
        raise error

    @harness.app.profile("main", budget=1).task(on_error=lambda error, info: seen.append(error), retry_on=OSError)
    async def fetch():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fail(KeyError("page")))
            tasks.create_task(fail(ConnectionError(111, "refused")))

    job = fetch.submit()
    harness.drain()
    [error] = seen
    assert (type(error), error.errno) == (ConnectionError, 111)
    assert [type(each) for each in error.__cause__.exceptions] == [KeyError, ConnectionError]
    assert "failed: ConnectionError: [Errno 111] refused (with KeyError: 'page')" in caplog.messages[-1]
    assert "KeyError: 'page'" in job.info().error.traceback


def test_a_huge_group_still_reaches_on_error(harness):
    seen = []
    errors = (KeyError("x" * 1000) for _ in range(5000))
    job = failing(harness, group(*errors), on_error=lambda error, info: seen.append(error)).submit()
    harness.drain()
    assert type(seen[0]) is KeyError
    assert "4,996 more" in job.info().error.message
