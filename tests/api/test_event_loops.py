"""`.aio` calls that share requests, on loops that block, close and fork."""

import asyncio
import contextvars
import gc
import multiprocessing
import time

import psutil
import pytest
import uvloop

import fleet
from fleet import Fleet
from fleet.client import shared_submits
from fleet.transport import scripts
from tests.support.servers import until

request_id = contextvars.ContextVar("request_id")


def echo(value):
    return value


def declare(app, **settings):
    """Returns a task whose next `.aio` submit borrows a connection, as all but a process's first few do."""
    task = app.profile("main", budget=1, **settings).task(echo)
    task.submit("first").cancel()
    return task


async def together(*calls):
    return await asyncio.gather(*calls, return_exceptions=True)


def queued(app, server):
    """The argument of each job, in the order of the queue."""
    ids = [entry.split()[1].decode() for entry in server.client.zrange("fleet:{main}:queue", 0, -1)]
    return [app.job(f"main:{each}").arguments()[0][0] for each in ids]


def script_calls(server):
    return server.client.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]


@pytest.mark.compat
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_gathered_submits_share_requests_and_keep_their_order(app, server, run):
    task, before = declare(app), script_calls(server)
    jobs = run(together(*map(task.aio.submit, range(1200))))
    assert script_calls(server) - before < 6
    assert queued(app, server) == list(range(1200))
    assert [jobs[n].arguments()[0] for n in (0, 1, 1199)] == [[0], [1], [1199]]


def test_each_caller_has_its_own_refusal_hooks_and_context(app, server):
    errors, ends = [], []

    @app.on_submit
    def tag(submission):
        submission.headers["request"] = request_id.get()
        try:
            yield
        except fleet.QueueFull:
            ends.append(request_id.get())

    profile = app.profile("main", budget=1, max_queue=4, key_max_queue=2)
    task = profile.task(echo, on_error=lambda error, info: errors.append(error))

    async def submit(name):
        request_id.set(name)
        return await task.aio.options(key=name[0]).submit(name)

    names = ["a1", "a2", "a3", "b1", "c1", "c2"]
    got = dict(zip(names, asyncio.run(together(*map(submit, names))), strict=True))
    assert queued(app, server) == ["a1", "a2", "b1", "c1"]
    assert all(got[name].headers() == {"request": name} for name in ("a1", "a2", "b1", "c1"))
    assert str(got["a3"]) == "the queue of a key in profile 'main' is full, so the job was shed"
    assert str(got["c2"]) == "the queue of profile 'main' is full, so the job was shed"
    until(lambda: len(errors) == 2)
    assert (set(errors), sorted(ends), app.metrics()["main"].shed) == ({got["a3"], got["c2"]}, ["a3", "c2"], 2)


def test_jobs_keep_their_own_options(app, server):
    aio = declare(app).aio
    ways = [aio, aio.options(priority=5), aio.options(delay=3600), aio.options(unique="one")] * 3
    jobs = asyncio.run(together(*(way.submit(n) for n, way in enumerate(ways))))
    assert queued(app, server)[:3] == [1, 5, 9]
    assert [job.status() for job in jobs] == ["queued", "queued", "delayed", "queued"] * 3
    assert len(set(jobs[3::4])) == 1


def test_each_call_that_an_open_breaker_turns_away_is_counted(app, server):
    task = declare(app, breaker=fleet.Breaker(min_calls=1, cooldown=3600))
    with pytest.raises(fleet.TaskFailed):
        task.profile.task(int, name="fail").dispatch("no number")
    errors = asyncio.run(together(*map(task.aio.call, range(5))))
    assert ({type(error) for error in errors}, app.metrics()["main"].rejected) == ({fleet.CircuitOpen}, 5)


def test_a_cancelled_submit_takes_no_other_with_it(app, server):
    task = declare(app)

    async def main():
        submits = [asyncio.create_task(task.aio.submit(n)) for n in range(5)]
        await asyncio.sleep(0)
        for cancelled in (submits[0], submits[2]):
            cancelled.cancel()
        return [type(each) for each in await together(*submits)]

    assert asyncio.run(main()) == [asyncio.CancelledError, fleet.Job, asyncio.CancelledError, fleet.Job, fleet.Job]
    # The first was on its way already.
    assert [n for n in queued(app, server) if n] == [1, 3, 4]


def test_shared_requests_whose_replies_are_lost_make_each_job_once(proxy, server):
    with Fleet(proxy.url, timeout=60) as app:
        task, sha = declare(app), scripts.load("push").sha
        fates = iter(["close", None, "close", "close"])
        proxy.lose = lambda request: next(fates, None) if sha in request else None
        asyncio.run(together(*map(task.aio.submit, range(50))))
        assert (queued(app, server), proxy.lost) == (list(range(50)), 3)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("fate", [None, "close"])
def test_a_loop_that_blocks_for_longer_than_the_timeout_fails_no_submit(proxy, server, run, fate):
    with Fleet(proxy.url) as app:
        task, fates = declare(app), iter([fate])
        app.backend.timeout = 1
        proxy.lose = lambda request: next(fates, None)

        async def block():
            time.sleep(1.05)

        *jobs, _ = run(together(task.aio.submit(1), task.aio.submit(2), block()))
        app.backend.timeout = 60
        assert ([type(job) for job in jobs], queued(app, server)) == ([fleet.Job] * 2, [1, 2])


def test_a_loop_that_waits_for_many_kinds_of_job_can_still_submit_by_blocking(app):
    task = declare(app)

    async def block():
        return task.submit("blocking")

    for _ in range(20):
        jobs = asyncio.run(together(*(task.aio.options(priority=n).submit(n) for n in range(12)), block()))
        assert {type(job) for job in jobs} == {fleet.Job}


def test_a_submit_that_came_late_in_an_outage_gets_its_own_timeout(proxy, server):
    with Fleet(proxy.url) as app:
        task = declare(app)
        app.backend.timeout, proxy.lose = 1.5, lambda request: "close" if b"doomed" in request else None

        async def late():
            await asyncio.sleep(1.1)
            return await task.aio.submit("late")

        doomed, job = asyncio.run(together(task.aio.submit("doomed"), late()))
        assert (type(doomed), type(job)) == (fleet.Unavailable, fleet.Job)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_loops_that_end_with_submits_under_way_leave_nothing_behind(app, server):
    task = declare(app)

    async def leave():
        await task.aio.submit(0)
        submits = [asyncio.create_task(task.aio.submit(n)) for n in range(3)]
        await asyncio.sleep(0)
        return len(submits)

    before = psutil.Process().num_fds()
    for _ in range(30):
        asyncio.run(leave())
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda loop, context: None)
        loop.run_until_complete(leave())
        loop.close()

    def is_clean():
        gc.collect()
        return not (shared_submits._lines or shared_submits._going_alone)

    until(is_clean)
    assert psutil.Process().num_fds() <= before + 20
    assert asyncio.run(task.aio.submit(1)).status() == task.submit(2).status() == "queued"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_submits_are_under_way(app, server):
    task = declare(app)

    async def fork():
        child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(task.aio.submit("child")))
        child.start()
        child.join(60)
        return child.exitcode

    assert asyncio.run(together(task.aio.submit("a"), task.aio.submit("b"), fork()))[2] == 0
    assert sorted(queued(app, server)) == ["a", "b", "child"]
