"""Large requests and replies on a slow link. Only silence makes Fleet give up."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import fleet
from fleet import Fleet
from tests.support.servers import until

MIB = 1024 * 1024

SIZED = """
    main = app.profile("main", budget=4, executor="thread")

    @main.task
    def make(size):
        return bytes(size)

    @main.task
    def measure(data):
        return len(data)
"""


@pytest.mark.parametrize("way", ["blocking", "aio"])
def test_a_large_job_is_sent_once(project, proxy, way):
    tasks = project.load(SIZED, url=proxy.url)
    tasks.measure.submit(b"")
    # The upload takes longer than the timeout, with all that is allowed for buffers.
    tasks.app.backend.timeout, proxy.rate, data = 2, 400_000, bytes(2 * MIB)
    job = tasks.measure.submit(data) if way == "blocking" else asyncio.run(tasks.measure.aio.submit(data))
    assert proxy.sent < 3 * MIB
    proxy.rate = None
    project.burst()
    assert job.result(30) == 2 * MIB


def test_a_large_job_is_fetched_once(project, proxy):
    tasks = project.load(SIZED)
    job = tasks.measure.submit(bytes(15 * MIB))
    proxy.rate = 2_000_000
    project.worker(url=proxy.url)
    assert (job.result(60), job.info().attempts) == (15 * MIB, 1)
    assert proxy.received < 20 * MIB


@pytest.mark.compat
def test_a_large_result_is_read_once_and_holds_up_no_other(project, proxy):
    tasks = project.load(SIZED)
    large, small = tasks.make.submit(10 * MIB), tasks.make.submit(1)
    project.burst()
    with Fleet(proxy.url) as app, ThreadPoolExecutor() as threads:
        proxy.rate = 200_000

        async def both():
            first, second = (asyncio.ensure_future(app.job(job.id).aio.result(0)) for job in (large, small))
            assert await second == bytes(1)
            return await first

        reading = threads.submit(asyncio.run, both())
        until(lambda: proxy.received > 100_000)
        assert app.job(small.id).result(30) == bytes(1)
        assert proxy.received < 9 * MIB
        proxy.rate = 5_000_000
        assert reading.result() == bytes(10 * MIB)
    assert proxy.received < 11 * MIB


def test_a_link_that_stalls_in_a_large_request_is_given_up(own_server):
    redis = own_server()
    with Fleet(redis.url) as app:
        task = app.profile("main", budget=1).task(len)
        task.submit(b"")
        app.backend.timeout = 0.5
        with redis.frozen(), ThreadPoolExecutor() as threads:
            data = bytes(15 * MIB)
            for sent in [threads.submit(task.submit, data), threads.submit(asyncio.run, task.aio.submit(data))]:
                assert isinstance(sent.exception(), fleet.Unavailable)
