"""Timeouts, deadlines and cancellation really stop the work, and cost no other job."""

import pytest

import fleet
from tests.support.projects import is_running
from tests.support.servers import until

HANGS = """
    import socket
    main = app.profile("main", budget=3, executor=EXECUTOR)

    def block(way):
        if way == "sleep":
            time.sleep(600)
        elif way == "socket":
            ends = socket.socketpair()
            ends[0].recv(1)
        elif way == "c":
            sum(range(10**12))
        else:
            program = subprocess.Popen("sleep 600 & echo $!; wait", shell=True, stdout=subprocess.PIPE)
            note("program", int(program.stdout.readline()))
            program.wait()

    def hang(way):
        note("hang")
        block(way)

    async def hang_async(way):
        note("hang")
        try:
            if way == "sleep":
                await asyncio.sleep(600)
            elif way == "socket":
                ends = socket.socketpair()
                ends[0].setblocking(False)
                await asyncio.get_running_loop().sock_recv(ends[0], 1)
            elif way == "subprocess":
                program = await asyncio.create_subprocess_shell("sleep 600 & echo $!; wait", stdout=subprocess.PIPE)
                note("program", int(await program.stdout.readline()))
                await program.wait()
            elif way == "deaf":
                await asyncio.sleep(600)
            else:
                block(way.removeprefix("blocking "))
        except asyncio.CancelledError:
            note("cancelled")
            if way == "deaf":
                await asyncio.sleep(600)
            raise

    async def innocent_async():
        note("innocent")
        await asyncio.to_thread(hold)

    def innocent():
        note("innocent")
        hold()

    is_async = EXECUTOR == "async"
    timed = main.task(hang_async if is_async else hang, name="timed", timeout=1, stop_grace=0.25)
    untimed = main.task(hang_async if is_async else hang, name="untimed")
    coroutine = main.task(hang_async, name="coroutine", timeout=1)
    retried = main.task(hang, name="retried", timeout=0.5, retries=1, retry_delay=0)
    bystander = main.task(innocent_async if is_async else innocent, name="bystander", max_crashes=1)
"""

# For tests in which no job blocks its child: one that is merely short of CPU must not count as blocked.
NO_BLOCKER = """
    if sys.argv[0].endswith("fleet-worker"):
        import fleet.executor.shared
        assert fleet.executor.shared.PING_SECONDS
        fleet.executor.shared.PING_SECONDS = 10
"""

WAYS = ["sleep", "socket", "c", "subprocess"]
CASES = [(executor, way) for executor in ("process", "thread", "async") for way in WAYS]


def load(project, executor, source=HANGS + NO_BLOCKER):
    return project.load(source.replace("EXECUTOR", repr(executor)))


def in_flight(tasks):
    return tasks.app.metrics()["main"].in_flight


@pytest.mark.parametrize(("executor", "way"), [*CASES, ("async", "deaf"), ("async", "blocking sleep")])
def test_a_timeout_stops_the_work_before_its_slot_is_free(project, executor, way):
    tasks = load(project, executor, HANGS if way in ("c", "blocking sleep") else HANGS + NO_BLOCKER)
    bystander = tasks.bystander.submit()
    project.worker("--slots", 3, "--grace", "1h")
    project.noted("innocent")
    job = tasks.timed.submit(way)
    with pytest.raises(fleet.TaskTimeout, match="timeout of 1s"):
        job.result(30)
    [hang] = project.notes("hang")
    stops_alone = way == "subprocess" or (executor == "async" and way in ("sleep", "socket"))
    if executor == "async" and stops_alone:
        project.noted("cancelled")
    if (executor, way) in [("thread", "sleep"), ("thread", "socket"), ("async", "deaf")]:
        assert (in_flight(tasks), is_running(hang.pid)) == (2, True), "the slot is held while the work goes on"
        tasks.bystander.submit()
        assert project.noted("innocent", 2)[1].pid != hang.pid, "and its child takes no more jobs"

    project.release()
    until(lambda: in_flight(tasks) == 0)
    assert not any(is_running(note.details[0]) for note in project.notes("program"))
    can_unwind = way in ("sleep", "socket") if executor == "process" else stops_alone
    assert can_unwind or not is_running(hang.pid)
    assert (bystander.wait(30).state, bystander.info().attempts) == ("succeeded", 1)
    assert (job.info().attempts, tasks.app.metrics()["main"].timed_out) == (1, 1)


