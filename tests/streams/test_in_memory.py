"""Streams in the test kit and on memory://, where it is the reader that runs the job."""

import asyncio
import functools
import gc
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fleet
from fleet import Fleet
from fleet.client.streams.reader import Reader
from fleet.testing import Harness
from tests.support.servers import until

pytestmark = pytest.mark.compat


@dataclass
class Token:
    text: str


def declare(app, budget=2, **options):
    main, seen = app.profile("main", budget=budget), []

    def numbers(count):
        try:
            for number in itertools.islice(itertools.count(), count):
                seen.append(number)
                yield number
        except fleet.Stopped as stop:
            seen.append(stop.reason)
            raise

    async def awaited(count):
        for number in range(count):
            await asyncio.sleep(0)
            seen.append(number)
            yield number

    def flaky(count):
        attempt = fleet.current_job().attempt
        yield from [attempt] * (count if attempt == 1 else 2)
        if attempt == 1:
            raise KeyError("lost")

    tasks = {each.__name__: main.task(each, **options) for each in (numbers, awaited, flaky)}
    return SimpleNamespace(main=main, seen=seen, **tasks)


@pytest.fixture(params=["test kit", "memory://"])
def local(request):
    with Fleet("memory://") as app:
        if request.param == "memory://":
            yield app
        else:
            with Harness(app):
                yield app


async def read_all(stream):
    return [item async for item in stream]


@pytest.mark.parametrize("name", ["numbers", "awaited"])
def test_every_way_to_read(local, name):
    task = getattr(declare(local), name)
    assert list(task.stream(2)) == list(task.submit(2).stream()) == [0, 1]
    assert asyncio.run(read_all(task.aio.stream(2))) == asyncio.run(read_all(task.submit(2).aio.stream())) == [0, 1]
    assert list(task.options(priority=1).stream(0)) == []


@pytest.mark.parametrize("name", ["numbers", "awaited"])
def test_the_result_is_the_list_of_the_items(harness, name):
    task, items = getattr(declare(harness.app, stream_buffer=10), name), list(range(50))
    job = task.submit(50)
    assert job.result() == job.result() == task.call(50) == task.dispatch(50).result == items
    assert list(job.stream()) == items
    assert list(job.stream(start=47)) == items[47:]
    assert list(job.stream(start=60)) == []


def test_a_task_makes_an_item_only_when_the_test_asks_for_it(harness):
    tasks = declare(harness.app)
    stream = tasks.numbers.stream(3)
    assert (stream.job.status(), tasks.seen) == ("queued", [])
    assert (next(stream), stream.job.status(), tasks.seen, stream.position) == (0, "running", [0], 1)
    assert list(stream) == [1, 2]
    assert stream.job.result() == [0, 1, 2]


def by_break(stream):
    for _ in stream:
        break


def by_exception(stream):
    with pytest.raises(ZeroDivisionError):
        for number in stream:
            1 / number


def by_with(stream):
    with stream:
        next(stream)


@pytest.mark.parametrize("leave", [by_break, by_exception, by_with])
def test_leaving_cancels_the_job(local, leave):
    tasks = declare(local, budget=1)
    leave(stream := tasks.numbers.stream(None))
    assert stream.job.status() == "cancelled"
    until(lambda: tasks.seen == [0, "cancelled"])
    with pytest.raises(fleet.StreamBroken, match="has been closed"):
        next(stream)


def test_a_stream_that_is_collected_cancels_its_job(harness):
    stream = declare(harness.app).numbers.stream(None)
    job, stream.cycle = stream.job, stream
    del stream
    gc.collect()
    assert job.status() == "cancelled"


@pytest.mark.parametrize("how", ["break", "with", "cancelled while it reads", "cancelled while it submits"])
def test_leaving_on_an_event_loop_cancels_the_job(how):
    app = Fleet("memory://")
    tasks = declare(app)
    stream = tasks.numbers.options(delay=60 if "cancelled" in how else 0).aio.stream(None)

    async def leave():
        if how == "break":
            async for _ in stream:
                break
        elif how == "with":
            async with stream:
                await anext(stream)
        else:
            reading = asyncio.ensure_future(anext(await stream if "reads" in how else stream))
            await asyncio.sleep(0)
            reading.cancel()
        while "job" not in repr(stream) or await stream.job.aio.status() != "cancelled":
            await asyncio.sleep(0.01)
        while (await app.aio.metrics())["main"].in_flight:
            await asyncio.sleep(0.01)
        return stream.position

    with app:
        assert asyncio.run(asyncio.wait_for(leave(), 30)) == (0 if "cancelled" in how else 1)
        until(lambda: tasks.seen == ([] if "cancelled" in how else [0, "cancelled"]))


