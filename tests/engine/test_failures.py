"""Retries, hooks, fallbacks, the breaker and dead letters."""

import asyncio
import json
import threading

import pytest

import fleet
from fleet import Breaker, Fleet
from tests.support.servers import until


def flaky(harness, errors, **options):
    """A task that raises these in turn, and then returns its attempt."""
    errors = list(errors)

    @harness.app.profile("main", budget=1).task(**options)
    def task():
        if errors:
            raise errors.pop(0)
        return fleet.current_job().attempt

    return task


def test_back_off_doubles_with_jitter_up_to_its_cap(harness):
    job = flaky(harness, [OSError("down")] * 5, retries=5, backoff=4, max_backoff=20).submit()
    assert harness.drain() == 1
    assert (job.status(), job.info().error.message) == ("delayed", "down")
    for most in (4, 8, 16, 20, 20):
        harness.advance(most / 2 - 0.002)
        assert harness.drain() == 0
        harness.advance(most / 2 + 0.002)
        assert harness.drain() == 1
    assert (job.result(), job.info().attempts, harness.app.metrics()["main"].retried) == (6, 6, 5)


@pytest.mark.parametrize(
    ("errors", "options", "attempts", "last"),
    [
        ([OSError(), KeyError()], {}, 1, "OSError"),
        ([OSError()] * 9, {"retries": 2}, 3, "OSError"),
        ([ConnectionError(), KeyError()], {"retries": 5, "retry_on": OSError}, 2, "KeyError"),
        ([fleet.Retry(), fleet.Abort("bad input")], {"retries": 5, "retry_on": [KeyError]}, 2, "Abort"),
        ([fleet.Retry()] * 9, {"retries": 1}, 2, "Retry"),
    ],
)
def test_what_is_retried(harness, errors, options, attempts, last):
    job = flaky(harness, errors, retry_delay=0, **options).submit()
    assert (job.wait().attempts, job.info().error.type) == (attempts, last)


def test_retry_after_and_a_deadline_that_includes_retries(harness):
    job = flaky(harness, [fleet.Retry(after=30), OSError("down")], retries=5, retry_delay=100, deadline=60).submit()
    with pytest.raises(fleet.ResultTimeout, match="clock"):
        job.result()
    harness.advance(29)
    assert harness.drain() == 0
    harness.advance(1)
    assert harness.drain() == 1
    harness.advance(30)
    with pytest.raises(fleet.JobExpired, match="last error was OSError: down"):
        job.result()


def test_fallback_gets_the_arguments_and_chains_its_own_error(harness):
    @harness.app.profile("main", budget=1).task(fallback=lambda a, b=1: a / b)
    def task(a, b=1):
        raise OSError("down")

    assert task.call(6, b=2) == harness.app.job(task.submit(6, 2).id).result() == 3
    assert task.dispatch(8, 2).result == asyncio.run(task.aio.call(4)) == 4
    with pytest.raises(ZeroDivisionError) as caught:
        task.call(1, 0)
    assert caught.value.__cause__.type == "OSError"
    job = task.submit(1)
    job.cancel()
    with pytest.raises(fleet.JobCancelled):
        job.result()


def test_a_call_falls_back_with_no_worker_a_full_queue_and_a_frozen_redis(own_server):
    redis, seen = own_server(), []
    # Were the call to wait for Redis, this test would run out of time.
    with Fleet(redis.url, timeout=3600) as app:

        def on_error(error, info):
            seen.append((type(error), info.state))
            threading.Event().wait(5)

        @app.profile("main", budget=1, max_queue=1).task(deadline=0.5, fallback=lambda n: -n, on_error=on_error)
        def task(n): ...

        def expired(count):
            """With no worker, only a look at a job expires it. Hooks have a thread each, and keep no order."""
            until(lambda: not app.jobs("main", "queued") and app.metrics()["main"].expired == len(seen) == count)

        # These jobs must reach Redis, and their waits begin, before the deadline.
        soon, patient = task.options(deadline=2.5), task.options(deadline=3600)
        assert app.drain() == 0
        assert soon.call(1) == -1
        expired(1)
        waiting = soon.submit(2)
        with redis.frozen():
            assert waiting.result() == -2
        expired(2)
        patient.submit(0)
        assert patient.call(3) == -3
        until(lambda: len(seen) == 3)
        with redis.frozen():
            assert task.call(4) == asyncio.run(task.aio.call(4)) == -4
    until(lambda: len(seen) == 5)
    assert seen[1:3] == [(fleet.JobExpired, "expired"), (fleet.QueueFull, "shed")]