@pytest.mark.parametrize("executor", ["process", "thread"])
def test_a_coroutine_is_cancelled_first_on_any_executor(project, executor):
    tasks = load(project, executor)
    project.worker()
    assert tasks.coroutine.submit("sleep").wait(30).error.type == "TaskTimeout"
    project.noted("cancelled")


@pytest.mark.parametrize(("executor", "way"), [("thread", "c"), ("async", "c"), ("async", "blocking sleep")])
def test_a_job_that_is_late_only_because_of_a_blocker_uses_no_attempt(project, executor, way):
    source = HANGS.replace("max_crashes=1", "timeout=2").replace("timeout=1", "timeout=3")
    tasks = load(project, executor, source)
    # Both are queued first, so that they start together.
    victim, blocker = tasks.bystander.submit(), tasks.timed.submit(way)
    project.worker()
    project.noted("hang")
    project.release()
    assert blocker.wait(30).error.type == "TaskTimeout"
    assert (victim.wait(30).state, victim.info().attempts) == ("succeeded", 1)


def test_a_retry_waits_for_a_stuck_thread_and_the_grace_ends_it(project):
    tasks = load(project, "thread")
    bystander = tasks.bystander.submit()
    project.worker("--grace", "2s")
    project.noted("innocent")
    job = tasks.retried.submit("sleep")
    first, _ = project.noted("hang", 2)
    assert not is_running(first.pid)
    assert job.wait(30).attempts == 2
    project.release()
    assert (bystander.wait(30).attempts, len(project.notes("innocent"))) == (1, 2)


@pytest.mark.parametrize("executor", ["process", "thread", "async"])
def test_cancel_and_deadline_stop_a_running_job(project, executor):
    tasks = load(project, executor)
    project.worker("--slots", 1)
    job = tasks.untimed.submit("subprocess")
    [program] = project.noted("program")
    assert job.cancel()
    with pytest.raises(fleet.JobCancelled):
        job.result(0)
    until(lambda: in_flight(tasks) == 0, 5)
    assert not is_running(program.details[0])

    with pytest.raises(fleet.JobExpired):
        tasks.untimed.options(deadline=2).call("sleep")
    # The caller keeps the deadline by its own clock, and may hear of it before Redis does.
    until(lambda: tasks.app.metrics()["main"].expired)
    until(lambda: in_flight(tasks) == 0, 5)
    metrics = tasks.app.metrics()["main"]
    assert (metrics.cancelled, metrics.expired, metrics.succeeded, metrics.failed) == (1, 1, 0, 0)


def test_a_deadline_in_the_code_binds_jobs_submitted_by_name(project, app):
    project.load("app.profile('main', budget=1).task(lambda: note('ran'), name='job', deadline=0.01)")
    project.burst()
    job = app.submit("main", "job")
    project.burst()
    assert (job.status(), job.info().attempts, project.notes("ran")) == ("expired", 0, [])


@pytest.mark.parametrize("executor", ["process", "async"])
def test_a_thread_that_a_coroutine_awaits_keeps_the_slot(project, executor):
    tasks = project.load(f"""
        @app.profile("main", budget=1, executor={executor!r}).task(timeout=2.5)
        async def job():
            note("started")
            await asyncio.to_thread(time.sleep, 600)
    """)
    project.worker()
    tasks.job.submit_many([(), ()])
    assert not is_running(project.noted("started", 2)[0].pid)


def test_a_slow_clean_up_costs_no_other_job(project):
    source = HANGS.replace('note("cancelled")', 'await asyncio.sleep(0.5); note("cancelled")')
    tasks = load(project, "async", source + NO_BLOCKER)
    bystander = tasks.bystander.submit()
    project.worker("--grace", "3s")
    tasks.timed.submit("sleep")
    project.noted("cancelled")
    cleaned_up = bystander.info().call_duration
    until(lambda: bystander.info().call_duration > cleaned_up + 3.5, what="the grace to pass")
    project.release()
    assert (bystander.wait(30).state, len(project.notes("innocent"))) == ("succeeded", 1)
