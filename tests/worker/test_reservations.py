"""Short jobs that a busy slot has reserved behave as if each had been claimed in its turn."""

import random
import signal

import pytest

import fleet
from tests.support.projects import is_running, peak
from tests.support.servers import until

EXECUTORS = ["process", "thread", "async"]
# Every job counts as short, and reserved jobs wait for as long as the test says, so that nothing here depends on the
# machine's speed. No poll hides a missed wake-up.
TASKS = """
    if sys.argv[0].endswith("fleet-worker"):
        from fleet.engine import forecast
        from fleet.store import work
        forecast.HORIZON_SECONDS, forecast.START_BY_SECONDS, work.ASK_AGAIN_SECONDS = 600, {patience}, 600

    main = app.profile("main", executor={executor!r}, **{settings})

    def run(name, code=""):
        note("ran", name)
        exec(code)
        return os.getpid()

    async def run_async(name, code=""):
        return await asyncio.to_thread(run, name, code) if code else run(name)

    function = run_async if {executor!r} == "async" else run
    job = main.task(function, name="job")
    timed = main.task(function, name="timed", timeout=0.5)
    at_most_once = main.task(function, name="at_most_once", max_crashes=1)
"""


class Rig:
    """A worker that has run enough short jobs of each task to reserve the next."""

    def __init__(self, project, executor="process", slots=1, patience=600, **settings):
        self.project, self.slots = project, slots
        source = TASKS.format(executor=executor, patience=patience, settings={"budget": slots} | settings)
        self.tasks = tasks = project.load(source)
        held = tasks.job.submit_many([(None, "hold('warm')")] * slots)
        self.worker = project.worker("--slots", slots, "--poll-interval", "1h")
        project.noted("ran", slots, 60)
        project.release("warm")
        for task in (tasks.job, tasks.timed, tasks.at_most_once):
            for job in held + task.submit_many([(None,)] * 10):
                job.result(30)
        (project.folder / "notes").unlink()

    def batch(self, task="job", **code):
        """Six jobs, behind one that makes the worker see a backlog. With one slot, all but the first are reserved."""
        calls = [(name, code.get(name, "")) for name in "abcdef"]
        return getattr(self.tasks, task).submit_many([("",), *calls])[1:]

    @property
    def ran(self):
        return "".join(note.details[0] for note in self.project.notes("ran"))

    @property
    def metrics(self):
        return self.tasks.app.metrics()["main"]

    def wait_for(self, name):
        until(lambda: name in self.ran)


def reserved(server):
    return server.client.zcard("fleet:{main}:reserved")


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_reserved_job_is_queued_and_one_that_turns_slow_is_running(project, server, executor):
    rig = Rig(project, executor)
    a, b, *behind = rig.batch(b="hold()")
    a.result(30)
    assert (b.status(), [job.status() for job in behind], reserved(server)) == ("running", ["queued"] * 4, 4)
    assert (rig.metrics.in_flight, rig.metrics.queued) == (1, 4)
    project.release()
    infos = [job.wait(30) for job in (b, *behind)]
    assert (rig.ran, [info.attempts for info in infos]) == ("abcdef", [1] * 5)
    # Its start is when it began, and not when it was reserved.
    assert (infos[1].started_at - infos[0].started_at).total_seconds() >= infos[0].call_duration / 2


def test_jobs_behind_one_that_turns_slow_go_back_for_other_workers(project, server):
    rig = Rig(project, patience=0.5)
    # There are more than it reserves, so it could ask for the same ones again as it gives them back.
    _, _, b, *behind = rig.tasks.job.submit_many([("",), ("a",), ("b", "hold()"), *[("c",)] * 200])
    rig.wait_for("b")
    until(lambda: reserved(server) == 0)
    assert (rig.ran, rig.metrics.queued) == ("ab", 200)
    project.fleet("profile", "set", "main", "--budget", 2)
    project.worker()
    assert [job.wait(60).attempts for job in behind] == [1] * 200
    assert b.status() == "running"
    project.release()


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_slot_that_comes_free_takes_the_jobs_behind_a_slow_one(project, executor):
    rig = Rig(project, executor, slots=2)
    jobs = rig.tasks.job.submit_many([("", "hold()" if n == 20 else "") for n in range(60)])
    slow = jobs.pop(20)
    assert [job.wait(30).state for job in jobs] == ["succeeded"] * 59
    assert (slow.status(), rig.metrics.in_flight) == ("running", 1)
    project.release()


def test_a_crash_of_a_child_costs_only_its_own_job(project):
    rig = Rig(project)
    a, b, c, *behind = rig.batch(c="os._exit(1)")
    with pytest.raises(fleet.TaskFailed, match="exited with code 1"):
        c.result(60)
    assert [job.wait(30).attempts for job in (a, b, *behind)] == [1] * 5
    assert sorted(rig.ran) == list("abcccdef")


