"""`task.map` is lazy and bounded, and leaves nothing behind."""

import asyncio
import gc
import itertools
import signal
import sqlite3
import threading
import time
import weakref

import pytest

import fleet
from fleet.client import mapping
from fleet.client.wait_modes import start_in_background
from fleet.store import jobs as stored_jobs
from fleet.store import step_values
from fleet.transport.plans import pause
from tests.support.servers import until
from tests.support.stores import fail, succeed

EMPTY = {"dedup", "dedup_times", "timings"}


def inverse(n, numerator=6):
    return numerator // n


@pytest.fixture
def task(harness):
    return harness.app.profile("main", budget=2).task(inverse, retries=0)


@pytest.fixture
def main(store):
    """Stands in for a worker. Its clock starts at the real time, which the map's own scripts go by."""
    main = store(budget=4)
    main.advance(round(time.time() * 1000) - main.now)
    return main


@pytest.fixture
def remote(app, main):
    return app.profile("main", budget=4).task(lambda n: n, name="a")


def finish(main, claims):
    """Each job's value is its first argument."""
    main.exchange(settle=[succeed(claim, value=main.payload(claim)[3:-1]) for claim in claims])


def waited_for(task):
    """The jobs whose outcomes have yet to reach this process."""
    watching = task.profile.app.backend.connections.results._watches.get("main")
    return watching and list(watching[0].waiters)


def in_thread(function):
    got = []
    threading.Thread(target=lambda: got.append(function()), daemon=True).start()
    return lambda: until(lambda: got)[0]


async def listed(values):
    return [value async for value in values]


async def as_async(items):
    for item in items:
        await asyncio.sleep(0)
        yield item


WAYS = {
    "blocking": lambda task, *inputs, **options: list(task.map(*inputs, **options)),
    "awaited": lambda task, *inputs, **options: asyncio.run(listed(task.aio.map(*inputs, **options))),
    "async inputs": lambda task, first, *more, **options: asyncio.run(
        listed(task.aio.map(as_async(first), *more, **options))
    ),
}
every_way = pytest.mark.parametrize("mapped", WAYS.values(), ids=WAYS)


@every_way
def test_it_gives_what_the_built_in_map_gives(harness, task, mapped):
    assert mapped(task, []) == []
    assert mapped(task, iter([1, 2, 3, 6, 1, 2]), max_in_flight=2) == [6, 3, 2, 1, 6, 3]
    assert mapped(task, [1, 2], itertools.repeat(10)) == [10, 5]
    until(lambda: not harness.app.results("main"))


@every_way
def test_a_failure_is_raised_or_returned_and_stays_a_dead_letter(harness, task, mapped):
    first, failed, last = mapped(task, [1, 0, 2], return_exceptions=True)
    assert (first, failed.type, last) == (6, "ZeroDivisionError", 3)
    assert [info.id for info in harness.app.results("main")] == [failed.job_id]
    with pytest.raises(fleet.TaskFailed):
        mapped(task, itertools.count())
    with pytest.raises(ZeroDivisionError):
        mapped(task, [0], reraise=[ZeroDivisionError])
    assert mapped(task.profile.task(inverse, name="safe", retries=0, fallback=lambda n: -1), [0, 1]) == [-1, 6]
    assert harness.drain() == 0


def broken_inputs():
    yield from (1, 2)
    raise OSError("the disk")


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        (lambda: [1, 2, 0, 3], fleet.TaskFailed, "ZeroDivisionError"),
        (lambda: [1, 2, object(), 3], fleet.EncodeError, "item 2: argument 'n'"),
        (broken_inputs, OSError, "the disk"),
    ],
)
def test_an_error_comes_after_the_values_before_it(task, inputs, error, message):
    async def take(got):
        async for value in task.aio.map(as_async(inputs())):
            got.append(value)

    for run in (lambda got: got.extend(task.map(inputs())), lambda got: asyncio.run(take(got))):
        with pytest.raises(error, match=message):
            run(got := [])
        assert got == [6, 3]


