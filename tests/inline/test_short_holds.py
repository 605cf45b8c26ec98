"""A caller sends the requests of a short slot or dispatch itself, and every promise holds all the same."""

import asyncio
import gc
import itertools
import random
import sys
import tracemalloc

import pytest

import fleet
from fleet import Fleet
from fleet.client.wait_modes import background_loop
from fleet.inline.dispatch import dispatch
from fleet.inline.drain import run_next
from fleet.inline.inline_runner import InlineRunner
from fleet.inline.slot import Slot
from fleet.store import measuring, successes, work
from tests.store.test_fast_paths import assert_same, stored_data
from tests.support.servers import until
from tests.support.stores import succeed


@pytest.fixture
def direct(monkeypatch):
    """Makes a task whose dispatches begin without the engine, even when a sweep is due."""
    monkeypatch.setattr(InlineRunner, "lets_callers_settle", True)

    def declare(app, function, **settings):
        main = app.profile("main", **{"budget": 1, "lease": 3600} | settings)
        main.task(lambda: None, name="first", keep_result=0).dispatch()
        return main.task(function, name="job")

    return declare


def totals(app):
    metrics = app.metrics()["main"]
    return metrics.in_flight, metrics.succeeded - 1


def test_most_short_holds_do_not_wake_the_background_loop(app, monkeypatch):
    main = app.profile("main", budget=1, lease=3600)
    task, loop, woken = main.task(lambda n: n, name="job"), background_loop(), []
    wake = loop.call_soon_threadsafe
    monkeypatch.setattr(loop, "call_soon_threadsafe", lambda *args, **named: woken.append(1) or wake(*args, **named))
    unseen = 0
    for n in range(100):
        woken.clear()
        with main.slot():
            pass
        assert task.dispatch(n).result == n
        unseen += not woken
    assert unseen > 50
    assert totals(app) == (0, 99)


@pytest.mark.parametrize("way", ["blocking", "coroutine", "thread"])
def test_the_outcome_is_stored_and_the_slot_free_when_dispatch_returns(app, direct, server, way):
    async def echo(value):
        return value

    task = direct(app, echo if way == "coroutine" else lambda value: value)
    for number, (options, value) in enumerate([({}, 1), ({"key": "k"}, 2), ({}, "x" * 100_000)], 1):
        if way == "blocking":
            admission = task.options(**options).dispatch(value)
        else:
            admission = asyncio.run(task.aio.options(**options).dispatch(value))
        assert (admission.result, totals(app), app.job(admission.job.id).result(0)) == (value, (0, number), value)
    measured = app.backend.run(measuring.measure(app.backend.keys("main")))
    assert measured.histograms.samples == 8, "a wait and a call for each job"


def test_arguments_are_freed_without_the_garbage_collector(app, direct):
    task, value = direct(app, lambda value: None), bytes(1_000_000)
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(10):
            task.dispatch(value)
        assert tracemalloc.get_traced_memory()[0] < 3 * len(value)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_slot_is_released_where_it_was_taken(app, own_server):
    slot, url = app.profile("main", budget=1).acquire(), app.backend.address.url
    app.backend.point_at(own_server().url)
    slot.release()
    app.backend.point_at(url)
    assert app.metrics()["main"].in_flight == 0


def test_holders_that_block_their_loop_keep_their_leases(app, direct, server):
    def lease_ends():
        return [ends for _, ends in server.client.zrange("fleet:{main}:leases", 0, -1, withscores=True)]

    async def outlast():
        first = max(lease_ends())
        until(lambda: min(lease_ends()) > first)
        return len(lease_ends())

    task = direct(app, outlast, budget=2, lease=4)

    async def use():
        async with app.profiles["main"].slot() as slot:
            return (await task.aio.dispatch()).result, slot.lost

    assert asyncio.run(use()) == (2, False)
    assert totals(app) == (0, 1)


