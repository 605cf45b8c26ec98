import asyncio
import multiprocessing
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

import fleet
from fleet import Fleet
from tests.support.servers import until

ECHO = """
    from dataclasses import dataclass
    main = app.profile("Main", budget=32, executor="thread")

    @dataclass
    class Point:
        x: int

    @main.task
    def echo(value, *, suffix=None):
        return value if suffix is None else (value, suffix)

    @main.task
    def move(point: Point) -> Point:
        return Point(point.x + 1)

    @main.task(keep_result=0)
    def quiet(value):
        return value

    @main.task
    def gated(value):
        hold()
        return value

    @main.task
    def fail():
        raise KeyError("no such thing")
"""


def test_submit_call_and_read_back(project):
    tasks = project.load(ECHO)
    job = tasks.echo.submit({(1, 2): b"x"}, suffix={3})
    assert job.status() == "queued"
    with pytest.raises(fleet.ResultTimeout):
        job.result(timeout=0.05)
    project.worker()
    assert job.result(timeout=20) == ({(1, 2): b"x"}, {3})
    assert job.result(timeout=0) == tasks.app.job(job.id).result()
    info = job.info()
    assert (info.state, info.task, info.attempts, info.error) == ("succeeded", "echo", 1, None)
    assert info.submitted_at <= info.started_at <= info.finished_at
    assert tasks.move.call(tasks.Point(1)) == tasks.Point(2)
    assert [job.result(20) for job in tasks.echo.submit_many((n,) for n in range(50))] == list(range(50))
    assert tasks.echo(5) == 5
    assert tasks.app.metrics()["MAIN"].succeeded == 52


def test_a_failure_carries_the_remote_error(project):
    tasks = project.load(ECHO)
    project.worker()
    with pytest.raises(fleet.TaskFailed) as caught:
        tasks.fail.call()
    assert (caught.value.type, caught.value.message) == ("KeyError", "'no such thing'")
    assert 'raise KeyError("no such thing")' in caught.value.traceback
    assert tasks.app.job(caught.value.job_id).status() == "failed"


def test_keep_result_0_stores_no_value(project):
    tasks = project.load(ECHO)
    job = tasks.quiet.submit("secret")
    project.burst()
    assert job.wait(5).state == "succeeded"
    with pytest.raises(fleet.ResultNotKept):
        job.result()


def test_by_name_without_the_code(project, app):
    project.load(ECHO)
    with pytest.raises(fleet.UnknownProfile, match="start a worker"):
        app.submit("main", "echo", args=(1,))
    project.worker()
    until(app.metrics)
    assert app.submit("MAIN", "echo", args=(1,), kwargs={"suffix": 2}).result(20) == (1, 2)
    with pytest.raises(fleet.UnknownProfile, match="did you mean 'main'"):
        app.submit("mian", "echo")
    with pytest.raises(fleet.BadArguments, match="must be a tuple"):
        app.submit("main", "echo", args="abc")
    for job_id in ("main:nosuchjob", "other:nosuchjob", "nonsense", None):
        with pytest.raises(fleet.JobNotFound):
            app.job(job_id).result()


def test_aio_twins_work_on_one_loop_after_another(project):
    tasks = project.load(ECHO)
    project.worker()

    async def use():
        job = await tasks.echo.aio.submit(1)
        jobs = await tasks.echo.aio.submit_many([(2,), (3,)])
        by_name = await tasks.app.aio.submit("main", "echo", (4,))
        values = [await each.aio.result(20) for each in (job, *jobs, by_name)]
        assert (await job.aio.wait()).state == await job.aio.status() == "succeeded"
        assert (await tasks.app.aio.metrics())["main"].budget == 32
        return [*values, await tasks.echo.aio.call(5)]

    assert asyncio.run(use()) == asyncio.run(use()) == [1, 2, 3, 4, 5]


