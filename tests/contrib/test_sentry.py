"""Each failure is one event at a Sentry endpoint, from real workers with the real SDK.

Sentry patches the standard library for good, so it is never set up in the tests' own process.
"""

import json
import textwrap

import pytest

from tests.contrib.telemetry import EXPORT_SPANS, SentryEndpoint, spans_of
from tests.support.projects import is_running
from tests.support.servers import until

TRACE, PARENT = "a" * 32, "b" * 16
REQUEST = {"sentry-trace": f"{TRACE}-{PARENT}-1"}

SET_UP = """
    import logging, sentry_sdk
    from sentry_sdk.integrations.asyncio import AsyncioIntegration
    from sentry_sdk.integrations.logging import LoggingIntegration
    from fleet.contrib import sentry

    def init(*integrations, **options):
        if "FLEET_TEST_PROJECT" in os.environ:
            integrations = [LoggingIntegration(event_level=logging.ERROR), *integrations]
            sentry_sdk.init(os.environ["DSN"], integrations=integrations, auto_enabling_integrations=False, **options)

    def arguments(sent):
        if sentry_sdk.VERSION.startswith("2."):
            return {"send_default_pii": sent}
        return {"data_collection": {"queues": sent}}

    def sign(name):
        sentry_sdk.set_user({"id": name})
        sentry_sdk.set_tag(name, "yes")
        sentry_sdk.add_breadcrumb(message=name)
"""


@pytest.fixture
def endpoint(monkeypatch):
    endpoint = SentryEndpoint()
    monkeypatch.setenv("DSN", endpoint.dsn)
    yield endpoint
    endpoint.close()


def error_of(event):
    return event["exception"]["values"][-1]


def trace_of(event):
    return event["contexts"]["trace"]["trace_id"]


def signatures(event):
    """Whose user, tags and breadcrumbs the event has."""
    crumbs = [crumb["message"] for crumb in event.get("breadcrumbs", {}).get("values", ())]
    tags = [name for name, value in event.get("tags", {}).items() if value == "yes"]
    return event.get("user", {}).get("id"), tags, crumbs


def run_script(project, source):
    (project.folder / "script.py").write_text(textwrap.dedent(source))
    done = project.run("python", "script.py")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.compat
def test_a_failure_is_one_event_with_its_frames_in_a_scope_of_its_own(project, endpoint):
    tasks = project.load(
        SET_UP
        + """
    @app.around_job
    def sign_in(job):
        if name := job.args[0]:
            sign(name)
        yield

    sentry.instrument(app)
    sentry.instrument(app)
    init(traces_sample_rate=1.0, **arguments(False))
    sentry_sdk.set_tag("region", "eu")

    def decline():
        raise ValueError("declined")

    def plain(name, meets=0):
        if meets:
            meeting.wait(30)
        decline()

    async def coroutine(name):
        if name:
            await async_meeting.wait()
        decline()

    meeting, async_meeting = threading.Barrier(2), asyncio.Barrier(2)
    in_process = app.profile("process", budget=1).task(plain)
    on_thread = app.profile("thread", budget=2, executor="thread").task(plain)
    on_loop = app.profile("loop", budget=2).task(coroutine)
    """
    )
    jobs = {}
    for name in ("ann", "bob", None):
        for task, *more in [(tasks.in_process,), (tasks.on_thread, bool(name)), (tasks.on_loop,)]:
            jobs[task.options(headers=REQUEST if name else {}).submit(name, *more)] = name, task.name
    log = project.burst().log

    assert len(endpoint.events) == 9 and "contrib/sentry" not in log
    for job, (name, task) in jobs.items():
        [event], profile = endpoint.of(job.id), job.id.partition(":")[0]
        error = error_of(event)
        assert (error["type"], error["value"], event["transaction"]) == ("ValueError", "declined", task)
        assert (error["mechanism"]["type"], error["mechanism"]["handled"]) == ("fleet", False)
        assert [frame["function"] for frame in error["stacktrace"]["frames"]] == ["sign_in", task, "decline"]
        assert signatures(event) == ((name, [name], [name]) if name else (None, [], []))
        assert event["tags"].items() >= {"region": "eu", "fleet.task": task, "fleet.profile": profile}.items()
        assert event["contexts"]["fleet"]["attempt"] == 1 and "fleet.args" not in event["extra"]
    # Each job that came from no request has a trace of its own.
    assert [trace_of(event) for event in endpoint.events].count(TRACE) == 6
    assert len(set(map(trace_of, endpoint.events))) == 4
    in_request = sorted(segment for segment in endpoint.segments if segment[1] == TRACE)
    assert in_request == [("coroutine", TRACE, PARENT, "error")] * 2 + [("plain", TRACE, PARENT, "error")] * 4


