"""Streams from real workers, on each executor."""

import asyncio
import itertools
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import fleet
from fleet.client.streams import chunk_sender
from fleet.client.streams.buffer import BUFFER_BYTES, HISTORY_ITEMS
from tests.support.servers import until

TASKS = """
    import itertools
    import time
    from concurrent.futures import ProcessPoolExecutor

    main = app.profile("main", budget=2, executor=EXECUTOR)

    def numbers(count=None, size=0, held=None):
        note("started", "redis" in sys.modules)
        number = None
        try:
            for number in itertools.islice(itertools.count(), count):
                yield [number, b"." * size] if size else number
                if number == held:
                    hold()
        finally:
            note("ended", number)

    async def awaited(count=None, size=0, held=None):
        try:
            for item in numbers(count, size, held):
                yield item
        finally:
            await asyncio.sleep(0.05)
            note("cleaned up")

    @main.task
    def paced(count):
        for number in numbers(count, held=0):
            yield number
            time.sleep(0.003)

    generator = awaited if EXECUTOR == "async" else numbers
    plain = main.task(generator, name="plain")
    tight = main.task(generator, name="tight", stream_buffer=10)
    timed = main.task(generator, name="timed", stream_buffer=10, timeout=0.5)
    unkept = main.task(generator, name="unkept", stream_buffer=10, keep_result=0, stream_timeout=0.5)
    patient = main.task(generator, name="patient", stream_buffer=10, stream_timeout=0.5)
    other = main.task(numbers if EXECUTOR == "async" else awaited, name="other")
"""


def load(project, executor="'thread'", url=None):
    return project.load(TASKS.replace("EXECUTOR", executor), url=url)


def stored_bytes(server):
    client, prefix = server.client, "fleet:{main}:"
    stored = client.hvals(prefix + "stream_data")
    return sum(client.hstrlen(prefix + "blobs", data[1:]) if data[:1] == b":" else len(data) for data in stored)


def task_waits(server):
    return any(b'"waits":true' in state for state in server.client.hvals("fleet:{main}:streams"))


def writes(server):
    return server.client.info("commandstats")["cmdstat_evalsha"]["calls"]


@pytest.mark.parametrize("executor", ["'process'", "'thread'", "'async'", "ProcessPoolExecutor(2)"])
def test_an_executor_streams_and_stops(project, server, executor):
    tasks = load(project, executor)
    worker = project.worker("--grace", "0.1")

    stream = tasks.plain.stream(3, held=1)
    assert [next(stream), next(stream)] == [0, 1], "an item does not wait for the next"
    assert project.notes("started")[0].details == [True], "the child has imported redis before its first job"
    project.release()
    assert list(stream) == [2]

    before = writes(server)
    assert list(tasks.plain.stream(5000)) == list(range(5000))
    assert writes(server) - before < 2000, "a fast generator's items share requests"
    assert list(tasks.other.stream(3)) == tasks.tight.call(30)[:3] == [0, 1, 2]
    assert stored_bytes(server) == 0

    ended, cleaned = len(project.notes("ended")), len(project.notes("cleaned up"))
    for _ in (stream := tasks.tight.stream()):
        until(lambda: task_waits(server))
        break
    assert stream.job.status() == "cancelled"
    project.noted("ended", ended + 1)
    if executor == "'async'":
        project.noted("cleaned up", cleaned + 1)
    # The processes of a user's executor hear of nothing but a cancel. They are killed for the rest.
    if "Pool" in executor:
        return

    with tasks.timed.stream() as stream, pytest.raises(fleet.TaskTimeout):
        stream.job.wait()
        list(stream)
    with tasks.tight.options(deadline=0.5).stream() as stream, pytest.raises(fleet.JobExpired):
        stream.job.wait()
        list(stream)

    stream = tasks.tight.stream()
    assert next(stream) == 0
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert stream.job.status() == "queued"
    with pytest.raises(fleet.StreamBroken, match="would repeat"):
        list(stream)


def test_a_reader_that_keeps_up_needs_no_request_for_an_item(project, server, proxy):
    tasks = load(project, url=proxy.url)
    project.worker()
    stream, requests = tasks.paced.stream(100), []
    assert next(stream) == 0
    proxy.lose = lambda request: requests.append(request) if b":stream_data" in request else None
    project.release()
    began = time.monotonic()
    assert list(stream) == list(range(1, 100))
    assert len(requests) < 15 + time.monotonic() - began


def test_a_slow_reader_slows_the_task_and_redis_holds_little(project, server):
    tasks = load(project)
    few, large = tasks.tight.stream(), tasks.plain.stream(size=200_000)
    project.worker()
    assert [next(few) for _ in range(25)] == list(range(25))
    few.close()
    assert project.noted("ended")[0].details[0] < 25 + 10

    for number in range(120):
        assert next(large) == [number, b"." * 200_000]
        if number % 40 == 39:
            until(lambda: task_waits(server))
            assert stored_bytes(server) < 3.2 * BUFFER_BYTES
    large.close()
    assert project.noted("ended", 2)[1].details[0] < 120 + 10
    assert stored_bytes(server) == 0

    stream = tasks.plain.stream(3, size=3_000_000)
    assert [len(data) for _, data in stream] == [3_000_000] * 3
    with pytest.raises(fleet.ResultNotKept):
        stream.job.result()