def test_a_cancellation_as_the_stream_is_entered_cancels_the_job(app, monkeypatch):
    async def cancelled(*args, **options):
        raise asyncio.CancelledError

    async def enter():
        with pytest.raises(asyncio.CancelledError):
            await stream.__aenter__()

    monkeypatch.setattr(Reader, "_read", cancelled)
    stream = declare(app).numbers.aio.stream(None)
    asyncio.run(enter())
    assert stream.job.wait(5).state == "cancelled"


@pytest.mark.parametrize("option", ["id", "unique"])
def test_a_stream_neither_cancels_a_job_that_others_share_nor_limits_its_result(harness, option):
    @harness.app.profile("main", budget=1).task
    def pages():
        yield from [bytes(600_000)] * 3

    async def leave():
        async with shared.aio.stream():
            pass

    shared = pages.options(**{option: "report"})
    job = shared.submit()
    shared.stream().close()
    asyncio.run(leave())
    assert job.status() == "queued"
    assert len(list(shared.stream())) == len(job.result()) == 3


def test_leaving_the_stream_of_a_job_lets_it_go_on(harness):
    job = declare(harness.app).numbers.submit(4)
    with job.stream() as stream:
        assert next(stream) == 0
    assert list(job.stream(start=stream.position)) == [1, 2, 3]
    assert job.status() == "succeeded"


def test_a_stream_that_is_open_at_the_end_of_a_test_is_cancelled():
    tasks = declare(app := Fleet("memory://"))
    with Harness(app):
        next(stream := tasks.numbers.submit(None).stream())
    until(lambda: tasks.seen == [0, "cancelled"])
    assert stream.position == 1


def test_a_failure_follows_the_items_before_it(harness):
    job = declare(harness.app).flaky.submit(2)
    for _ in "live", "late":
        stream = job.stream()
        assert [next(stream), next(stream)] == [1, 1]
        with pytest.raises(fleet.TaskFailed, match="KeyError") as raised:
            next(stream)
    assert "in flaky" in raised.value.traceback
    assert "generators.py" not in raised.value.traceback
    with pytest.raises(KeyError):
        list(job.stream(reraise=[KeyError]))


@pytest.mark.parametrize("delay", [0, 5])
def test_a_retry_after_items_were_read_is_an_error(harness, delay):
    stream = declare(harness.app, retries=1, retry_delay=delay).flaky.stream(1)
    assert next(stream) == 1
    with pytest.raises(fleet.StreamBroken, match="would repeat"):
        next(stream)
    assert stream.job.status() == "cancelled"


def test_a_retry_before_any_item_was_read_is_not_seen(harness):
    flaky = declare(harness.app, retries=1, retry_delay=0).flaky
    assert list(flaky.stream(0)) == [2, 2]
    job = flaky.submit(3)
    harness.run_one()
    assert list(job.stream()) == job.result() == [2, 2]


def test_the_reader_may_run_the_job_in_another_way(harness):
    tasks = declare(harness.app, stream_buffer=5)
    drained, first, second = (tasks.numbers.stream(count) for count in (20, 12, 2))
    harness.run_one()
    assert list(second) == [0, 1]
    assert (list(drained), list(first)) == (list(range(20)), list(range(12)))


def test_a_task_may_read_a_stream(harness):
    tasks = declare(harness.app)

    @tasks.main.task
    def doubled():
        yield from (2 * number for number in tasks.numbers.stream(3))

    assert list(doubled.stream()) == [0, 2, 4]


def test_as_a_step_its_value_is_the_list_of_its_items(fleet_harness):
    tasks = declare(fleet_harness(Fleet("memory://", max_payload=1000)).app, keep_result=0, stream_buffer=5)
    total = tasks.main.task(lambda numbers: sum(numbers), name="total")
    assert tasks.numbers.step(20).then(total).call() == 190
    with pytest.raises(fleet.TaskFailed, match="the value of a step, and are over the limit of 1,000 bytes"):
        tasks.numbers.step(None).then(total).call()