def test_each_way_for_an_attempt_to_end_is_reported_once_or_is_no_failure(project, endpoint):
    tasks = project.load(
        SET_UP
        + """
    init()
    sentry.instrument(app)
    main, shared = app.profile("main", budget=1), app.profile("shared", budget=8, executor="async")

    @main.task(timeout=0.3, retries=1, retry_delay=0)
    def slow():
        sign("slow")
        hold("never")

    @main.task(timeout=1, retries=1, retry_delay=0)
    def slow_then_snoozes():
        if fleet.current_job().attempt == 1:
            hold("never")
        if not (HERE / "snoozed").exists():
            (HERE / "snoozed").touch()
            raise fleet.Snooze(0.01)

    @main.task(max_crashes=2)
    def crash():
        os._exit(3)

    @main.task(retries=2, retry_delay=0)
    def never_ready():
        raise fleet.Retry("not yet")

    @main.task(retries=1, retry_delay=0)
    def flaky():
        if fleet.current_job().attempt == 1:
            raise fleet.TaskTimeout("TaskTimeout", "of another job")

    @main.task
    def logs_and_raises():
        try:
            raise KeyError("twice")
        except KeyError:
            logging.getLogger("shop").exception("no such key")
            raise

    @main.task
    def bad_result():
        return object()

    @shared.task
    async def wait(name):
        note(name)
        await asyncio.sleep(60)

    @shared.task
    async def leaks_a_cancellation():
        raise asyncio.CancelledError

    @shared.task(timeout=0.3)
    def fails_after_its_timeout():
        hold()
        raise ValueError("too late")
    """
    )
    worker = project.worker()
    cancelled = tasks.wait.submit("cancelled")
    project.noted("cancelled")
    cancelled.cancel()
    expected = {
        tasks.wait.options(deadline=2, headers=REQUEST).submit("expires"): ["JobExpired"],
        **{
            task.options(headers=REQUEST).submit(): types
            for task, types in [
                (tasks.slow, ["TaskTimeout"] * 2),
                (tasks.slow_then_snoozes, ["TaskTimeout"]),
                (tasks.never_ready, ["Retry"]),
                (tasks.flaky, ["TaskTimeout"]),
                (tasks.logs_and_raises, ["KeyError"]),
                (tasks.bad_result, ["EncodeError"]),
                (tasks.leaks_a_cancellation, ["CancelledError"]),
            ]
        },
    }
    for job in expected:
        job.wait(60)
    for task, types in [(tasks.fails_after_its_timeout, ["TaskTimeout"]), (tasks.crash, ["WorkerCrashed"] * 2)]:
        expected[job := task.options(headers=REQUEST).submit()] = types
        job.wait(60)
        project.release()
    worker.stop()

    assert {job: [error_of(event)["type"] for event in endpoint.of(job.id)] for job in expected} == expected
    assert len(endpoint.events) == sum(map(len, expected.values()))
    assert set(map(trace_of, endpoint.events)) == {TRACE}
    by_task = {event["tags"]["fleet.task"]: event for event in endpoint.events}
    assert error_of(by_task["never_ready"])["stacktrace"]["frames"][-1]["function"] == "never_ready"
    assert by_task["never_ready"]["contexts"]["fleet"]["attempt"] == 3
    assert by_task["slow"]["fingerprint"] == ["fleet", "TaskTimeout", "main", "slow"]
    assert error_of(by_task["crash"])["value"] == "its process exited with code 3 (crash 2 of 2)"
    # The supervisor has logged the other jobs' retries by then.
    assert signatures(by_task["crash"]) == (None, [], [])


