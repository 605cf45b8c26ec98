"""A wait that could never end raises Deadlock in one of the waiters, and any other wait is left alone."""

import asyncio
import contextvars
import importlib
import multiprocessing
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from chaos.topologies import Cluster
from fleet import Deadlock, Fleet, TaskFailed, as_completed, current_job, gather, group
from fleet.client.deadlocks import monitor, search
from fleet.client.deadlocks.waits import jobs_on_this_thread
from fleet.store import waits, work
from tests.support.servers import until

QUICK = {"LONG_WAIT_SECONDS": 0.02, "CHECK_SECONDS": 0.02, "_FAST_CHECK_SECONDS": 0.02, "_PAUSE_PER_CPU_SECOND": 2}
QUICK_WORKERS = f"""
        from fleet.client.deadlocks import monitor
        vars(monitor).update({QUICK}, WORKER_SECONDS=0.1)
"""
# Twice as many checks as it takes to confirm a deadlock.
ENOUGH_CHECKS = 10


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    for name, value in QUICK.items():
        monkeypatch.setattr(monitor, name, value)


@pytest.fixture
def memory():
    with Fleet("memory://") as app:
        yield app


def checks_made(app):
    return app.backend.connections.deadlocks._checks


def let_checks_pass(app):
    enough = checks_made(app) + ENOUGH_CHECKS
    until(lambda: checks_made(app) >= enough, what="more checks")


def checks_in_redis(app, profile):
    return [each.wait.check for each in app.backend.run(waits.holders(app.backend.keys(profile))) if each.wait]


def let_workers_check(app, profile, waiters):
    until(lambda: len(checks_in_redis(app, profile)) == waiters, what="the waits to be noted")
    enough = max(checks_in_redis(app, profile)) + ENOUGH_CHECKS
    until(lambda: min(checks_in_redis(app, profile), default=enough) >= enough, what="more checks")


def failures(jobs):
    return [info.error for info in (job.wait(60) for job in jobs) if info.error]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, replicas=0, node_timeout=60) as cluster:
        yield cluster


def test_of_two_shards_that_wait_for_each_other_one_job_fails(cluster, project):
    assert len({cluster.primary_of(f"{{{name}}}").port for name in "abc"}) == 3
    project.url = cluster.url
    tasks = project.load(
        QUICK_WORKERS
        + """
        left, right = app.profile("a", budget=1), app.profile("b", budget=2, executor="async")
        above = app.profile("c", budget=1, executor="thread")
        on_left, on_right = left.task(lambda: 1, name="on_left"), right.task(lambda: 2, name="on_right")

        @left.task
        def from_left():
            note("began")
            hold()
            return on_right.call()

        @right.task
        async def from_right():
            note("began")
            await asyncio.to_thread(hold)
            return await asyncio.gather(on_left.aio.call(), on_left.aio.call())

        @above.task
        def behind():
            return on_left.submit().wait().state.value
        """
    )
    project.worker("-p", "a")
    project.worker("-p", "b", "-p", "c")
    jobs = [tasks.from_left.submit(), tasks.from_right.submit(), tasks.from_right.submit()]
    project.noted("began", 3)
    behind = tasks.behind.submit()
    let_workers_check(tasks.app, "c", 1)
    project.release()

    [error] = failures(jobs)
    assert (error.type, behind.result(30)) == ("Deadlock", "succeeded")
    assert "can never start: the whole budget of profile" in error.message
    assert "Return a flow" in error.message
    until(lambda: not any(node.client.keys("*:waits") for node in cluster.nodes), what="the records to go")


def test_workers_whose_slots_all_wait_are_given_time_if_there_may_be_an_autoscaler(project, server):
    tasks = project.load(
        QUICK_WORKERS
        + """
        main = app.profile("main", budget=100, executor="thread")
        inner = main.task(lambda: 1, name="inner")

        @main.task
        def outer():
            note("began")
            hold()
            return inner.call()
        """
    )
    project.worker("--slots", 3)
    jobs = [tasks.outer.submit() for _ in range(3)]
    project.noted("began", 3)
    server.client.hset("{fleet}:metrics:main", "updated_at", server.client.time()[0])
    project.release()
    for _ in range(2):
        let_workers_check(tasks.app, "main", 3)
    assert {job.status() for job in jobs} == {"running"}

    server.client.hset("{fleet}:metrics:main", "updated_at", 0)
    [error] = failures(jobs)
    assert "every slot of every worker of profile 'main' is held by a job that waits" in error.message