def test_items_that_nobody_reads_and_no_result_can_hold_fail_the_job(fleet_harness):
    harness = fleet_harness(Fleet("memory://", max_payload=1000))
    job = declare(harness.app, stream_buffer=10, retries=3).numbers.submit(None)
    with pytest.raises(fleet.TaskFailed, match=r"StreamNotRead.*too large to be kept"):
        job.result()
    assert job.info().attempts == 1
    items = []
    with pytest.raises(fleet.TaskFailed, match="StreamNotRead"):
        items.extend(job.stream())
    assert 5 < len(items) <= 10
    assert items == list(range(len(items)))


def test_a_task_that_keeps_no_result_still_streams(harness):
    numbers = declare(harness.app, keep_result=0).numbers
    job = numbers.submit(3)
    harness.drain()
    assert list(job.stream()) == list(numbers.stream(3)) == numbers.dispatch(3).result == [0, 1, 2]
    with pytest.raises(fleet.ResultNotKept):
        job.result()


def test_an_item_may_be_an_array_which_compares_by_element(harness):
    @harness.app.profile("main", budget=1).task
    def rows():
        yield from np.eye(2)

    assert [row.tolist() for row in rows.stream()] == [[1, 0], [0, 1]]


def test_each_item_is_copied_as_it_is_yielded(harness):
    def tokens() -> Iterator[Token]:
        token = Token("")
        for token.text in "ab":
            yield token

    task = harness.app.profile("main", budget=1).task(tokens)
    assert list(harness.app.job(task.submit().id).stream()) == task.call() == [Token("a"), Token("b")]


def test_an_item_that_cannot_be_encoded_fails_the_job_with_no_retry(harness):
    closed = []

    def bad():
        try:
            yield 1
            yield object()
        finally:
            closed.append(True)

    stream = harness.app.profile("main", budget=1).task(bad, retries=2, retry_delay=0).stream()
    assert next(stream) == 1
    with pytest.raises(fleet.TaskFailed, match="EncodeError: an item of bad"):
        next(stream)
    assert closed == [True]


@pytest.mark.parametrize(("returned", "advice"), [("value", "yield it"), ("step", r"write task\.step")])
def test_a_value_that_a_generator_returns_is_not_lost_silently(harness, returned, advice):
    tasks = declare(harness.app)

    def returns():
        yield 1
        return tasks.numbers.step(1) if returned == "step" else 0

    stream = tasks.main.task(returns, retries=1, retry_delay=0).stream()
    assert next(stream) == 1
    with pytest.raises(fleet.TaskFailed, match=f"EncodeError: .* would be lost; {advice}"):
        next(stream)


@pytest.mark.parametrize("name", ["numbers", "awaited"])
@pytest.mark.parametrize("is_async", [False, True])
def test_hooks_and_decorators_surround_the_whole_generator(harness, name, is_async):
    tasks = declare(harness.app)
    function = getattr(tasks, name).function

    async def awaited_wrapper(count):
        return function(count)

    @harness.app.around_job
    def hook(job):
        tasks.seen.append("before")
        tasks.seen.append((yield))

    wrapper = awaited_wrapper if is_async else functools.wraps(function)(lambda count: function(count))
    assert list(tasks.main.task(wrapper, name="wrapped").stream(2)) == [0, 1]
    assert tasks.seen == ["before", 0, 1, [0, 1]]


def test_a_task_that_is_no_generator(harness):
    echo = harness.app.profile("main", budget=1).task(lambda value: value, name="echo")
    assert list(echo.stream([1, 2])) == [1, 2]
    with pytest.raises(fleet.StreamBroken, match="task echo is no generator"):
        list(echo.stream("ab"))
    with pytest.raises(fleet.JobNotFound):
        list(harness.app.job("main:none").stream())
    with pytest.raises(fleet.ConfigError, match="start must be at least 0"):
        echo.submit([]).stream(start=-1)
    with pytest.raises(fleet.ResultTimeout, match="clock need to advance"):
        next(echo.options(delay=5).stream([]))


def test_the_manual(monkeypatch, capsys):
    monkeypatch.setenv("FLEET_URL", "memory://")
    page, names = (Path(__file__).parents[2] / "docs/guides/streams.md").read_text(), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    names["app"].close()
    assert capsys.readouterr().out.split() == ["ONE", "AT", "A", "TIME"]