def test_an_event_outlives_its_child_and_sentry_changes_no_outcome(project, endpoint):
    tasks = project.load(
        SET_UP
        + """
    init(traces_sample_rate=1.0)
    sentry.instrument(app)
    main = app.profile("main", budget=1)

    @main.task
    def leaves_a_program():
        # Sentry is far away, so that killing the child is quicker than reaching it.
        sys.addaudithook(lambda event, details: event == "socket.connect" and time.sleep(0.25))
        subprocess.Popen(["sleep", "60"])
        raise ValueError("and the child is killed")

    @main.task(timeout=4)
    def fail():
        raise ValueError("in time")

    @main.task
    def pid():
        return os.getpid()

    @main.task(stop_grace=30)
    def first():
        note("first")
        hold()
    """
    )
    project.worker()
    # The SDK starts its threads during a child's first job. They must not count as work that the job has left running.
    job = tasks.first.submit()
    [first] = project.noted("first")
    job.cancel()
    assert tasks.pid.call() == first.pid

    job = tasks.leaves_a_program.submit()
    endpoint.wait_for(1)
    assert len(endpoint.of(job.id)) == 1
    damaged = {"sentry-trace": "?", "sentry-baggage": "sentry-sample_rand=x,=,%", "traceparent": "--"}
    assert tasks.pid.options(headers=damaged).call() != first.pid
    assert tasks.pid.options(headers=damaged | REQUEST).call() != first.pid
    endpoint.answers.clear()
    assert tasks.fail.submit().wait(30).error.type == "ValueError"
    endpoint.answers.set()
    assert error_of(endpoint.wait_for(2)[1])["value"] == "in time"


def test_a_request_shares_its_trace_with_its_jobs_and_nothing_else(project, endpoint):
    project.load(
        SET_UP
        + """
    init(traces_sample_rate=1.0, **arguments(True))
    sentry_sdk.set_tag("region", "eu")
    sentry.instrument(app)
    main = app.profile("main", budget=4)

    @main.task
    def fail(name, size=0, data=b""):
        sign(name)
        raise ValueError(name)

    @main.task
    async def fail_async(name):
        fail(name)

    @main.task
    def nest():
        sign("outer")
        return fail.submit("nested").id

    @app.on("succeeded")
    def broken(info):
        raise RuntimeError("in a listener")
    """
    )
    output = run_script(
        project,
        f"""
        import contextlib
        from tasks import *

        sign("caller")
        baggage = "sentry-trace_id={TRACE}," + ",".join(f"sentry-{{n}}={{'x' * 200}}" for n in range(100))
        sentry_sdk.continue_trace({REQUEST} | {{"baggage": baggage}})
        with contextlib.suppress(fleet.TaskFailed):
            fail.dispatch("dispatched", data=b"x" * 20_000)
        with contextlib.suppress(fleet.TaskFailed):
            asyncio.run(fail_async.aio.dispatch("awaited"))
        nest.submit()
        app.drain()

        # A task of a script runs in a fork of the caller, if it needs a child.
        @main.task(timeout=30)
        def in_fork():
            fail("forked")

        with contextlib.suppress(fleet.TaskFailed):
            in_fork.dispatch()
        sentry_sdk.capture_message("the caller's own")
        print(json.dumps(dict(fail.submit("never run").headers())))
        """,
    )
    failures = {error_of(event)["value"]: event for event in endpoint.events if "exception" in event}
    assert sorted(failures) == ["awaited", "dispatched", "forked", "nested"] and len(endpoint.events) == 6
    for name, event in failures.items():
        assert (signatures(event), trace_of(event), event["tags"]["region"]) == ((name, [name], [name]), TRACE, "eu")
    extra = failures["dispatched"]["extra"]
    assert extra["fleet.args"] == ["'dispatched'"] and len(extra["fleet.kwargs"]["data"]) <= 500
    [own] = [event for event in endpoint.events if event.get("message") == "the caller's own"]
    assert signatures(own)[:2] == ("caller", ["caller"]) and "fleet.task" not in own["tags"]
    assert not set(signatures(own)[2]) & {*failures, "outer"}
    [logged] = [event for event in endpoint.events if "logentry" in event]
    assert logged["fingerprint"] == ["fleet", "callback_failed"]
    assert f"sentry-trace_id={TRACE}" in json.loads(output)["sentry-baggage"] and len(output) < 1100


