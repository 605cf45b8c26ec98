"""Brief jobs that run in turn in one child behave as if each had its own."""

import random
import signal

import pytest

import fleet
from tests.support.projects import is_running
from tests.support.servers import until

SLOTS = 6
# Every job counts as brief, so that nothing here depends on the machine's speed. No poll hides a missed wake-up.
TASKS = """
    if sys.argv[0].endswith("fleet-worker"):
        from fleet.executor import exclusive
        from fleet.store import work
        exclusive.BRIEF_US, exclusive.BUNDLE_SECONDS, work.ASK_AGAIN_SECONDS = 10**9, {patience}, 600

    @app.profile("main", budget={slots}).task(max_crashes=1)
    def job(name, code=""):
        note("ran", name)
        exec(code)
        return os.getpid()
"""


def warm(project, patience=600):
    """A worker whose children are all idle, and whose task is known to be brief."""
    tasks = project.load(TASKS.format(patience=patience, slots=SLOTS))
    jobs = tasks.job.submit_many([(None, "hold('warm')")] * SLOTS)
    worker = project.worker("--slots", SLOTS, "--poll-interval", "1h")
    project.noted("ran", SLOTS, 60)
    project.release("warm")
    for job in jobs:
        job.result(30)
    (project.folder / "notes").unlink()
    return tasks, worker


def batch(tasks, **code):
    return tasks.job.submit_many([(name, code.get(name, "")) for name in "abcdef"])


def ran(project):
    return "".join(note.details[0] for note in project.notes("ran"))


def test_a_batch_of_brief_jobs_runs_in_one_child(project):
    tasks, _ = warm(project)
    assert len({job.result(30) for job in batch(tasks)}) == 1
    assert ran(project) == "abcdef"


def test_jobs_behind_one_that_turns_out_long_go_to_other_children(project):
    tasks, _ = warm(project, patience=0.05)
    for name in ("first", "second"):
        a, b, *behind = batch(tasks, b=f"hold({name!r})")
        pids = {job.result(30) for job in (a, *behind)}
        assert b.status() == "running"
        project.release(name)
        assert pids - {b.result(30)}
    assert sorted(ran(project)) == sorted("abcdef" * 2)


def test_the_child_kept_for_a_job_that_has_started_takes_another(project):
    tasks, _ = warm(project, patience=0.5)
    *_, last = tasks.job.submit_many([("brief",), *[("long", "hold()")] * (SLOTS - 1), ("queued",)])
    last.result(20)
    assert tasks.app.metrics()["main"].in_flight == SLOTS - 1


def test_a_crash_costs_only_its_own_job(project):
    tasks, _ = warm(project)
    a, b, c, *behind = batch(tasks, c="os._exit(1)")
    with pytest.raises(fleet.TaskFailed, match="exited with code 1"):
        c.result(30)
    assert [job.wait(30).attempts for job in (a, b, *behind)] == [1] * 5
    assert sorted(ran(project)) == list("abcdef")


def test_a_job_that_leaves_a_program_running_is_the_last_in_its_child(project):
    tasks, _ = warm(project)
    _, b, *behind = batch(tasks, b="note('left', subprocess.Popen(['sleep', '600']).pid)")
    assert b.result(30) not in {job.result(30) for job in behind}
    assert not is_running(project.notes("left")[0].details[0])
    assert sorted(ran(project)) == list("abcdef")


@pytest.mark.parametrize(("cancelled", "runs"), [(1, "abcdef"), (3, "abcef")], ids=["running", "behind"])
def test_a_cancel_stops_only_its_own_job(project, cancelled, runs):
    tasks, _ = warm(project)
    jobs = batch(tasks, b="hold()")
    project.noted("ran", 2)
    assert jobs.pop(cancelled).cancel()
    jobs[-1].result(30)
    project.release()
    assert [job.wait(30).state for job in jobs] == ["succeeded"] * 5
    until(lambda: tasks.app.metrics()["main"].in_flight == 0)
    assert sorted(ran(project)) == list(runs)


def test_a_stopped_worker_puts_back_the_jobs_that_it_had_not_begun(project):
    tasks, worker = warm(project)
    jobs = batch(tasks, b="hold()")
    project.noted("ran", 2)
    worker.signal(signal.SIGTERM)
    until(lambda: "stopping" in worker.log)
    worker.stop()
    assert [job.status() for job in jobs] == ["succeeded"] + ["queued"] * 5
    assert ran(project) == "ab"


def test_each_job_runs_once_however_often_bundles_are_cut_short(project):
    tasks, worker = warm(project, patience=0.0002)
    family = set(worker.family())
    chance = random.Random(5)
    jobs = tasks.job.submit_many([(n, chance.choice(["", "", "time.sleep(0.001)"])) for n in range(3000)])
    until(lambda: tasks.app.metrics()["main"].succeeded == SLOTS + len(jobs), 90)
    assert sorted(note.details[0] for note in project.notes("ran")) == list(range(3000))
    assert set(worker.family()) == family
