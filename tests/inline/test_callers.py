"""Callers that use the budget themselves: dispatch, slots, drain and `fleet run`."""

import asyncio
import signal
import sys
import threading

import pytest

import fleet
from fleet import Fleet
from fleet.inline.caller_job import CallerJob
from fleet.inline.slot_manager import SlotLease
from tests.support.projects import is_running, peak
from tests.support.servers import until


def test_dispatch_admits_queues_and_sheds(app):
    ran = []
    busy, other = app.profile("busy", budget=1, max_queue=3), app.profile("other", budget=1)
    task = busy.task(lambda n: ran.append(n) or n, name="job")
    with busy.slot():
        admissions = [task.dispatch(n) for n in range(10)]
        assert [(a.admitted, a.queued, a.shed) for a in admissions] == [(0, 1, 0)] * 3 + [(0, 0, 1)] * 7
        assert app.drain() == 0
        admitted = other.task(threading.get_ident, name="job").dispatch()
        assert (admitted.admitted, admitted.result) == (True, threading.get_ident())
        assert "The budget is full" in app.narrate()
    assert task.dispatch(99).shed, "it does not overtake the queue"
    assert app.run_one() == admissions[0].job
    assert (app.drain(), app.run_one(), ran) == (2, None, [0, 1, 2])
    assert task.dispatch(5).result == 5
    page = app.results("busy", limit=3)
    assert [app.job(info.id).result() for info in (*page, *app.results(busy, cursor=page.cursor))] == [5, 2, 1, 0]
    metrics = app.metrics()["busy"]
    assert (metrics.shed, metrics.succeeded, metrics.in_flight) == (8, 4, 0)


def test_a_dispatch_that_raises_frees_its_slot(app):
    main, seen = app.profile("main", budget=1), []

    def throw(name):
        raise {"key": KeyError, "interrupt": KeyboardInterrupt}[name]

    task = main.task(throw, on_error=lambda error, info: seen.append(error))
    with pytest.raises(fleet.TaskFailed) as caught:
        task.dispatch("key")
    assert until(lambda: seen) == [caught.value.__cause__]
    with pytest.raises(KeyboardInterrupt):
        task.dispatch("interrupt")
    retried = main.task(throw, name="retried", retries=1, retry_delay=60).dispatch("key")
    assert (retried.queued, retried.job.status(), app.metrics()["main"].in_flight) == (True, "delayed", 0)
    assert fleet.current_job() is None


def test_dispatch_on_a_loop(app):
    main = app.profile("main", budget=9)

    @main.task
    async def where(pause=0):
        await asyncio.sleep(pause)
        return id(asyncio.get_running_loop())

    plain = main.task(threading.get_ident, name="plain")

    async def use():
        assert (await where.aio.dispatch()).result == id(asyncio.get_running_loop())
        assert (await plain.aio.dispatch()).result != threading.get_ident()
        assert where.dispatch().admitted
        # Cancelled at any point of its way, a dispatch leaves no slot behind.
        for domain, patience in enumerate((0.0001, 0.0005, 0.001, 0.002, 0.3)):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(where.aio.options(domain=f"d{domain}").dispatch(600), patience)
            await asyncio.to_thread(until, lambda: app.metrics()["main"].in_flight == 0, 5)

    asyncio.run(use())
    until(lambda: app.metrics()["main"].in_flight == 0, 5)


@pytest.mark.parametrize("importable", [True, False])
def test_dispatch_keeps_timeouts_and_deadlines(project, importable):
    tasks = project.load("""
        main = app.profile("main", budget=1)

        def spin(n):
            note("spin")
            return sum(range(n))

        timed = main.task(spin, timeout=1)
        patient = main.task(spin, name="patient", timeout=60)
    """)
    timed = tasks.timed if importable else tasks.main.task(tasks.spin, name="later", timeout=1)
    patient = tasks.patient if importable else tasks.main.task(tasks.spin, name="later_patient", timeout=60)
    assert patient.dispatch(4).result == 6
    # The caller of a timed task may have its answer before Redis has freed the slot.
    until(lambda: tasks.app.metrics()["main"].in_flight == 0)
    with pytest.raises(fleet.TaskTimeout):
        timed.dispatch(10**12)
    until(lambda: tasks.app.metrics()["main"].in_flight == 0)
    assert not is_running(project.notes("spin")[-1].pid)
    with pytest.raises(fleet.JobExpired):
        patient.options(deadline=2.5).dispatch(10**12)
    until(lambda: tasks.app.metrics()["main"].in_flight == 0)