def test_on_error_runs_on_the_worker_after_each_failed_attempt(project):
    tasks = project.load("""
        class Refused(OSError):
            def __init__(self, status):
                super().__init__(f"status {status}")
                self.status, self.lock = status, threading.Lock()

        def report(error, info):
            note("error", type(error).__name__, str(error), getattr(error, "status", None), info.attempts, info.state)
            time.sleep(600) if info.attempts == 1 else 1 / 0

        @app.profile("main", budget=1).task(on_error=report, retries=2, retry_delay=0, timeout=3)
        def task():
            attempt = fleet.current_job().attempt
            if attempt == 1:
                raise Refused(503)
            if attempt == 2:
                os._exit(9)
            time.sleep(600 if attempt == 3 else 0)
            return "done"
    """)
    worker = project.worker()
    assert tasks.task.call() == "done"
    assert sorted((note.details for note in project.noted("error", 3)), key=lambda details: details[3]) == [
        ["Refused", "status 503", 503, 1, "delayed"],
        ["TaskFailed", "WorkerCrashed: its process exited with code 9 (crash 1 of 3)", None, 2, "queued"],
        ["TaskTimeout", "TaskTimeout: the attempt ran past its timeout of 3s", None, 3, "delayed"],
    ]
    until(lambda: "on_error of task task raised ZeroDivisionError" in worker.log)


def test_an_on_error_that_kills_its_process_changes_nothing(project):
    tasks = project.load("""
        @app.profile("main", budget=1).task(on_error=lambda *_: (note("error"), os._exit(1)), max_crashes=1)
        def divide(n):
            return 1 / n
    """)
    jobs = tasks.divide.submit_many([(0,), (1,)])
    project.burst()
    assert (jobs[0].info().error.type, jobs[1].result(), len(project.notes("error"))) == ("ZeroDivisionError", 1, 1)


def test_the_breaker_opens_for_all_lets_one_trial_through_and_closes(project):
    tasks = project.load("""
        breaker = fleet.Breaker(failure_rate=0.5, min_calls=4, cooldown=1)

        @app.profile("main", budget=6, executor="thread", breaker=breaker).task
        def ask(n):
            note("asked", n)
            if n >= 100 and not (HERE / "healed").exists():
                hold(f"trial-{len((HERE / 'notes').read_text().splitlines())}")
            if not (HERE / "healed").exists():
                raise ConnectionError
            return n
    """)
    for _ in range(3):
        project.worker("--slots", 2)
    for job in tasks.ask.submit_many([(n,) for n in range(4)]):
        assert job.wait(30).state == "failed"
    waiting = tasks.ask.submit_many([(n,) for n in range(100, 130)])

    def breaker():
        return tasks.app.metrics()["main"]

    for asked in (5, 6):
        project.noted("asked", asked)
        with pytest.raises(fleet.CircuitOpen):
            tasks.ask.call(0)
        assert (breaker().breaker, breaker().in_flight, len(project.notes("asked"))) == ("trying", 1, asked)
        if asked == 6:
            project.release("healed")
        project.release(f"trial-{asked}")
    assert [(job.result(30), job.info().attempts) for job in waiting] == [(n, 1) for n in range(100, 130)]
    assert (breaker().breaker, breaker().failed) == ("closed", 4)


def test_a_call_that_waits_fails_fast_when_the_breaker_opens(app):
    @app.profile("main", budget=1, breaker=Breaker(min_calls=1, cooldown=3600)).task(fallback=lambda: "cached")
    def ask():
        raise ConnectionError

    ask.submit()
    answers = []
    caller = threading.Thread(target=lambda: answers.append(ask.call()))
    caller.start()
    until(lambda: app.metrics()["main"].queued == 2)
    assert app.drain() == 1
    caller.join(20)
    assert answers == ["cached"] == [ask.dispatch().result]