@pytest.mark.parametrize(("budget", "size"), [(5, 2_000_000), (2, 1)])
def test_a_blocking_wait_in_a_coroutine_holds_up_the_other_jobs_of_its_child(project, budget, size):
    """With room in the budget, the inner job is sent to the very child whose loop is blocked."""
    tasks = project.load(
        QUICK_WORKERS
        + f"""
        main = app.profile("main", budget={budget})

        @main.task
        async def inner(data):
            return len(data)

        @main.task
        async def beside():
            note("beside")
            await asyncio.to_thread(hold)

        @main.task
        async def outer():
            return inner.call(bytes({size}))
        """
    )
    project.worker("--slots", 5)
    beside = tasks.beside.submit()
    project.noted("beside")
    with pytest.raises(TaskFailed, match=r"Deadlock: .* blocks the event loop.*\.aio"):
        tasks.outer.submit().result(30)
    project.release()
    assert (beside.result(30), tasks.inner.call(b"ab")) == (None, 2)
    until(lambda: tasks.app.metrics()["main"].succeeded == 3, what="the inner job to end")


def test_a_blocking_wait_holds_up_the_other_jobs_on_a_callers_loop(app):
    main, began = app.profile("main", budget=2), asyncio.Event()

    @main.task
    async def beside():
        began.set()
        await asyncio.Event().wait()

    @main.task
    async def outer():
        with main.slot():
            pass

    async def run():
        other = asyncio.create_task(beside.aio.dispatch())
        await began.wait()
        with pytest.raises(TaskFailed, match="Deadlock: no slot can ever come free"):
            await outer.aio.dispatch()
        other.cancel()

    asyncio.run(run())
    until(lambda: not app.metrics()["main"].in_flight, what="the slots to come free")


def test_a_record_goes_with_its_lease(app, server):
    main = app.profile("main", budget=1)
    keys, record = app.backend.keys("main"), waits.WaitRecord(1, 1, [], 0, 0)
    with main.slot():
        [lease] = app.backend.connections.deadlocks.slots
        app.backend.run(waits.note(keys, {lease: record}))
        app.backend.run(waits.note(keys, {lease._replace(token=1): None, lease._replace(id="other"): record}))
        app.backend.run(work.maintain(keys, domain=""))
        assert server.client.hkeys(keys.named("waits")) == [lease.id.encode()]
    app.backend.run(work.maintain(keys, domain=""))
    assert not server.client.exists(keys.named("waits"))


@pytest.mark.parametrize("where", ["memory", "harness"])
def test_each_cause_is_named(where, request):
    app = request.getfixturevalue(where)
    app = getattr(app, "app", app)
    main, keyed = app.profile("main", budget=1), app.profile("keyed", budget=5, key_budget=1)
    one = main.task(lambda: 1, name="one")
    outer = main.task(lambda: one.call(), name="outer")
    itself = main.task(lambda: app.job(current_job().id).result(), name="itself")
    same_key = keyed.task(lambda depth: depth and same_key.call(depth - 1), name="same_key", key=lambda depth: "k")
    through = keyed.task(lambda: one.call(), name="through")
    dispatches = main.task(lambda: through.dispatch().result, name="dispatches")

    with pytest.raises(TaskFailed, match=r"Deadlock: job main:\w+ can never start: the whole budget of profile 'main'"):
        outer.call()
    with pytest.raises(TaskFailed, match="its key's whole key_budget in profile 'keyed'"):
        same_key.call(1)
    with pytest.raises(TaskFailed, match="jobs are waiting for each other"):
        itself.call()
    with pytest.raises(TaskFailed, match="the whole budget of profile 'main'"):
        dispatches.call()
    with main.slot(), pytest.raises(Deadlock, match="the whole budget of profile 'main'"):
        one.call()
    assert one.call() == 1