def test_it_reads_only_so_far_ahead_and_in_the_callers_thread(task):
    read = []
    with sqlite3.connect(":memory:") as database:
        rows = database.execute("WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t) SELECT n FROM t")
        values = task.map((read.append(n) or n for (n,) in rows), max_in_flight=3)
        assert read == []
        for taken, _ in enumerate(itertools.islice(values, 8)):
            assert len(read) <= taken + 3
    values.close()
    database.close()


def test_what_it_cannot_do_is_refused_at_once(task):
    profile = task.profile
    for wrong, error, message in [
        (lambda: task.options(id="x").map([1]), fleet.ConfigError, "id= names one job"),
        (lambda: task.options(unique="x").aio.map([1]), fleet.ConfigError, "unique= names one job"),
        (lambda: task.map([1], max_in_flight=0), fleet.ConfigError, "at least 1"),
        (lambda: task.map([1], orderd=False), fleet.ConfigError, "did you mean 'ordered'"),
        (lambda: task.map([1], [1], [1]), fleet.BadArguments, "too many"),
        (lambda: task.map(), fleet.BadArguments, "needs an iterable"),
        (lambda: task.map(5), TypeError, "not iterable"),
        (lambda: profile.task(inverse, name="b", keep_result=0).map([1]), fleet.ConfigError, "keep_result=0"),
    ]:
        with pytest.raises(error, match=message):
            wrong()


def test_a_full_queue_is_waited_for_and_sheds_nothing(harness):
    ran = []
    profile = harness.app.profile("main", budget=1, max_queue=3, key_max_queue=1)
    keyed = profile.task(lambda n: ran.append(n) or n, name="keyed", key=lambda n: n % 2, on_error=pytest.fail)
    plain = profile.task(lambda n: n, name="plain")
    others = plain.submit_many([(1,), (2,), (3,)])
    assert list(plain.map(range(6), max_in_flight=9)) == list(range(6))
    assert list(keyed.map(range(6), max_in_flight=9)) == list(range(6))
    assert sorted(ran, key=lambda n: n % 2) == [0, 2, 4, 1, 3, 5]
    assert (fleet.gather(others), harness.app.metrics()["main"].shed) == ([1, 2, 3], 0)


def test_room_that_other_callers_jobs_leave_is_found(store, app):
    main = store(budget=4, max_queue=2)
    task, _ = app.profile("main", budget=4, max_queue=2).task(lambda n: n, name="a"), main.submit(2)
    result = in_thread(lambda: list(task.map([7])))
    until(lambda: main.size("dedup") > 1)
    main.exchange(settle=map(succeed, main.claim(2)))
    finish(main, until(main.claim))
    assert result() == [7]


def test_an_unordered_map_gives_values_as_they_come(main, remote):
    values = remote.map([1, 2], ordered=False)
    first = in_thread(values.__next__)
    until(lambda: main.size("queue") == 2)
    one, two = main.claim(2)
    finish(main, [two])
    assert first() == 2
    finish(main, [one])
    assert list(values) == [1]
    assert main.left_over() <= EMPTY


def test_a_value_that_waits_for_an_earlier_one_does_not_depend_on_redis(main, remote):
    result = in_thread(lambda: list(remote.map([1, 2])))
    until(lambda: main.size("queue") == 2)
    one, two = main.claim(2)
    finish(main, [two])
    until(lambda: main.size("outcomes") == 0)
    finish(main, [one])
    assert result() == [1, 2]


def test_a_job_starts_while_the_next_input_is_waited_for_and_a_ready_value_never_waits(main, remote):
    got, read_at = [], []

    def inputs():
        yield 1
        until(lambda: waited_for(remote))
        finish(main, main.claim())
        until(lambda: not waited_for(remote))
        yield 2
        read_at.append(list(got))
        finish(main, until(main.claim))

    got.extend(remote.map(inputs()))
    assert (got, read_at) == ([1, 2], [[1]])


def test_the_value_of_a_slow_input_is_waited_for_before_the_next_input(main, remote, monkeypatch):
    monkeypatch.setattr("fleet.api.map_iterators.TURN_SECONDS", 1e-9)
    monkeypatch.setattr("fleet.api.map_iterators._WAIT_PART", 1e9)
    monkeypatch.setattr("fleet.api.map_iterators._MOST_WAIT_SECONDS", 60)
    events = []
    result = in_thread(lambda: events.extend(remote.map(events.append("read") or n for n in range(2))))
    for _ in range(2):
        finish(main, until(main.claim))
    result()
    assert events == ["read", 0, "read", 1]