def test_a_short_job_that_is_cancelled_or_reports_progress(app, direct):
    def work(cancel):
        if cancel:
            app.job(fleet.current_job().id).cancel()
        else:
            fleet.progress(1, 2)

    task = direct(app, work)
    assert task.dispatch(False).job.info().progress == fleet.Progress(1, 2)
    with pytest.raises(fleet.JobCancelled):
        task.dispatch(True)
    assert totals(app) == (0, 1)


@pytest.mark.parametrize("fate", ["close", "silence"])
@pytest.mark.parametrize("options", [{}, {"key": "k"}])
def test_a_lost_reply_is_no_lost_lease(proxy, direct, caplog, fate, options):
    """After silence the caller has its result, and the background loop sends the same request again."""
    losses = iter([fate]) if fate == "close" else itertools.repeat(fate)

    def work():
        app.backend.timeout = 0.2 if fate == "silence" else 5
        proxy.lose = lambda request: next(losses, None) if b"task=job" in request else None
        return 7

    with Fleet(proxy.url) as app:
        task = direct(app, work, lease=4)
        assert task.options(**options).dispatch().result == 7
        app.backend.timeout, proxy.lose = 5, lambda request: None
        until(lambda: not app.backend.connections.find_service(InlineRunner, "main").leases.held)
        assert (proxy.lost > 0, totals(app), "refused" in caplog.text) == (True, (0, 1), False)


@pytest.mark.parametrize("way", ["slot", "dispatch", "run_one"])
def test_an_interrupt_frees_the_slot_wherever_it_lands(app, direct, server, way):
    task = direct(app, lambda: None)
    first = {"slot": Slot.__enter__, "dispatch": dispatch, "run_one": run_next}[way].__code__

    def interrupt_at(number):
        calls = []

        def trace(frame, event, argument):
            module = frame.f_globals["__name__"]
            # Python drops an exception in a finaliser, such as that of an unfinished generator.
            in_finaliser = frame.f_back.f_globals["__name__"] == "weakref" or frame.f_code.co_name == "<genexpr>"
            if module.startswith("fleet.") and "inline" in module and (calls or frame.f_code is first):
                calls.extend([] if in_finaliser else [frame.f_code])
                if len(calls) == number and not in_finaliser:
                    raise KeyboardInterrupt

        return trace

    def use():
        if way == "dispatch":
            assert task.dispatch().admitted
        elif way == "run_one":
            assert task.submit() == app.run_one()
        else:
            with app.profiles["main"].slot():
                pass

    for number in range(2, 100):
        sys.settrace(interrupt_at(number))
        try:
            use()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        until(lambda: not server.client.zcard("fleet:{main}:leases"), what=f"the slot after call {number}")
        app.drain()
    assert 10 < number < 99
    spares = app.backend._spare_senders
    assert len(spares) == len(set(spares)), "two requests would share their numbers"


@pytest.mark.parametrize("error", [KeyboardInterrupt, fleet.Unavailable])
@pytest.mark.parametrize("arrives", ["before", "after"])
def test_a_dispatch_that_never_hears_of_its_lease_leaves_no_slot_taken(app, direct, monkeypatch, error, arrives):
    """Its request arrives before or after the caller has withdrawn it."""
    task, run, commands = direct(app, lambda: None), app.backend.run, []

    def send_first_command():
        yield commands[0]

    def fail(plan):
        monkeypatch.delattr(app.backend, "run")
        commands.append(next(plan))
        if arrives == "before":
            run(send_first_command())
        raise error("no answer")

    monkeypatch.setattr(app.backend, "run", fail)
    app.backend._spare_senders.clear()
    with pytest.raises(error):
        task.dispatch()
    until(lambda: len(app.backend._spare_senders) == 2, what="the end of the withdrawal")
    if arrives == "after":
        run(send_first_command())
    until(lambda: totals(app) == (0, 0), 5)
    assert app.drain() == (arrives == "before")