def test_a_cancelled_wait_disturbs_no_other(project):
    tasks = project.load(ECHO)
    project.worker()

    async def use():
        job = await tasks.gated.aio.submit(7)
        first, second = (asyncio.create_task(job.aio.result()) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        project.release()
        return await second

    assert asyncio.run(use()) == 7


def test_a_thousand_waiting_callers_share_a_few_connections(project, server):
    tasks = project.load(ECHO)
    before = len(server.client.client_list())

    async def on_a_loop():
        return await asyncio.gather(*(tasks.echo.aio.call(n) for n in range(700)))

    with ThreadPoolExecutor(301) as threads:
        looped = threads.submit(asyncio.run, on_a_loop())
        threaded = threads.map(tasks.echo.call, range(300))
        until(lambda: tasks.app.metrics()["main"].queued == 1000)
        connections = len(server.client.client_list()) - before
        project.worker()
        assert (looped.result(), list(threaded)) == (list(range(700)), list(range(300)))
    assert connections <= 17


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_processes_get_their_own_connections(project):
    tasks = project.load(ECHO)
    project.worker()
    assert tasks.echo.call("parent") == asyncio.run(tasks.echo.aio.call("parent"))

    def in_child(n):
        assert [tasks.echo.call((n, i)) for i in range(30)] == [(n, i) for i in range(30)]
        assert asyncio.run(tasks.echo.aio.call(n)) == n

    children = [multiprocessing.get_context("fork").Process(target=in_child, args=(n,)) for n in range(4)]
    for child in children:
        child.start()
    in_child("parent")
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 4
    assert tasks.app.metrics()["main"].submitted == 2 + 5 * 31


def test_importing_an_app_opens_no_connection(project, server):
    project.load(ECHO)
    before = server.client.info("stats")["total_connections_received"]
    done = project.run("python", "-c", "import sys, tasks; print('redis' in sys.modules)")
    assert done.stdout == "False\n"
    assert server.client.info("stats")["total_connections_received"] == before


def test_producers_racing_max_queue(project):
    tasks = project.load("""
        @app.profile("main", budget=1, max_queue=100).task
        def job(): ...

        def race():
            hold()
            accepted = 0
            for _ in range(100):
                try:
                    accepted += bool(job.submit())
                except fleet.QueueFull:
                    pass
            print(accepted)
    """)
    racers = [project.start("python", "-c", "import tasks; tasks.note('up'); tasks.race()") for _ in range(6)]
    project.noted("up", 6)
    project.release()
    assert [racer.wait() for racer in racers] == [0] * 6
    metrics = tasks.app.metrics()["main"]
    assert (sum(int(racer.log) for racer in racers), metrics.queued, metrics.shed) == (100, 100, 500)


def test_submit_many_says_which_jobs_got_in(app):
    task = app.profile("main", budget=1, max_queue=1500).task(lambda n: n, name="job")
    with pytest.raises(fleet.QueueFull) as caught:
        task.submit_many([(n,) for n in range(4000)])
    metrics = app.metrics()["main"]
    assert (len(caught.value.accepted), caught.value.shed) == (metrics.queued, metrics.shed) == (1500, 2500)
    assert task.submit_many([]) == []


def test_bad_arguments_fail_at_submit_and_queue_nothing(app):
    @app.profile("main", budget=1).task
    def resize(path, size=1): ...

    for call, error, message in [
        (lambda: resize.submit(), fleet.BadArguments, "missing a required argument: 'path'"),
        (lambda: resize.submit(1, sise=2), fleet.BadArguments, "sise"),
        (lambda: resize.submit(1, object()), fleet.EncodeError, "argument 'size' of resize"),
        (lambda: resize.submit(path=b"x" * 2**24), fleet.PayloadTooLarge, "argument 'path'"),
        (lambda: resize.submit_many([(1,), "ab"]), fleet.BadArguments, "item 1: give a tuple"),
        (lambda: resize.submit_many([(1,), (1, 2, 3)]), fleet.BadArguments, "item 1"),
        (lambda: app.submit("main", "resize"), fleet.BadArguments, "path"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert app.metrics()["main"].submitted == 0


def plain(): ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: app.profile("a", budget=0), "budget must be at least 1"),
        (lambda app: app.profile("a", budget="4"), "whole number"),
        (lambda app: app.profile("a"), "needs a budget"),
        (lambda app: app.profile("a", budjet=4), "did you mean 'budget'"),
        (lambda app: app.profile("a", budget=1, executor="threads"), "did you mean 'thread'"),
        (lambda app: app.profile("a", budget=1, lease=float("nan")), "number of seconds"),
        (lambda app: app.profile("a}{b", budget=1), "letters, digits"),
        (lambda app: [app.profile(name, budget=1) for name in "aA"], "declared twice"),
        (lambda app: app.profile("a", budget=1).task(keep_results=1)(plain), "did you mean 'keep_result'"),
        (lambda app: app.profile("a", budget=1).task(stream_buffer=0)(plain), "stream_buffer must be at least 1"),
        (lambda app: app.profile("a", budget=1).task(lambda: 1), "name="),
        (lambda app: list(map(app.profile("a", budget=1).task, [plain, plain])), "already has a task"),
        (lambda app: Fleet(name_space="a"), "did you mean 'namespace'"),
    ],
)
def test_bad_declarations(declare, message):
    with pytest.raises(fleet.ConfigError, match=message):
        declare(Fleet("memory://"))