def test_async_inputs_may_wait_for_the_values(task):
    async def crawl():
        found = asyncio.Queue()
        found.put_nowait(1)

        async def inputs():
            while (n := await found.get()) < 5:
                yield n

        return [found.put_nowait(value + 1) or value async for value in same.aio.map(inputs())]

    same = task.profile.task(lambda n: n, name="same")
    assert asyncio.run(crawl()) == [1, 2, 3, 4]


def leave_by_break(task):
    for _ in task.map(itertools.count(), max_in_flight=600):
        break


def leave_by_error(task):
    with pytest.raises(KeyError):
        for _ in task.map(itertools.count(), max_in_flight=600):
            raise KeyError


def leave_in_a_cycle(task):
    """The garbage collector may run on any thread."""

    async def collect():
        cycle.clear()
        gc.collect()

    task.profile.app.backend.timeout = 600
    inner = [task.map(itertools.count(), max_in_flight=600)]
    inner.append(inner)
    next(inner[0])
    cycle = [inner]
    del inner
    start_in_background(collect()).result()


def leave_by_async_break(task):
    async def run():
        async for _ in task.aio.map(as_async(itertools.count()), max_in_flight=600):
            break

    asyncio.run(run())


def leave_by_cancel(task):
    async def run():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                async for _ in task.aio.map(itertools.count(), max_in_flight=600):
                    limit.reschedule(0)

    asyncio.run(run())


@pytest.mark.parametrize(
    "leave", [leave_by_break, leave_by_error, leave_in_a_cycle, leave_by_async_break, leave_by_cancel]
)
def test_leaving_cancels_only_its_own_jobs_that_have_not_started(main, remote, leave):
    [other] = main.submit(delay=600_000)
    left = in_thread(lambda: leave(remote))
    until(lambda: main.size("queue") == 600)
    first, running, unread, failed = main.claim(4)
    main.exchange(settle=[fail(failed)])
    finish(main, [unread, first])
    left()
    until(lambda: (main.size("queue"), main.size("outcomes")) == (0, 1))
    states = [main.info(each).state for each in (other, running.id.decode(), failed.id.decode())]
    assert (states, main.size("jobs")) == (["delayed", "running", "failed"], 3)


def test_many_jobs_take_few_requests(store, app, monkeypatch):
    main, names, call = store(budget=250), [], stored_jobs.call
    task = app.profile("main", budget=250).task(lambda n: n, name="a")
    monkeypatch.setattr(
        stored_jobs, "call", lambda name, *rest, **more: names.append(name) or call(name, *rest, **more)
    )
    result = in_thread(lambda: list(task.map(range(1000), max_in_flight=1000)))
    until(lambda: main.size("queue") == 1000)
    for _ in range(4):
        finish(main, main.claim(250, payload_kib=1000))
    assert result() == list(range(1000))
    assert len(names) < 200


def test_a_timeout_ends_the_map(main, remote):
    with pytest.raises(fleet.ResultTimeout, match="no next value within 50ms"):
        list(remote.map(range(3), timeout=0.05))
    assert main.left_over() <= EMPTY


def test_a_submit_whose_reply_was_lost_is_cancelled_too(main, remote, monkeypatch):
    def lose_the_reply(*arguments, submit=stored_jobs.submit):
        yield from submit(*arguments)
        raise fleet.Unavailable("Redis is away")

    monkeypatch.setattr(stored_jobs, "submit", lose_the_reply)
    with pytest.raises(fleet.Unavailable):
        list(remote.map([1]))
    until(lambda: main.metrics().cancelled == 1)