def test_info_progress_and_listeners(project):
    tasks = project.load("""
        for event in ("started", "succeeded", "failed", "retried"):
            app.on(event, lambda info, event=event: note("heard", event, info.attempts))
        app.on("started", lambda info: time.sleep(600))
        app.on("succeeded", lambda info: 1 / 0)

        @app.profile("main", budget=1).task(retries=1, retry_delay=0)
        def task(succeeds):
            job = fleet.current_job()
            note("attempt", job.id, job.token)
            for done in range(100_000):
                job.progress(done + 1, 200_000)
            hold()
            if job.attempt == 1 or not succeeds:
                raise ValueError
    """)
    assert fleet.current_job() is None
    worker = project.worker()
    job = tasks.task.submit(True)
    until(lambda: job.info().progress == (100_000, 200_000))
    info = job.info()
    assert (info.state, info.attempts, info.worker.split(":")[1]) == ("running", 1, str(worker.pid))
    project.release()
    info = job.wait(30)
    assert (info.progress, info.call_duration > 0, info.queue_duration > 0) == ((100_000, 200_000), True, True)
    first, second = (note.details for note in project.notes("attempt"))
    assert first[0] == second[0] == job.id
    assert first[1] < second[1]
    tasks.task.submit(False)
    heard = sorted(tuple(note.details) for note in project.noted("heard", 8))
    assert heard == sorted([("started", 1), ("retried", 1), ("started", 2)] * 2 + [("succeeded", 2), ("failed", 2)])


def test_dead_letters_from_the_command_line(project):
    tasks = project.load("""
        from dataclasses import dataclass

        @dataclass
        class Page:
            number: int

        @app.profile("main", budget=1).task
        def read(page: Page, note=""):
            if not (HERE / "fixed").exists():
                raise ValueError("bad \\x1b[2J page")
            return {"page": page}
    """)
    jobs = tasks.read.submit_many([(tasks.Page(n),) for n in range(5)])
    project.worker()
    jobs[-1].wait(30)

    first = json.loads(project.fleet("jobs", "list", "main", "--limit", 3, "--json"))
    rest = project.fleet("jobs", "list", "main", "--cursor", first["cursor"])
    listed = [job["id"] for job in first["jobs"]] + [line.split()[0] for line in rest.splitlines()[1:]]
    assert listed == [job.id for job in reversed(jobs)]
    shown = project.fleet("jobs", "show", jobs[0].id)
    assert "Page({'number': 0})" in shown
    assert "raise ValueError" in shown
    assert "\x1b" not in shown + rest

    project.fleet("jobs", "discard", jobs[0].id)
    project.release("fixed")
    project.fleet("jobs", "retry", "--all", "main")
    assert [job.result(30)["page"].number for job in jobs[1:]] == [1, 2, 3, 4]
    assert json.loads(project.fleet("submit", "main", "read", "[7]", "-k", 'note="x"', "--wait")) == {"page": [7]}
    delayed = project.fleet("submit", "main", "read", "1", "--delay", "1h").strip()
    assert delayed in project.fleet("jobs", "list", "main", "--state", "delayed")
    project.fleet("jobs", "cancel", delayed)
    assert tasks.app.job(delayed).status() == "cancelled"

    for command, message in [
        (["jobs", "show", jobs[0].id], "there is no job"),
        (["jobs", "retry", jobs[1].id], "is not a dead letter"),
        (["jobs", "cancel", jobs[1].id], "has already succeeded"),
        (["submit", "main", "read", "a.png"], "is not JSON"),
        (["submit", "main", "read", "--wait", "--timeout", "2.5"], "missing a required argument"),
    ]:
        done = project.run("fleet", *command)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_a_job_that_fails_every_trial_uses_its_attempts_in_the_end(harness):
    @harness.app.profile("main", budget=1, key_budget=1, breaker=Breaker(min_calls=1)).task(key=lambda n: "one")
    def invert(n):
        return 1 / n

    *_, last = invert.submit_many([(0,), (0,), (2,)])
    for _ in range(30):
        harness.drain()
        harness.advance(10)
    assert (last.result(), harness.app.metrics()["main"].breaker) == (0.5, "closed")


class Busy(fleet.Retry):
    pass


@pytest.mark.parametrize("error", [fleet.Retry(), Busy()])
@pytest.mark.parametrize(("retries", "reason"), [(0, "the task has retries=0"), (1, "retries=1 is used up")])
def test_a_retry_that_fails_the_job_says_why(harness, caplog, error, retries, reason):
    job = flaky(harness, [error] * 2, retries=retries, retry_delay=0).submit()
    with pytest.raises(fleet.TaskFailed, match=f"{reason}.*retries=.*Snooze") as failure:
        job.result()
    assert failure.value.message in caplog.text
