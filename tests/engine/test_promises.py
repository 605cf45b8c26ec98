"""Budgets, leases and isolation, judged by the jobs' own records."""

import random
import signal

import psutil
import pytest

import fleet
from tests.support.projects import BIN, is_running, peak
from tests.support.servers import until


@pytest.mark.parametrize("executor", ["process", "thread"])
def test_the_budget_holds_while_workers_are_killed(project, executor):
    tasks = project.load(f"""
        @app.profile("main", budget=8, lease=2, executor={executor!r}).task(max_crashes=100)
        def job(n):
            note("tick", fleet.current_job().token)
            time.sleep(0.01)
            note("tick", fleet.current_job().token)
            return n
    """)
    jobs = tasks.job.submit_many([(n,) for n in range(3000)])
    workers = [project.worker("--slots", 6) for _ in range(3)]
    chance = random.Random(1)
    for done in (400, 900, 1400, 1900):
        until(lambda done=done: tasks.app.metrics()["main"].succeeded >= done, 60)
        workers.pop(chance.randrange(3)).signal(signal.SIGKILL)
        workers.append(project.worker("--slots", 6))
    assert [job.result(60) for job in jobs] == list(range(3000))
    ticks = {}
    for note in project.notes("tick"):
        ticks.setdefault(note.details[0], []).append(note.time)
    assert 4 < peak([(times[0], times[-1] + 1e-6) for times in ticks.values()]) <= 8
    metrics = tasks.app.metrics()["main"]
    assert (metrics.succeeded, metrics.in_flight) == (3000, 0)


def test_a_hung_and_flooded_profile_delays_no_other(project):
    tasks = project.load("""
        @app.profile("hung", budget=2).task
        def hang():
            note("hung")
            hold()

        @app.profile("quick", budget=2).task
        def ping():
            return "pong"
    """)
    # With no poll to fall back on, an answer shows that the wake-up got through.
    project.worker("--slots", 2, "--poll-interval", "1h")
    tasks.hang.submit_many([()] * 100_002)
    project.noted("hung", 2)
    assert [tasks.ping.submit().result(10) for _ in range(50)] == ["pong"] * 50
    hung = tasks.app.metrics()["hung"]
    assert (hung.in_flight, hung.queued) == (2, 100_000)


# A worker that stalls for just over half a lease stops its jobs.
LONG = """
    import ctypes

    @app.profile("main", budget=1, lease=4).task(max_crashes=2)
    def job(holds_gil=False):
        if holds_gil:
            program = subprocess.Popen("setsid sleep 600 & echo $!", shell=True, stdout=subprocess.PIPE)
            note("started", int(program.stdout.readline()))
            ctypes.PyDLL(None).sleep(600)
        note("started")
        hold(f"go-{os.getpid()}")
        note("finished")
        return os.getpid()
"""


def test_a_killed_worker_takes_its_children_and_its_job_restarts(project, server):
    tasks = project.load(LONG)
    job = tasks.job.submit(holds_gil=True)
    victim = project.worker()
    [first] = project.noted("started")
    survivor = project.worker("--poll-interval", "1h")
    victim.signal(signal.SIGKILL)
    victim.wait()
    [(_, lease_ends)] = server.client.zrange("fleet:{main}:leases", 0, -1, withscores=True)
    project.noted("started", 2)
    assert not is_running(first.pid)
    assert not is_running(first.details[0])
    info = job.info()
    assert info.attempts == 2
    assert info.started_at.timestamp() >= lease_ends / 1000

    survivor.signal(signal.SIGKILL)
    project.worker()
    with pytest.raises(fleet.TaskFailed, match="lost with its worker 2 times"):
        job.result(30)
    assert len(project.notes("started")) == 2


def test_a_killed_reaper_takes_its_child(project):
    tasks = project.load(LONG)
    tasks.job.submit()
    project.worker()
    [first] = project.noted("started")
    psutil.Process(first.pid).parent().kill()
    project.noted("started", 2)
    assert not is_running(first.pid)


def test_a_frozen_worker_can_neither_record_an_outcome_nor_free_the_slot(project):
    tasks = project.load(LONG)
    job, behind = tasks.job.submit_many([(), ()])
    frozen = project.worker()
    [first] = project.noted("started")
    frozen.signal(signal.SIGSTOP)
    project.release(f"go-{first.pid}")
    project.noted("finished")
    project.worker()
    second = project.noted("started", 2)[1]

    frozen.signal(signal.SIGCONT)
    until(lambda: "lease" in frozen.log)
    frozen.stop()
    assert (job.status(), behind.status(), tasks.app.metrics()["main"].in_flight) == ("running", "queued", 1)
    project.release(f"go-{second.pid}")
    assert job.result(20) == second.pid


def test_a_worker_cut_off_from_redis_stops_its_work_before_the_lease_ends(project, proxy):
    tasks = project.load(LONG)
    tasks.job.submit()
    project.worker(url=proxy.url)
    [first] = project.noted("started")
    project.worker()
    proxy.close()
    project.noted("started", 2)
    assert not is_running(first.pid)


def test_a_freed_slot_wakes_the_worker_that_the_budget_turned_away(project):
    tasks = project.load(LONG.replace("lease=4", "lease=600"))
    tasks.job.submit_many([(), ()])
    first_worker = project.worker("--poll-interval", "1h")
    [first] = project.noted("started")
    project.worker("--poll-interval", "1h")
    first_worker.signal(signal.SIGTERM)
    until(lambda: "stopping" in first_worker.log)
    project.release(f"go-{first.pid}")
    assert project.noted("started", 2)[1].pid != first.pid


def test_a_log_that_nobody_reads_costs_no_lease(project):
    tasks = project.load("""
        @app.profile("main", budget=1, executor="thread").task
        def fail():
            raise ValueError("x" * 400)
    """)
    jobs = tasks.fail.submit_many([()] * 1000)
    reader = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stderr=subprocess.PIPE).wait()"
    worker = project.start("python", "-c", reader, BIN / "fleet-worker", "tasks:app", "--burst")
    assert jobs[-1].wait(30).state == "failed"
    assert worker.wait() == 0