def test_slots(app):
    main = app.profile("main", budget=1, lease=4)
    first = main.acquire()
    for wait in (0, 4.5):
        with pytest.raises(fleet.NoSlot), main.slot(wait=wait):
            pass
    assert not first.lost, "it has renewed itself"
    main.release(first)
    with main.slot(wait=0) as second:
        first.release()
        assert (second.token > first.token, app.metrics()["main"].holders) == (True, 1)
    metrics = app.metrics()["main"]
    assert (metrics.in_flight, metrics.waiters) == (0, 0)


def test_a_caller_whose_wait_ran_out_has_left_the_line(app, monkeypatch):
    main = app.profile("main", budget=1)
    with main.slot():
        monkeypatch.setattr(SlotLease, "abandon", lambda self: None)
        with pytest.raises(fleet.NoSlot):
            main.acquire(wait=0.01)
        assert app.metrics()["main"].waiters == 0


def test_a_crowd_of_async_waiters_of_whom_some_give_up(app):
    main, inside = app.profile("main", budget=3), []

    async def use(n):
        async with main.slot():
            inside.append(n)
            assert len(inside) <= 3
            await asyncio.sleep(0.002)
            inside.remove(n)
        return n

    async def crowd():
        waiters = [asyncio.create_task(use(n)) for n in range(200)]
        for waiter in waiters[100:]:
            await asyncio.sleep(0)
            waiter.cancel()
        return await asyncio.gather(*waiters[:100])

    assert asyncio.run(crowd()) == list(range(100))
    until(lambda: (app.metrics()["main"].in_flight, app.metrics()["main"].waiters) == (0, 0), 5)


def test_a_holder_is_told_when_its_slot_is_lost(proxy):
    with Fleet(proxy.url) as app:
        main = app.profile("main", budget=1, lease=1)
        with pytest.raises(fleet.LeaseLost), main.slot() as slot:
            app.backend.timeout = 0.2  # for the release, which cannot get through
            proxy.close()
            assert slot.wait_lost(20)
            assert slot.lost


MIXED = """
    main = app.profile("main", budget=3, lease=30, executor="thread")

    @main.task
    def work(kind):
        began = time.monotonic()
        time.sleep(0.005)
        note("span", kind, began)

    def use(kind):
        for _ in range(60):
            if kind == "dispatch":
                work.dispatch(kind)
                time.sleep(0.005)
            else:
                with main.slot():
                    work(kind)

    def squat():
        held = [main.acquire() for _ in range(3)]
        note("squatting")
        hold()
"""


def test_jobs_dispatches_and_holders_share_one_budget(project):
    tasks = project.load(MIXED)
    project.worker(), project.worker()
    users = [project.start("python", "-c", f"import tasks; tasks.use({kind!r})") for kind in ["slot", "dispatch"] * 2]
    project.noted("span", 40)
    # A dispatch that comes after the backlog waits behind it.
    until(lambda: any(note.details[0] == "dispatch" for note in project.notes("span")), what="a dispatch")
    backlog = tasks.work.submit_many([("job",)] * 50_000)
    assert [user.wait(90) for user in users] == [0] * 4
    assert backlog[-1].status() == "queued", "the holders got their turns beside the backlog"
    until(lambda: any(note.details[0] == "job" for note in project.notes("span")), what="a job of the backlog")
    spans = project.notes("span")
    assert {note.details[0] for note in spans} == {"job", "slot", "dispatch"}
    assert peak([(note.details[1], note.time) for note in spans]) == 3