def test_streams_that_nobody_reads_free_their_slots(project):
    tasks = load(project)
    project.worker()
    unread, stalled = tasks.unkept.submit(), tasks.patient.submit(100)
    stream = stalled.stream()
    assert next(stream) == 0
    assert stalled.result(30) == list(range(100))
    assert list(stream) == list(range(1, 100))
    assert re.search(r"nobody read .* stream_timeout.* keep_result=0", unread.wait(30).error.message)


def test_readers_that_come_back_or_come_late(project, server):
    tasks = load(project)
    project.worker()
    job, count = tasks.plain.submit(5001, held=4999), 5000
    first = job.stream(timeout=30)
    assert list(itertools.islice(first, count)) == list(range(count))
    with pytest.raises(fleet.ResultTimeout):
        next(job.stream(start=count, timeout=0))
    with pytest.raises(fleet.StreamBroken, match=r"item 0 of .* is no longer kept"):
        next(job.stream())

    start = count - HISTORY_ITEMS
    code = f"from tasks import *; print(next(app.job({job.id!r}).stream(start={start})))"
    assert project.run("python", "-c", code).stdout == f"{start}\n"
    project.release()
    assert list(first) == [count]
    assert list(job.stream()) == list(range(count + 1))


def test_a_stream_may_be_closed_while_it_fetches_the_last_items(project):
    tasks = load(project)

    async def read():
        stream = await tasks.plain.aio.stream(3)
        project.worker()
        await stream.job.aio.wait(30)
        assert await anext(stream) == 0
        stream._reader.report_at = 0
        reading = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        await stream.aclose()
        with pytest.raises(fleet.StreamBroken, match="has been closed"):
            await asyncio.wait_for(reading, 10)

    asyncio.run(read())


def test_a_reader_that_exits_cancels_its_job(project):
    tasks = load(project)
    project.worker()
    done = project.run("python", "-c", "from tasks import *; s = plain.stream(); next(s); print(s.job.id)")
    assert (tasks.app.job(done.stdout).status(), done.stderr) == ("cancelled", "")


def test_lost_replies_and_connections_lose_and_repeat_nothing(project, server, proxy):
    tasks = load(project, url=proxy.url)
    project.worker(url=proxy.url)
    requests = itertools.count()
    proxy.lose = lambda request: "close" if b":stream_data" in request and next(requests) % 5 == 0 else None

    async def read():
        items = []
        async for item in tasks.tight.aio.stream(100):
            items.append(item)
            if item == 50:
                server.client.client_kill_filter(_type="pubsub")
        return items

    assert asyncio.run(read()) == list(range(100))
    assert proxy.lost > 5


def test_a_stream_outlasts_a_restart_of_redis(project, own_server):
    server = own_server("--appendonly", "yes", "--appendfsync", "always")
    tasks = load(project, url=server.url)
    project.worker(url=server.url)
    stream = tasks.tight.stream(40)
    assert next(stream) == 0
    tasks.app.backend.timeout = 0.2
    server.stop()
    restart = threading.Timer(0.6, server.start)
    restart.start()
    try:
        assert list(stream) == list(range(1, 40))
    finally:
        restart.join()


def fill(server, other_streams):
    """`other_streams` is how many bytes the profile's earlier streams are to count as."""
    server.client.hincrby("fleet:{main}:state", "streams:bytes", other_streams)
    server.client.config_set("maxmemory", 1)


@pytest.mark.parametrize(("size", "other_streams"), [(40_000, 0), (5_000, 10 * BUFFER_BYTES)])
def test_a_generator_that_nobody_reads_ends_on_a_full_redis(project, own_server, size, other_streams):
    tasks = load(project, url=(server := own_server()).url)
    job = tasks.tight.submit(30, size)
    fill(server, other_streams)
    tasks.app.run_one()
    assert [number for number, _ in job.result(0)] == list(range(30))


@pytest.mark.parametrize("then", ["a reader comes", "Redis has room"])
def test_items_that_no_result_will_hold_wait_for_a_full_redis(project, own_server, monkeypatch, then):
    monkeypatch.setattr(chunk_sender, "_POLL_SECONDS", 0.02)
    tasks = load(project, url=(server := own_server()).url)
    job = tasks.unkept.submit(7, 40_000)
    fill(server, 10 * BUFFER_BYTES)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(tasks.app.run_one)
        until(lambda: task_waits(server))
        assert job.status() == "running"
        if then == "Redis has room":
            server.client.config_set("maxmemory", 0)
            job.wait()
        assert [number for number, _ in job.stream()] == list(range(7))


@pytest.mark.parametrize("name", ["tight", "other"])
def test_a_job_that_runs_in_a_caller(project, server, name):
    tasks = load(project)
    stream = getattr(tasks, name).stream(3000, held=0)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(tasks.app.run_one)
        assert next(stream) == 0
        project.release()
        until(lambda: task_waits(server))
        assert project.notes("ended") == []
        stream.close()
    assert stream.job.status() == "cancelled"

    stream = getattr(tasks, name).stream(3000)
    tasks.app.run_one()
    assert list(stream) == list(range(3000))
