"""On memory:// there is no worker, so waiting for a job runs it, and a wait that could never end says why."""

import asyncio
import os
import threading

import pytest

from fleet import Fleet, JobExpired, ResultTimeout, TaskFailed, TaskTimeout, current_job
from fleet.admin.profiles import override_settings
from tests.support.servers import until


@pytest.fixture
def app():
    with Fleet("memory://") as app:
        yield app


@pytest.mark.compat
def test_every_kind_of_wait_runs_the_job(app):
    main, other = app.profile("main", budget=2), app.profile("other", budget=1)
    double = other.task(lambda x: x * 2, name="double", aliases=["twice"])
    unrelated = other.task(lambda: None, name="unrelated")

    @main.task(retries=1, retry_delay=0.05)
    def flaky():
        assert current_job().attempt == 2
        return double.call(2)

    @main.task
    async def nested(depth):
        return await nested.aio.call(depth - 1) if depth else await double.aio.call(3)

    async def awaited():
        job = await double.aio.submit(4)
        many = await asyncio.gather(*(double.aio.call(number) for number in range(3)))
        return await job.aio.result(), many, await nested.aio.call(1)

    assert (double.call(1), flaky.call(), nested.call(1)) == (2, 4, 6)
    assert double.options(delay=0.05, domain="canary").submit(5).result(timeout=30) == 10
    assert app.submit("other", "twice", [6]).result() == 12
    assert double.submit(1).wait().state == "succeeded"
    assert asyncio.run(awaited()) == (8, [0, 2, 4], 6)
    left = unrelated.submit()
    assert (main.task(lambda: 1, name="one").call(), left.status()) == (1, "queued")
    with pytest.raises(TaskFailed, match="TypeError"):
        double.call(None)
    with pytest.raises(ResultTimeout, match="did not end within"):
        double.options(delay=3600).submit(1).result(timeout=0.05)


def test_a_wait_that_could_never_end_says_why(app):
    main = app.profile("main", budget=1)
    one = main.task(lambda: 1, name="one")
    refused = app.submit("main", "changed", [1])
    main.task(lambda: 1, name="changed")

    with pytest.raises(ResultTimeout, match="this app has no task 'missing' in profile 'main'"):
        app.submit("main", "missing").result()
    with pytest.raises(ResultTimeout, match="its task cannot take its arguments"):
        refused.result()
    assert one.options(delay=0.3).step().then(one.step()).call() == 1
    app.backend.run(override_settings(app.backend, "main", {"paused": True}, ()))
    with pytest.raises(ResultTimeout, match="profile 'main' is paused"):
        one.call()
    with pytest.raises(ResultTimeout, match="profile 'main' is paused"):
        app.profile("other", budget=1).task(lambda: one.step(), name="returns").step().call()


def test_a_wait_outlasts_a_job_that_another_thread_runs(app):
    main, started, go = app.profile("main", budget=1), threading.Event(), threading.Event()
    held = main.task(lambda: (started.set(), go.wait(30))[1], name="held").submit()
    behind = main.task(lambda: 1, name="behind").submit()
    thread = threading.Thread(target=app.run_one)
    thread.start()
    assert started.wait(30)
    with pytest.raises(ResultTimeout, match="did not end within"):
        behind.result(timeout=0.4)
    go.set()
    assert (behind.result(), held.result()) == (1, True)
    thread.join()


def test_a_job_in_a_child_is_stopped_on_time_and_uses_the_same_redis(project):
    tasks = project.load(
        """
        main = app.profile("main", budget=2)

        @main.task
        def size(data):
            return len(data)

        @main.task(timeout=60)
        def timed():
            return os.getpid(), size.call(bytes(200_000)), size.submit(b"ab").id

        @main.task(timeout=0.1)
        def endless():
            hold()
        """,
        url="memory://",
    )
    pid, called, submitted = tasks.timed.call()
    assert (pid != os.getpid(), called, tasks.app.job(submitted).result()) == (True, 200_000, 2)
    with pytest.raises(TaskTimeout):
        tasks.endless.call()
    slots = [tasks.main.acquire(), tasks.main.acquire()]
    with pytest.raises(JobExpired):
        tasks.size.options(deadline=0.1).call(b"")
    for slot in slots:
        slot.release()


def test_an_awaited_job_goes_on_when_the_wait_times_out(app):
    go = asyncio.Event()

    @app.profile("main", budget=1).task
    async def held():
        await go.wait()
        return current_job().attempt

    async def wait_twice():
        job = await held.aio.submit()
        with pytest.raises(ResultTimeout, match="did not end within"):
            await job.aio.result(timeout=0.2)
        go.set()
        return await job.aio.result()

    assert asyncio.run(wait_twice()) == 1


@pytest.mark.parametrize("way", ["call", "awaited call", "dispatch"])
def test_a_start_hook_may_use_tasks(app, way):
    """The hook's wait runs other jobs, and must not wait for the hook in order to run those of its profile."""
    first, main, last = (app.profile(name, budget=1) for name in ("a", "b", "c"))
    setting, loaded = first.task(lambda: 4, name="a").step().then(last.task(lambda n: n + 1, name="a")), []
    warm_up, read = main.task(lambda: 5, name="warm_up"), main.task(lambda: loaded[0], name="read")

    async def load_awaited():
        loaded.append(await setting.aio.call())

    def load():
        loaded.append(setting.call() if way == "call" else warm_up.dispatch().result)

    main.on_child_start(load_awaited if way == "awaited call" else load)
    results = []
    # A dispatch does not overtake a queued job.
    use = (lambda: read.dispatch().result) if way == "dispatch" else read.call
    threading.Thread(target=lambda: results.append(use()), daemon=True).start()
    assert until(lambda: results) == [5]