def test_a_map_under_way_outlasts_an_outage_and_repeats_no_job(main, remote, monkeypatch):
    failed, is_away, call = set(), threading.Event(), stored_jobs.call

    def lose_replies(name, keys, *rest, **more):
        reply = yield from call(name, keys, *rest, **more)
        if is_away.is_set() and keys is not main.keys:
            failed.add(name)
            raise fleet.Unavailable("Redis is away")
        return reply

    def inputs():
        yield 1
        until(lambda: main.size("queue") and waited_for(remote))
        is_away.set()
        yield 2

    monkeypatch.setattr(stored_jobs, "call", lose_replies)
    monkeypatch.setattr("fleet.client.result_watcher.POLL_SECONDS", 0.02)
    result = in_thread(lambda: list(remote.map(inputs())))
    until(lambda: failed >= {"push", "collect"})
    finish(main, main.claim(4))
    is_away.clear()
    assert (result(), main.metrics().submitted) == ([1, 2], 2)


def cancel_slowly(monkeypatch):
    def slowly(*arguments, plan=stored_jobs.abandon):
        yield pause(0.03)
        return (yield from plan(*arguments))

    monkeypatch.setattr(stored_jobs, "abandon", slowly)


def test_closing_the_app_ends_the_wait(app, main, remote, monkeypatch):
    def wait():
        with pytest.raises(fleet.Unavailable, match="closed"):
            next(remote.map([1]))

    cancel_slowly(monkeypatch)
    result = in_thread(wait)
    until(lambda: waited_for(remote))
    app.close()
    result()
    assert main.metrics().cancelled == 1


def test_leaving_waits_for_as_long_as_jobs_are_being_cancelled(app, main, remote, monkeypatch):
    monkeypatch.setattr(stored_jobs, "MAX_FORGET", 1)
    cancel_slowly(monkeypatch)
    values = remote.map(range(50), max_in_flight=50)
    first = in_thread(values.__next__)
    until(lambda: main.size("queue") == 50)
    finish(main, main.claim())
    first()
    app.backend.timeout = 1
    values.close()
    assert main.left_over() <= EMPTY


def test_an_interrupt_while_values_are_decoded_leaves_no_result(main, remote, monkeypatch):
    def decode(stored, what):
        if next(count) == 2:
            raise KeyboardInterrupt

    def use():
        with pytest.raises(KeyboardInterrupt):
            list(remote.map(range(3)))

    count = itertools.count()
    monkeypatch.setattr(remote.definition.codec, "decode", decode)
    left = in_thread(use)
    until(lambda: main.size("queue") == 3)
    finish(main, main.claim(3))
    left()
    assert main.left_over() <= EMPTY


def test_a_map_that_redis_has_failed_is_not_kept_in_memory(remote, monkeypatch):
    def refuse(*arguments):
        raise fleet.Unavailable("Redis is away")

    def use():
        values = remote.map([1])
        with pytest.raises(fleet.Unavailable):
            next(values)
        return weakref.ref(values)

    monkeypatch.setattr(stored_jobs, "submit", refuse)
    kept = use()
    assert until(lambda: (gc.collect(), kept() is None)[1])


def test_by_default_large_inputs_keep_few_jobs_in_flight(harness, monkeypatch):
    monkeypatch.setattr(mapping, "_MOST_BYTES", 10_000)
    read, size = [], harness.app.profile("main", budget=100).task(len, name="size")
    assert next(size.map(read.append(n) or bytes(10_000) for n in range(1000))) == 10_000
    assert len(read) == 1