@pytest.mark.parametrize(("when", "library"), [("at import", "uvloop"), ("in on_child_start", "asyncio")])
def test_sentry_fleet_and_opentelemetry_patch_and_trace_together(project, endpoint, when, library):
    tasks = project.load(
        SET_UP
        + f"""
    from {library} import new_event_loop

    sentry.instrument(app)
    if {when == "at import"}:
        init(traces_sample_rate=1.0)

    @app.on_child_start
    async def patch_the_loop():
        init(AsyncioIntegration(), traces_sample_rate=1.0)
    """
        + EXPORT_SPANS
        + """
    loop = app.profile("loop", budget=4, executor="async", loop_factory=new_event_loop)
    SHOW = ["/bin/sh", "-c", "echo $FLEET_CHILD/$FLEET_TOKEN/$SUBPROCESS_SENTRY_TRACE/$OWN"]

    @loop.task
    def environments():
        own = {"OWN": "own"}
        positional = subprocess.Popen(SHOW, -1, None, None, subprocess.PIPE, None, None, True, False, None, own)
        shown = [positional.communicate()[0], subprocess.check_output(SHOW, env=own), subprocess.check_output(SHOW)]
        assert own == {"OWN": "own"}
        return os.environ["FLEET_CHILD"], fleet.current_job().token, shown

    @loop.task
    async def program():
        note("program", (process := await asyncio.create_subprocess_exec("sleep", "60")).pid)
        await process.wait()

    async def part(error):
        raise error

    @loop.task(retries=1, retry_delay=0)
    async def in_group():
        sign("ann")
        async with asyncio.TaskGroup() as group:
            group.create_task(part(fleet.Retry() if fleet.current_job().attempt == 1 else ValueError("in a group")))

    @loop.task
    def wraps_a_coroutine():
        return part(ValueError("wrapped"))

    # With a timeout in the profile, Fleet follows each step of the loop.
    @loop.task(timeout=60)
    async def fail():
        raise ValueError("alone")
    """
    )
    worker = project.worker()
    with tasks.tracer.start_as_current_span("request") as request:
        trace = f"{request.context.trace_id:032x}"
        folder, token, shown = tasks.environments.call()
        for line, own in zip(shown, ["own", "own", ""], strict=True):
            assert line.decode().startswith(f"{folder}/{token}/{trace}-") and line.decode().endswith(f"/{own}\n")

        job = tasks.program.submit()
        [program] = project.noted("program")[0].details
        job.cancel()
        until(lambda: not is_running(program), what="the program to be killed")

        jobs = [task.submit() for task in (tasks.in_group, tasks.wraps_a_coroutine, tasks.fail)]
        assert [job.wait(30).error.message for job in jobs] == ["in a group", "wrapped", "alone"]
    worker.stop()

    assert len(endpoint.events) == 3
    events = [endpoint.of(job.id)[0] for job in jobs]
    assert [(error_of(event)["value"], signatures(event)[0]) for event in events] == [
        ("in a group", "ann"),
        ("wrapped", None),
        ("alone", None),
    ]
    assert set(map(trace_of, events)) == {trace}
    assert [span["context"]["trace_id"] for span in spans_of(project, "process loop")] == [f"0x{trace}"] * 6


def test_writes_that_a_django_task_did_not_commit_are_a_failure(project, endpoint):
    project.load(
        SET_UP
        + """
    init()
    sentry.instrument(app)

    @app.profile("main", budget=1).task
    def forgets_to_commit():
        from django.db import connection

        connection.set_autocommit(False)
        connection.cursor().execute("INSERT INTO orders VALUES (1)")
    """
    )
    output = run_script(
        project,
        """
        import django.conf, django.db
        from tasks import *

        django.conf.settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop"}})
        django.db.connection.cursor().execute("CREATE TABLE orders (id)")
        job = forgets_to_commit.submit()
        app.drain()
        print(job.info().error.message)
        """,
    )
    assert [error_of(event)["value"] for event in endpoint.events] == [output.strip()]