@pytest.mark.parametrize("error", [KeyboardInterrupt, fleet.Unavailable])
@pytest.mark.parametrize("arrives", ["before", "after"])
def test_a_claim_whose_answer_never_comes_leaves_no_slot_taken(app, direct, monkeypatch, error, arrives):
    job, exchange, claims = direct(app, lambda: None).submit(), work.exchange, []

    def fail_once(*args, **named):
        if claims:
            return (yield from exchange(*args, **named))
        claims.append(exchange(*args, **named))
        if arrives == "before":
            yield from claims[0]
        raise error("no answer")

    monkeypatch.setattr(work, "exchange", fail_once)
    app.backend._spare_senders.clear()
    with pytest.raises(error):
        app.run_one()
    until(lambda: app.backend._spare_senders, what="the end of the withdrawal")
    if arrives == "after":
        assert not app.backend.run(claims[0]).claim_reply.claims
    until(lambda: totals(app) == (0, 0), 5)
    assert (app.drain(), job.info().attempts) == (1, 1)


def test_a_forked_copy_of_a_task_does_not_settle_its_parents_job(project):
    project.load("""
        main = app.profile("main", budget=1)

        @main.task
        def work(forks):
            if forks and os.fork():
                os.wait()
                return app.metrics()["main"].in_flight
    """)
    source = """
import fleet, tasks
for forks in (False, False, False, True):
    try:
        result = tasks.work.dispatch(forks).result
    except fleet.LeaseLost:
        result = "copy"
print(result, flush=True)
"""
    assert project.run("python", "-c", source).stdout.split() == ["copy", "1"]


def test_a_short_job_that_ends_wakes_a_waiter(store, server):
    main = store(budget=1)
    [claim] = main.offer(["job"], dispatch="w").claim_reply.claims
    assert not main.acquire("waiter")
    with server.client.pubsub() as channel:
        channel.ssubscribe(main.keys.wake)
        until(channel.get_message)
        request = main.sender.next()
        assert main.run(successes.record(main.keys, request, succeed(claim), worker="w", timings="", likely_plain=True))
        assert until(channel.get_message)["type"] == "smessage"
    assert main.acquire("waiter")


@pytest.mark.parametrize("seed", range(3))
def test_succeed_does_the_same_as_the_exchange(server, store, seed):
    def play(*, likely_plain):
        chance = random.Random(seed)
        main = store(budget=3, lease=10, breaker=fleet.Breaker() if seed == 2 else None)
        for number in range(25):
            main.twice = chance.random() < 0.3
            options = chance.choice([{}, {}, {}, {"keys": ["k"]}, {"weight": 2}, {"keep": 5000}])
            [claim] = main.offer([f"j{number}"], dispatch="w", **options).claim_reply.claims
            if chance.random() < 0.2:
                main.cancel(claim.id.decode())
            main.advance(chance.choice([1, 1000]))
            settlement = claim.succeeded(60, 5, b"x" * chance.choice([1, 2000]))
            asked = {"worker": "w", "timings": "a 1,5 c19 1", "likely_plain": likely_plain}
            accepted = main.run(successes.record(main.keys, main.sender.next(), settlement, **asked))
            yield accepted, stored_data(main)

    assert_same(server, play(likely_plain=True), play(likely_plain=False))


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("ends_elsewhere", [False, True])
def test_a_dispatch_that_loses_its_lease_is_queued(harness, fails, ends_elsewhere):
    calls = []

    @harness.app.profile("main", budget=1).task(keep_result=0 if ends_elsewhere else 60)
    def job():
        calls.append(fleet.current_job().id)
        if len(calls) == 1:
            keys = harness.app.backend.keys("main")
            while harness.app.job(calls[0]).status() == "running":
                harness.advance(5)
                harness.app.backend.run(work.maintain(keys, domain=""))
            if ends_elsewhere:
                harness.drain()
            assert not fails
        return len(calls)

    admission = job.dispatch()
    assert (admission.queued, admission.job.id) == (True, calls[0])
    assert ends_elsewhere or admission.job.result() == 2