@pytest.mark.parametrize("name", ["large", "flow"])
def test_by_default_large_values_keep_few_jobs_in_flight(harness, monkeypatch, name):
    monkeypatch.setattr(mapping, "_MOST_BYTES", 100_000)
    read, profile = [], harness.app.profile("main", budget=1)
    large = profile.task(lambda n: 1 // n and "x" * 20_000, name="large", retries=0)
    flow = profile.task(lambda n: fleet.group([large.step(n)]), name="flow")
    inputs = (read.append(n) or min(n, 1) for n in range(1000))
    values = {"large": large, "flow": flow}[name].map(inputs, return_exceptions=True)
    for taken, _ in enumerate(itertools.islice(values, 5)):
        assert len(read) <= taken + 5
    values.close()


def test_hooks_see_each_job_and_hear_of_those_that_never_got_in(harness):
    heard = []

    @harness.app.on_submit
    def tag(submission):
        submission.headers["via"] = submission.via
        try:
            yield
            heard.append("queued")
        except fleet.SubmitError:
            heard.append("left")

    task = harness.app.profile("main", budget=1, max_queue=2).task(
        lambda n: fleet.current_job().headers["via"], name="a"
    )
    assert (list(task.map(range(3))), heard) == (["map"] * 3, ["queued"] * 3)
    heard.clear()
    with pytest.raises(fleet.ResultTimeout, match="clock"):
        list(task.options(delay=60).map(range(3), max_in_flight=3))
    assert sorted(heard) == ["left", "queued", "queued"]


def listen_to_submits(app):
    """Returns what each job's hook has heard, by the job's first argument."""
    heard = {}

    @app.on_submit
    def listen(submission):
        try:
            yield
            heard[submission.args[0]] = "queued"
        except Exception as error:
            heard[submission.args[0]] = type(error).__name__

    return heard


def test_hooks_hear_of_their_own_jobs_when_a_full_key_is_overtaken(harness):
    heard, main = listen_to_submits(harness.app), harness.app.profile("main", budget=1, key_max_queue=1)
    task = main.task(lambda name: name, name="a", key=lambda name: name[0])
    with pytest.raises(fleet.ResultTimeout, match="clock"):
        list(task.options(delay=60).map(["a1", "a2", "b1"], max_in_flight=3))
    assert heard == {"a1": "queued", "a2": "SubmitError", "b1": "queued"}


def test_hooks_hear_of_a_job_that_a_later_hook_has_refused(harness, task):
    heard = listen_to_submits(harness.app)
    harness.app.on_submit(lambda submission: 1 / submission.args[0])
    with pytest.raises(ZeroDivisionError):
        list(task.map([1, 0]))
    assert heard == {1: "queued", 0: "ZeroDivisionError"}


def test_a_job_that_can_never_start_takes_no_earlier_input_with_it(harness, monkeypatch):
    """It waits behind a full key, and so comes to be offered before an earlier job of another key."""
    # So that all the inputs reach the background loop together, and are offered two at a time.
    monkeypatch.setattr("fleet.api.map_iterators.TURN_SECONDS", 60)
    monkeypatch.setattr("fleet.client.feeder.Feeder.add", lambda feeder, job: feeder._new.append(job))
    monkeypatch.setattr(stored_jobs, "most_at_once", lambda *_: 2)
    main = harness.app.profile("main", budget=2, key_max_queue=1)
    task = main.task(lambda name: name, name="a", key=lambda name: name[0], weight=lambda name: len(name) - 1)
    values = []
    with pytest.raises(fleet.OverLimit, match="item 4"):
        values.extend(task.map(["a1", "a2", "b1", "b2", "a333"], max_in_flight=5))
    assert values == ["a1", "a2", "b1", "b2"]


def test_the_progress_bar_goes_to_standard_error(task, capsys):
    for value in task.map([1, 2, 3], progress="[red]pages"):
        print(value)
    printed = capsys.readouterr()
    assert printed.out == "6\n3\n2\n"
    assert "[red]pages" in printed.err and "3/3" in printed.err


def test_a_task_that_returns_a_flow_can_be_mapped_on_memory():
    with fleet.Fleet("memory://") as app:
        part = app.profile("parts", budget=1).task(lambda n: "x" * 600 * n, name="part")
        whole = app.profile("wholes", budget=1).task(lambda n: fleet.group(map(part.step, range(n))), name="whole")
        assert [list(map(len, parts)) for parts in whole.map([3, 0, 2])] == [[0, 600, 1200], [], [0, 600]]


def test_the_steps_of_flows_are_freed_with_no_worker_to_relay(harness):
    part = harness.app.profile("parts", budget=1).task(lambda: "x" * 5000, name="part")
    whole = harness.app.profile("wholes", budget=1).task(lambda n: fleet.group([part.step()]), name="a")
    values = whole.map([1])
    assert next(values) == ["x" * 5000]
    assert until(lambda: not harness.app.results("parts"))
    values.close()


def test_the_parts_of_a_flows_value_are_waited_for_in_an_outage(monkeypatch):
    def read(*arguments, plan=step_values._read_outcomes):
        if errors:
            raise errors.pop()
        return plan(*arguments)

    errors = [fleet.Unavailable("Redis is away")]
    monkeypatch.setattr(step_values, "_read_outcomes", read)
    with fleet.Fleet("memory://") as app:
        part = app.profile("parts", budget=1).task(lambda: "x" * 5000, name="part")
        whole = app.profile("wholes", budget=1).task(lambda n: fleet.group([part.step()]), name="a")
        assert (list(whole.map([1])), errors) == ([["x" * 5000]], [])


def test_leaving_cancels_the_flows_that_its_jobs_have_become(harness):
    part = harness.app.profile("parts", budget=1).task(lambda: None, name="part").options(delay=60)
    whole = harness.app.profile("wholes", budget=1).task(lambda n: fleet.group([part.step(), part.step()]), name="a")
    with pytest.raises(fleet.ResultTimeout):
        list(whole.map(range(2)))
    harness.advance(60)
    assert (harness.drain(), harness.app.metrics()["parts"].cancelled, list(harness.app.results("wholes"))) == (
        0,
        4,
        [],
    )


TASKS = """
    main = app.profile("main", budget=4)

    @main.task
    def double(n):
        return 2 * n
"""


def test_many_inputs_and_large_values_leave_nothing(project, server):
    tasks = project.load(TASKS)
    project.worker("--slots", "1")
    for n, value in enumerate(tasks.double.map(iter(range(3000)))):
        assert value == 2 * n
    large = [bytes([n]) * 150_000 for n in range(5)]
    assert list(tasks.double.map(large)) == [2 * each for each in large]
    assert not server.client.exists(*map(tasks.app.backend.keys("main").named, ("outcomes", "expiry", "blobs")))


@pytest.mark.parametrize("how", ["exit", "interrupt"])
def test_a_process_that_ends_in_the_middle_cancels_its_jobs_and_a_fork_of_it_does_not(project, main, how):
    project.load(TASKS.replace("@main.task", "@main.task(name='a')"))
    program = """if True:
        import os, signal, sys, tasks
        # A shell starts a background job with SIGINT ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.excepthook = lambda *error: None
        values = tasks.double.map(range(100), max_in_flight=5)
        next(values)
        if not os.fork():
            sys.exit()
        os.wait()
        tasks.note("forked"), tasks.hold()
        if sys.argv[1] == "interrupt":
            next(values)
    """
    caller = project.start("python", "-c", program, how)
    until(lambda: main.size("queue") == 5)
    finish(main, main.claim())
    project.noted("forked")
    assert main.metrics().cancelled == 0
    project.release()
    if how == "interrupt":
        until(lambda: main.metrics().submitted == 6)
        caller.signal(signal.SIGINT)
    caller.wait()
    assert main.left_over() <= EMPTY


def test_a_fork_can_use_an_iterator_that_has_not_begun_and_is_refused_one_that_has(project):
    project.load(TASKS)
    project.worker("--slots", "1")
    program = """if True:
        import fleet, os, signal, tasks
        double = tasks.double
        jobs = [double.submit(1), double.options(delay=600).submit(2)]
        new, begun = double.map([1, 2]), [double.map(range(9), max_in_flight=1), fleet.as_completed(jobs)]
        list(map(next, begun))
        if not os.fork():
            signal.alarm(20)
            notes = list(new)
            for each in begun:
                try:
                    next(each)
                except fleet.FleetError as error:
                    notes.append("forked" in str(error))
            os._exit(notes != [2, 4, True, True])
        assert (os.wait()[1], list(begun[0])) == (0, list(range(2, 18, 2)))
    """
    assert project.start("python", "-c", program).wait() == 0


def test_it_keeps_enough_jobs_in_flight_to_fill_batches(project):
    tasks = project.load("""
        @app.profile("main", budget=1).batch(max_size=300, max_wait=600)
        def sizes(items):
            return [len(items)] * len(items)
    """)
    project.worker()
    assert set(tasks.sizes.map(range(900), timeout=30)) == {300}