WAYS = {
    "gather": lambda one, items: gather([one.submit(0), one.submit(1)], return_exceptions=True),
    "as_completed": lambda one, items: list(as_completed([one.submit(0), one.submit(1)])),
    "map": lambda one, items: list(one.map(range(3))),
    "map at a full queue": lambda one, items: list(one.map(range(100))),
    "map with no job": lambda one, items: (one.submit_many([(0,)] * 5), list(one.map([1]))),
    "stream": lambda one, items: list(items.stream()),
    "flow": lambda one, items: group(one.step(n).then(one) for n in range(30)).on_failure(one).call(),
}


@pytest.mark.parametrize("where", ["app", "memory", "harness"])
def test_every_way_to_wait(where, request):
    app = request.getfixturevalue(where)
    app = getattr(app, "app", app)

    def run(number, way):
        profile = app.profile(f"p{number}", budget=1, max_queue=5)
        one = profile.task(lambda value: value, name="one")

        @profile.task
        def items():
            yield 1

        with pytest.raises(TaskFailed, match=f"Deadlock: .* the whole budget of profile 'p{number}'"):
            profile.task(lambda: WAYS[way](one, items), name="outer").dispatch()

    for number, way in enumerate(WAYS):
        run(number, way)


def test_a_flow_is_stuck_once_none_of_its_steps_can_start(app):
    main, other = app.profile("main", budget=1), app.profile("other", budget=1)
    here, there = main.task(lambda: 1, name="here"), other.task(lambda: 1, name="there")
    returns = other.task(lambda: here.step(), name="returns")
    outer = main.task(lambda: group([here.step(), there.step(), returns.step()]).call(), name="outer")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(outer.dispatch)
        for _ in range(2):
            let_checks_pass(app)
            assert not waiter.done()
            until(lambda: app.run_one(other), what="a step")
        assert type(waiter.exception(30).__cause__) is Deadlock


def test_a_slot_that_waits_for_a_slot(app):
    main = app.profile("main", budget=1)

    async def nested():
        async with main.slot(), main.slot():
            pass

    with main.slot(), pytest.raises(Deadlock, match="no slot can ever come free"), main.slot():
        pass
    with pytest.raises(Deadlock, match="no slot can ever come free"):
        asyncio.run(nested())
    with main.slot(wait=10) as slot:
        assert not slot.lost


async def with_gather(call):
    await asyncio.gather(call(), call())


async def with_group(call):
    async with asyncio.TaskGroup() as group:
        group.create_task(call())


async def with_wait(call):
    [task], _ = await asyncio.wait([asyncio.create_task(call())])
    task.result()


async def with_semaphore(call):
    async def limited(semaphore):
        async with semaphore:
            await call()

    async with asyncio.TaskGroup() as group:
        for semaphore in [asyncio.Semaphore()] * 3:
            group.create_task(limited(semaphore))


async def under_timeout(call):
    async with asyncio.timeout(600):
        await call()


async def under_wait_for(call):
    await asyncio.wait_for(call(), 600)


async def beside_other_work(call):
    other = asyncio.create_task(asyncio.Event().wait())
    await call()
    other.cancel()


async def first_of_two(call):
    await asyncio.wait([asyncio.create_task(call()), asyncio.Future()], return_when=asyncio.FIRST_COMPLETED)


@pytest.mark.compat
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_coroutine_is_stuck_only_if_it_does_nothing_but_wait(app, loop):
    stuck = [with_gather, with_group, with_wait, with_semaphore]
    free, raised = [under_timeout, under_wait_for, beside_other_work, first_of_two], set()

    def job_that_waits(way):
        profile = app.profile(way.__name__, budget=1)
        inner = profile.task(lambda: 1, name="inner")

        @profile.task
        async def outer():
            try:
                await way(inner.aio.call)
            except* Deadlock:
                raised.add(way)

        return asyncio.create_task(outer.aio.dispatch())

    async def run():
        tasks = {way: job_that_waits(way) for way in stuck + free}
        await asyncio.wait([tasks[way] for way in stuck], timeout=30)
        await asyncio.to_thread(let_checks_pass, app)
        assert not any(tasks[way].done() for way in free)

    with asyncio.Runner(loop_factory=importlib.import_module(loop).new_event_loop) as runner:
        runner.run(run())
    until(lambda: not any(each.in_flight for each in app.metrics().values()), what="the slots to come free")
    assert raised == set(stuck)


