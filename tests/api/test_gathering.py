"""`gather` and `as_completed` wait for many jobs at once."""

import asyncio
import threading
import time

import pytest

import fleet
from fleet.client import gathering, result_watcher, waiters
from fleet.client.job import Safeguards
from fleet.store import jobs as stored_jobs
from fleet.transport.plans import pause
from tests.support.servers import until
from tests.support.stores import fail, succeed

both = pytest.mark.parametrize(
    "gather", [fleet.gather, lambda *args, **options: asyncio.run(fleet.aio.gather(*args, **options))], ids=["", "aio"]
)


@pytest.fixture
def task(harness):
    return harness.app.profile("main", budget=1).task(lambda n: 6 // n, name="a", retries=0)


@pytest.fixture
def main(store):
    """Stands in for a worker."""
    return store(budget=200)


@pytest.fixture
def remote(app, main):
    return app.profile("main", budget=200).task(lambda: None, name="a")


@pytest.fixture
def reads(monkeypatch):
    """How many ids each read of outcomes asked for."""
    counts, collect = [], stored_jobs.collect_up_to
    monkeypatch.setattr(stored_jobs, "collect_up_to", lambda *args: counts.append(len(args[1])) or collect(*args))
    return counts


def finish(main, task, values):
    encoded = [task.definition.codec.encode(value, "") for value in values]
    main.exchange(settle=[succeed(job, value=it) for job, it in zip(main.claim(len(encoded)), encoded, strict=True)])


@both
def test_gather_gives_the_values_in_order(harness, task, gather):
    other = harness.app.profile("other", budget=1).task(lambda: "text", name="b")
    first, last = task.submit(1), task.options(priority=1).submit(2)
    flows = [fleet.group([]).submit(), task.step(3).then(task).submit()]
    given = [first, other.submit(), last, harness.app.job(first.id), *flows]
    assert (gather(iter(given)), gather([])) == ([6, "text", 3, 6, [], 3], [])
    assert sorted(job.id for job in fleet.as_completed(given)) == sorted({job.id for job in given})


@both
def test_gather_raises_the_first_failure_without_waiting_for_the_rest(harness, task, gather):
    late, failing = task.options(delay=60).submit(1), task.submit(0)
    with pytest.raises(fleet.TaskFailed):
        gather([late, failing])
    with pytest.raises(ZeroDivisionError):
        gather([late, failing], reraise=[ZeroDivisionError])
    with pytest.raises(fleet.JobNotFound):
        gather([late, harness.app.job("nowhere:x")])
    with pytest.raises(fleet.BadArguments, match="not str"):
        gather([late.id])
    harness.advance(60)
    value, failure = gather([late, failing], return_exceptions=True)
    assert (value, failure.job_id) == (6, failing.id)


def test_as_completed_gives_jobs_in_the_order_of_their_ends(task, reads):
    async def listed(jobs):
        return [job async for job in fleet.aio.as_completed(jobs)]

    for take in (lambda jobs: list(fleet.as_completed(jobs)), lambda jobs: asyncio.run(listed(jobs))):
        jobs = [task.options(priority=n).submit(n) for n in range(24)]
        assert take(jobs) == jobs[::-1]
    assert sum(reads) < 24 * 24 / 2


@both
def test_a_timeout_still_reads_every_job_once_and_cancels_none(main, remote, gather):
    jobs = remote.submit_many([()] * 3)
    finish(main, remote, [1, 2])
    assert gather(jobs[:2], 0) == [1, 2]
    with pytest.raises(fleet.ResultTimeout, match=f"1 of 3 jobs did not end within 20ms; the first is {jobs[2].id}"):
        gather(jobs, 0.02)
    with pytest.raises(fleet.ResultTimeout):
        (ended := []).extend(fleet.as_completed(jobs, 0))
    assert (ended, jobs[2].status()) == (jobs[:2], "queued")


def read_slowly(monkeypatch, seconds):
    """Each request reads one job."""

    def slowly(*arguments, plan=stored_jobs.collect_up_to):
        yield pause(seconds)
        return (yield from plan(*arguments))

    monkeypatch.setattr(stored_jobs, "MAX_COLLECT", 1)
    monkeypatch.setattr(stored_jobs, "collect_up_to", slowly)


def test_a_timeout_does_not_cut_short_the_reading_of_jobs_that_have_ended(main, remote, monkeypatch):
    jobs = remote.submit_many([()] * 80)
    finish(main, remote, range(80))
    monkeypatch.setattr(result_watcher, "FIRST_READ_SECONDS", 1)
    read_slowly(monkeypatch, 0.02)
    assert fleet.gather(jobs, 0) == list(range(80))


def test_a_caller_that_comes_just_after_the_deadline_gets_the_value(main, remote, monkeypatch):
    job = remote.submit()
    finish(main, remote, [1])
    read_slowly(monkeypatch, 0.15)
    job._safeguards = Safeguards(remote.definition, None, time.monotonic() - 0.1)
    assert fleet.gather([job]) == [1]


def test_one_result_is_not_held_up_by_a_wait_for_many(main, remote, reads, monkeypatch):
    other, *jobs = remote.submit_many([()] * 1000)
    finish(main, remote, [1])
    read_slowly(monkeypatch, 0.01)
    with gathering.Completions(jobs, None, holds_values=True):
        until(lambda: reads)
        assert other.result() == 1
    assert len(reads) < 900


def test_a_caller_that_comes_during_a_read_waits_for_the_large_value(app, main, remote, monkeypatch):
    def collect(keys, ids, largest, *rest, plan=stored_jobs.collect_up_to):
        is_sent.set()
        while not any(type(each) is waiters.JobWaiter for each in watches["main"][0].waiters[ids[0]]):
            yield pause(0.005)
        yield pause(0.001 if largest else result_watcher.FIRST_READ_SECONDS + 0.1)
        return (yield from plan(keys, ids, largest, *rest))

    job, is_sent, watches = remote.submit(), threading.Event(), app.backend.connections.results._watches
    finish(main, remote, [bytes(200_000)])
    monkeypatch.setattr(result_watcher, "FIRST_READ_SECONDS", 1)
    monkeypatch.setattr(stored_jobs, "collect_up_to", collect)
    with gathering.Completions([job], None, holds_values=True):
        assert is_sent.wait(30)
        assert job.result(0) == bytes(200_000)


def test_jobs_at_hand_with_one_id_in_two_profiles_are_told_apart(harness, task):
    other = harness.app.profile("other", budget=1).task(lambda: "text", name="b")
    for first in fleet.as_completed([task.options(id="x").submit(1)]):
        for second in fleet.as_completed([other.options(id="x").submit()]):
            assert fleet.gather([first, second]) == [6, "text"]


def test_many_results_take_few_requests(main, remote, reads):
    jobs = remote.submit_many([()] * 1000)
    for start in range(0, 1000, 200):
        finish(main, remote, range(start, start + 200))
    assert fleet.gather(jobs) == sorted(job.result() for job in fleet.as_completed(jobs)) == list(range(1000))
    assert len(reads) < 30


def test_as_completed_holds_only_so_many_values_and_no_failure(main, remote, monkeypatch):
    monkeypatch.setattr(gathering, "_MOST_HELD_BYTES", 1000)
    jobs, values = remote.submit_many([()] * 5), [bytes(size) for size in (200_000, 900, 901, 902)]
    finish(main, remote, values)
    main.exchange(settle=map(fail, main.claim()))
    assert fleet.gather(jobs[:4]) == values
    held = {job: bool(job._early) for job in fleet.as_completed(jobs)}
    assert [held[job] for job in jobs] == [False, True, True, False, False]
    assert not any(job._early for job in jobs)


def test_jobs_whose_message_was_lost_are_polled_in_turn(app, main, remote, monkeypatch, reads):
    monkeypatch.setattr(result_watcher, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(result_watcher, "_MOST_POLLED", 2)
    monkeypatch.setattr(app.backend.keys("main"), "endings", b"fleet:{main}:elsewhere")
    jobs, got = [*remote.options(priority=-1).submit_many([()] * 6), remote.submit()], []
    threading.Thread(target=lambda: got.append(next(fleet.as_completed(jobs))), daemon=True).start()
    until(lambda: reads[-3:] == [2, 2, 2])
    finish(main, remote, [1])
    assert until(lambda: got) == [jobs[-1]]


def test_deadlines_and_fallbacks_apply_while_redis_is_away(own_server):
    server = own_server()
    with fleet.Fleet(server.url) as app:
        task = app.profile("main", budget=1).task(lambda n: n, name="a", deadline=0.2, fallback=lambda n: -n)
        jobs = [task.submit(1), task.submit(2)]
        with server.frozen():
            assert fleet.gather(jobs) == [-1, -2]
