"""Results that are taken in order come in batches, and look the same as when each is read by itself."""

import asyncio
import threading
import time
import weakref

import pytest

import fleet
from fleet.client import read_ahead, result_watcher
from fleet.store import jobs as stored_jobs
from fleet.store import keys
from fleet.transport import durability
from tests.support.servers import until
from tests.support.stores import fail, succeed


@pytest.fixture
def main(store):
    """Stands in for a worker."""
    return store(budget=200)


@pytest.fixture
def task(app, main, monkeypatch):
    monkeypatch.setattr(read_ahead, "_GOOD_SECONDS", 3600)
    app.backend.environment.lua_modules = keys.SET_CLOCK
    yield app.profile("main", budget=200).task(lambda: None, name="a")
    # A read mark that came late would meet the next test's profile, which has no set clock.
    until(lambda: all(thread.name != "fleet-before-exit" for thread in threading.enumerate()))


@pytest.fixture
def reads(monkeypatch):
    """For each read of outcomes, how many were read ahead."""
    counts, collect = [], stored_jobs.collect_up_to

    def counting(*arguments):
        collected = yield from collect(*arguments)
        counts.append(len(collected.successes))
        return collected

    monkeypatch.setattr(stored_jobs, "collect_up_to", counting)
    return counts


def finish(main, task, values, keep=3600):
    """Ends the next jobs with these values. None fails a job."""
    encode, values = task.definition.codec.encode, list(values)
    for start in range(0, len(values), 200):
        batch = values[start : start + 200]
        ends = zip(main.claim(len(batch)), batch, strict=True)
        main.exchange(settle=[fail(job) if it is None else succeed(job, keep, encode(it, "")) for job, it in ends])


async def awaited(jobs):
    return [await job.aio.result(30) for job in jobs]


async def gathered(jobs):
    return await asyncio.gather(*(job.aio.result(30) for job in jobs))


@pytest.mark.parametrize(
    "read",
    [
        lambda jobs: [job.result() for job in jobs],
        lambda jobs: asyncio.run(awaited(jobs)),
        lambda jobs: asyncio.run(gathered(jobs)),
    ],
    ids=["blocking", "awaited", "gathered"],
)
def test_many_results_take_few_requests(main, task, reads, read):
    jobs = [*task.submit_many([()] * 900), *(task.options(priority=-1).submit() for _ in range(100))]
    finish(main, task, range(1000))
    assert read(jobs) == list(range(1000))
    assert len(reads) < 100
    assert max(reads) <= stored_jobs.MAX_COLLECT


def test_nothing_is_read_ahead_for_one_result_or_for_handles_that_are_gone(main, task, reads):
    jobs = task.submit_many([()] * 30)
    finish(main, task, range(30))
    assert [jobs[n].result() for n in (20, 10, 0)] == [20, 10, 0]
    second, third = jobs[1], weakref.ref(jobs[2])
    del jobs
    assert (second.result(), third(), set(reads)) == (1, None, {0})


def test_failures_retries_and_cancels_are_never_out_of_date(main, task):
    jobs = task.submit_many([()] * 7)
    finish(main, task, [0, 1, 2, None, 4])
    assert [job.result() for job in jobs[:3]] == [0, 1, 2]
    main.revive(jobs[3].id.partition(":")[2])
    assert jobs[5].cancel()
    finish(main, task, [6, 3])
    assert [job.result() for job in jobs[3:5]] == [3, 4]
    with pytest.raises(fleet.JobCancelled):
        jobs[5].result()
    assert jobs[6].wait().state == "succeeded"


def test_a_result_that_was_read_ahead_is_gone_when_its_time_is_up(main, task, reads):
    jobs = task.submit_many([()] * 4)
    finish(main, task, [0, 1])
    finish(main, task, [2, 3], keep=0.05)
    assert ([job.result() for job in jobs[:2]], reads[-1]) == ([0, 1], 2)
    main.advance(50)
    time.sleep(0.05)
    for job in jobs[2:]:
        with pytest.raises(fleet.JobNotFound):
            job.result()


@pytest.mark.parametrize(("size", "most"), [(20_000, 13), (100_000, 6), (200_000, 0)])
def test_large_results_are_read_ahead_only_so_far_and_count_as_read_once_returned(main, task, reads, size, most):
    jobs, values = task.submit_many([()] * 40), [bytes([n]) * size for n in range(40)]
    finish(main, task, values)
    assert [job.result() for job in jobs[:20]] == values[:20]
    assert most // 2 <= max(reads) <= most
    assert until(lambda: (count := main.size("read")) >= 20 and count) == 20


@pytest.mark.parametrize(("value", "had_replica", "expected"), [(1, False, 0), ("x" * 600, False, 1), (1, True, 1)])
def test_a_call_reads_once_at_most_and_trusts_a_message_only_without_replicas(
    app, main, task, reads, server, monkeypatch, value, had_replica, expected
):
    monkeypatch.setattr(result_watcher, "_NEW_JOB_SECONDS", 60)
    monkeypatch.setattr(result_watcher, "POLL_SECONDS", 3600)
    monkeypatch.setattr(durability, "OVERDUE_SECONDS", 3600)

    async def call():
        waiting = asyncio.create_task(task.aio.call())
        await asyncio.to_thread(until, lambda: main.size("queue") and server.client.pubsub_shardchannels())
        finish(main, task, [value])
        return await waiting

    # The first wait begins the subscription, whose start can cost the next wait a read.
    assert [asyncio.run(call()) for _ in range(2)] == [value] * 2
    app.backend.connections.server.topology.last(None).has_had_replicas = had_replica
    reads.clear()
    assert (asyncio.run(call()), len(reads)) == (value, expected)


def test_outcomes_do_not_reach_the_listeners_of_format_1(app, server):
    """One that waits in another database of the server hears the same channels, and takes only text."""
    with server.client.pubsub() as channels:
        channels.ssubscribe("fleet:{main}:ended", app.backend.keys("main").endings)
        app.profile("main", budget=1).task(lambda: "text", name="job").dispatch()
        message = until(lambda: channels.get_message(ignore_subscribe_messages=True))
    assert (message["channel"], message["data"][-4:]) == (b"fleet:{main}:endings", b"text")


def test_a_unique_job_does_not_follow_itself(main, task, reads):
    jobs = [task.options(unique=f"u{n}").submit() for n in range(3)]
    finish(main, task, range(3))
    assert ([job.result(30) for job in jobs], max(reads)) == ([0, 1, 2], 1)