def test_a_killed_holders_slots_return_with_no_worker(project):
    tasks = project.load(MIXED.replace("lease=30", "lease=4"))
    squatter = project.start("python", "-c", "import tasks; tasks.squat()")
    project.noted("squatting")
    assert tasks.work.dispatch("queued").queued
    squatter.signal(signal.SIGKILL)
    with tasks.main.slot(wait=20):
        assert until(tasks.app.drain) == 1


def test_fleet_run(project):
    tasks = project.load(MIXED.replace("budget=3", "budget=1"))
    with tasks.main.slot():
        assert project.run("fleet", "run", "main", "--wait", "0", "--", "true").returncode == 75
    done = project.run("fleet", "run", "main", "--", "sh", "-c", 'echo "$FLEET_TOKEN $1"; exit 3', "-", "--help")
    assert (done.returncode, done.stdout.split()[0].isdigit(), done.stdout.split()[1]) == (3, True, "--help")
    assert project.run("fleet", "run", "main", "--", "no-such-program").returncode == 127
    assert "did you mean 'main'" in project.run("fleet", "run", "mian", "--", "true").stderr
    assert tasks.app.metrics()["main"].in_flight == 0


@pytest.mark.parametrize(("fault", "code"), [("cut", 75), (signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_fleet_run_ends_its_command_with_its_slot(project, proxy, fault, code):
    tasks = project.load(MIXED.replace("lease=30", "lease=4") if fault == "cut" else MIXED)
    tasks.main.acquire().release()
    command = project.start("fleet", "run", "main", "--", "sh", "-c", "setsid sleep 600 & echo $!; wait", url=proxy.url)
    program = int(until(lambda: command.log))
    proxy.close() if fault == "cut" else command.signal(fault)
    assert command.wait() == code
    until(lambda: not is_running(program), 5)


def test_a_forked_copy_does_not_release_its_parents_slot(project):
    project.load(MIXED)
    source = """
import os, tasks
with tasks.main.slot():
    if os.fork() == 0:
        raise SystemExit
    os.wait()
    print(tasks.app.metrics()["main"].holders)
"""
    assert project.run("python", "-c", source).stdout == "1\n"


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_an_interrupted_drain_puts_the_job_back(app, error):
    def interrupted():
        raise error

    job = app.profile("main", budget=1).task(interrupted).submit()
    with pytest.raises(error):
        app.drain()
    assert (job.status(), app.metrics()["main"].in_flight) == ("queued", 0)


def test_an_interrupt_frees_the_slot_wherever_it_lands_in_a_callers_job(app):
    task = app.profile("main", budget=1, lease=3600).task(name="job")(lambda: None)

    def interrupt_at(number):
        """Counts the calls that the inline runner and executor make, from the start of CallerJob.run."""
        calls = []

        def trace(frame, event, argument):
            if "inline" in frame.f_globals["__name__"] and (calls or frame.f_code is CallerJob.run.__code__):
                calls.append(frame.f_code.co_name)
                if len(calls) == number:
                    raise KeyboardInterrupt

        return trace

    for number in range(2, 100):
        task.submit()
        sys.settrace(interrupt_at(number))
        try:
            app.run_one()
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        until(lambda: app.metrics()["main"].in_flight == 0, what=f"the slot after an interrupt in call {number}")
    assert 10 < number < 99


def test_a_slot_whose_exit_was_skipped_is_released_when_it_is_dropped(app):
    slot = app.profile("main", budget=1).slot().__enter__()
    assert app.metrics()["main"].in_flight == 1
    del slot
    until(lambda: app.metrics()["main"].in_flight == 0, 5)


def test_dispatch_alone_sweeps_old_outcomes(app, server):
    task = app.profile("main", budget=1).task(lambda: 1, name="job", keep_result=0.01)
    first = task.dispatch().job.id.split(":")[1]
    until(lambda: task.dispatch() and not server.client.hexists("fleet:{main}:outcomes", first))