@pytest.mark.parametrize("lease", [0, -1, timedelta(0)])
def test_a_lease_of_zero_or_less_falls_back(lease):
    with pytest.warns(fleet.FleetWarning, match="using 30s") as caught:
        assert Fleet("memory://").profile("a", budget=1, lease=lease).settings.lease == 30
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:6379",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2/x@127.0.0.1",
        "redis://user:1?hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1/zero",
        "redis://:hunter2@",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(fleet.ConfigError, match="Redis URL") as caught:
        Fleet(url)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


def test_namespaces_are_apart(app, server):
    app.profile("main", budget=1).task(plain).submit()
    with Fleet(server.url, "other") as other:
        assert other.metrics() == {}


def test_memory_url_runs_the_same_scripts():
    with Fleet("memory://") as app:
        task = app.profile("main", budget=1, max_queue=1).task(plain)
        assert asyncio.run(task.aio.submit()).status() == "queued"
        with pytest.raises(fleet.QueueFull):
            task.submit()


def test_wrong_arguments_are_type_errors_in_the_users_code(tmp_path):
    source = textwrap.dedent("""
        from collections.abc import AsyncIterator, Iterator
        from typing import Any, assert_type
        import fleet
        from fleet import AsyncStream, Fleet, Job, Step, Stream

        vision = Fleet().profile("vision", budget=1)

        @vision.task
        def ocr(path: str) -> str: return path

        @vision.task(keep_result=5)
        async def fetch(n: int) -> bytes: return b""

        @vision.task
        def words(options: dict[str, Any]) -> Iterator[str]: yield ""

        @vision.task(stream_buffer=5)
        async def pages(n: int) -> AsyncIterator[bytes]: yield b""

        @vision.task
        def maybe_later(n: int) -> Step[bytes] | bytes: return fetch.step(n) if n else b""

        @vision.task
        async def later(n: int) -> Step[bytes]: return fetch.step(n)

        async def use() -> None:
            assert_type(words.stream({}), Stream[str])
            assert_type(words.call({}), list[str])
            assert_type(words({}), Iterator[str])
            assert_type(pages.submit(1).stream(start=2), Stream[bytes])
            assert_type(pages.aio.options(priority=1).stream(1), AsyncStream[bytes])
            assert_type(maybe_later.call(1), bytes)
            assert_type(later.submit(1), Job[bytes])
            pages.stream("a")  # wrong
            fetch.stream(1)  # wrong
            assert_type(ocr.submit("a"), Job[str])
            assert_type(ocr("a"), str)
            assert_type(next(ocr.map(["a"], ordered=False)), str)
            assert_type(next(ocr.options(priority=1).map(["a"], return_exceptions=True)), str | fleet.TaskFailed)
            assert_type(await anext(fetch.aio.map([1])), bytes)
            assert_type(fleet.gather([ocr.submit("a")]), list[str])
            assert_type(await anext(fleet.aio.as_completed([ocr.submit("a")])), Job[str])
            ocr.map([1])  # wrong
            ocr.map(["a"], ["b"])  # wrong
            fetch.aio.map(["a"])  # wrong
            assert_type(fetch.call(1), bytes)
            assert_type(await fetch(1), bytes)
            assert_type(await (await fetch.aio.submit(n=1)).aio.result(), bytes)
            ocr.submit(1)  # wrong
            ocr.call()  # wrong
            await fetch.aio.submit("a")  # wrong
            vision.task(keep_results=5)  # wrong
    """)
    (tmp_path / "user.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "user.py"]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert flagged == {n for n, line in enumerate(source.split("\n"), 1) if "# wrong" in line}, output