@pytest.mark.parametrize("way", ["timeout", "deadline", "other thread", "slow", "acquired"])
def test_nobody_fails_while_one_holder_could_go_on(app, way):
    main = app.profile("main", budget=2)
    inner = main.task(lambda: 1, name="inner")
    has_slot, is_full, go, awaited = threading.Event(), threading.Event(), threading.Event(), []

    @main.task
    def other():
        awaited.append(job := inner.options(**{"deadline": 600} if way == "deadline" else {}).submit())
        is_full.set()
        if way == "other thread":
            pool.submit(contextvars.copy_context().run, job.wait)
        elif way != "slow":
            job.wait(600 if way == "timeout" else None)
        assert go.wait(30)

    def acquired():
        slot = main.acquire()
        other()
        slot.release()

    def wait_in_slot():
        with main.slot():
            has_slot.set()
            assert is_full.wait(30)
            return inner.call()

    with ThreadPoolExecutor(3) as pool:
        waiter = pool.submit(wait_in_slot)
        assert has_slot.wait(30)
        holder = pool.submit(acquired if way == "acquired" else other.dispatch)
        assert is_full.wait(30)
        let_checks_pass(app)
        awaited[0].cancel()
        go.set()
        holder.result(30)
        until(lambda: app.drain() >= 0 and waiter.done(), what="the waiter to end")
    assert waiter.result() == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_that_a_job_has_forked_is_not_that_job(app):
    @app.profile("main", budget=1).task
    def forks():
        process = multiprocessing.get_context("fork").Process(target=lambda: os._exit(len(jobs_on_this_thread())))
        process.start()
        process.join(30)
        return len(jobs_on_this_thread()), process.exitcode

    assert forks.dispatch().result == (1, 0)


def test_a_holder_that_has_stopped_checking_confirms_nothing(app):
    main = app.profile("main", budget=2)
    inner, keys, frozen = main.task(lambda: 1, name="inner"), app.backend.keys("main"), main.acquire()
    [holder] = app.backend.run(waits.holders(keys))

    def note(check):
        record = waits.WaitRecord(check, 1, [waits.Obstacle("main", "budget")], 7, 0)
        app.backend.run(waits.note(keys, {holder.lease: record}))

    def wait_in_slot():
        with main.slot():
            inner.call()

    note(1)
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(wait_in_slot)
        let_checks_pass(app)
        assert not waiter.done()
        checks = iter(range(2, 10_000))
        until(lambda: note(next(checks)) or waiter.done(), what="the error")
    assert type(waiter.exception()) is Deadlock
    frozen.release()


def test_short_waits_and_callers_that_hold_nothing_are_not_checked(app, server, monkeypatch):
    main = app.profile("main", budget=2)
    inner = main.task(lambda: 1, name="inner")
    outer = main.task(lambda: inner.call(), name="outer")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(inner.call)
        until(lambda: app.backend.connections.results._watches, what="the wait")
        assert app.backend.connections.deadlocks._task is None
        assert (app.drain(), waiter.result(30)) == (1, 1)

        monkeypatch.setattr(monitor, "LONG_WAIT_SECONDS", 600)
        waiter = pool.submit(outer.dispatch)
        let_checks_pass(app)
        assert not server.client.keys("*:waits")
        assert (app.drain(), waiter.result(30).result) == (1, 1)


def test_the_circles_are_those_that_lead_nowhere_else():
    chance = random.Random(1)
    for _ in range(300):
        edges = {node: chance.sample(range(9), chance.choice([0, 1, 1, 1, 1, 2, 2])) for node in range(9)}
        ahead = {node: frozenset(search._reachable(edges, [node])) for node in edges}
        expected = {its for node, its in ahead.items() if edges[node] and all(node in ahead[each] for each in its)}
        found = list(search._closed_components(edges))
        assert (len(found), set(map(frozenset, found))) == (len(expected), expected)