def test_jobs_that_are_lost_with_their_worker_use_no_attempt_and_then_run_singly(project, server):
    rig = Rig(project, lease=1)
    a, *lost = rig.batch(b="hold()", d="hold('d')")
    a.result(30)
    rig.worker.signal(signal.SIGKILL)
    rig.worker.wait()
    project.release()
    project.worker("--slots", 1)
    rig.wait_for("d")
    until(lambda: reserved(server) == 0)
    project.release("d")
    # The first of them may have run for long enough to be known as the one that was running.
    assert [job.wait(60).attempts for job in lost][1:] == [1] * 4


def test_a_task_that_may_not_run_again_after_a_loss_is_never_reserved(project, server):
    rig = Rig(project)
    a, *_ = rig.batch("at_most_once", b="hold()")
    a.result(30)
    rig.wait_for("b")
    assert reserved(server) == 0


def test_a_job_that_leaves_a_program_running_is_the_last_in_its_child(project):
    rig = Rig(project)
    _, b, *behind = rig.batch(b="note('left', subprocess.Popen(['sleep', '600']).pid)")
    assert b.result(30) not in {job.result(60) for job in behind}
    assert not is_running(project.notes("left")[0].details[0])
    assert rig.ran == "abcdef"


@pytest.mark.parametrize("executor", ["process", "thread"])
def test_a_reserved_job_that_is_cancelled_never_starts(project, server, executor):
    rig = Rig(project, executor)
    jobs = rig.batch(b="hold()")
    jobs[0].result(30)
    assert (cancelled := jobs.pop(3)).cancel()
    until(lambda: reserved(server) == 0)
    project.release()
    assert [job.wait(30).state for job in jobs] == ["succeeded"] * 5
    assert (rig.ran, cancelled.wait(0).attempts, cancelled.wait(0).started_at) == ("abcef", 0, None)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_reserved_job_that_ran_as_it_was_cancelled_shows_its_attempt(project, server, executor):
    rig = Rig(project, executor)
    a, _, c, *behind = rig.batch(b="hold()")
    a.result(30)
    # The child goes on to the reserved jobs, and Redis does not hear of it.
    rig.worker.signal(signal.SIGSTOP)
    try:
        project.release()
        rig.wait_for("c")
        assert (c.status(), c.cancel()) == ("queued", True)
        at_once = c.wait(0)
    finally:
        rig.worker.signal(signal.SIGCONT)
    assert [job.wait(30).state for job in behind] == ["succeeded"] * 3
    until(lambda: not c.info().stopping)
    assert (at_once.state, at_once.attempts, bool(at_once.started_at), c.info()) == ("cancelled", 1, True, at_once)


def test_a_timeout_counts_from_the_start_and_stops_only_its_own_job(project):
    rig = Rig(project)
    pause = "time.sleep(0.15)"
    jobs = rig.batch("timed", a=pause, b=pause, c=pause, d=pause, e="hold()")
    assert [job.wait(30).state for job in jobs] == ["succeeded"] * 4 + ["failed", "succeeded"]
    assert (rig.ran, jobs[4].wait(0).error.type) == ("abcdef", "TaskTimeout")


def test_jobs_that_arrive_while_one_runs_do_not_tell_it_to_stop(project):
    rig = Rig(project)
    watch = "time.sleep(0.002); assert not fleet.current_job().stopping"
    jobs = rig.tasks.job.submit_many([("", watch)] * 200)
    assert {job.wait(30).state for job in jobs} == {"succeeded"}


def test_a_worker_that_is_stopping_gives_its_reserved_jobs_back_at_once(project, server):
    rig = Rig(project)
    jobs = rig.batch(b="hold()")
    jobs[0].result(30)
    rig.worker.signal(signal.SIGTERM)
    until(lambda: reserved(server) == 0)
    project.release()
    assert rig.worker.wait() == 0
    assert ([job.status() for job in jobs], rig.ran) == (["succeeded"] * 2 + ["queued"] * 4, "ab")


def test_a_child_starts_no_reserved_job_late_while_its_supervisor_is_frozen(project):
    rig = Rig(project, patience=1)
    jobs = rig.batch(b="hold(); time.sleep(1); note('ended')")
    rig.wait_for("b")
    rig.worker.signal(signal.SIGSTOP)
    project.release()
    project.noted("ended")
    project.fleet("profile", "pause", "main")
    rig.worker.signal(signal.SIGCONT)
    jobs[1].result(30)
    until(lambda: rig.metrics.in_flight == 0)
    assert (rig.ran, rig.metrics.queued) == ("ab", 4)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_each_job_runs_once_within_the_budget_however_often_reservations_run_out(project, executor):
    rig = Rig(project, executor, slots=3, patience=0.004)
    family, chance = set(rig.worker.family()), random.Random(5)
    timed = "start = time.monotonic(); time.sleep({}); note('span', start, time.monotonic())"
    codes = [timed.format(chance.choice([0, 0, 0, 0.001, 0.006])) for _ in range(1000)]
    jobs = rig.tasks.job.submit_many(list(enumerate(codes)))
    assert {job.wait(30).attempts for job in jobs} == {1}
    assert sorted(note.details[0] for note in project.notes("ran")) == list(range(1000))
    assert peak([note.details for note in project.notes("span")]) == 3
    assert set(rig.worker.family()) == family
