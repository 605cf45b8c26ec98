"""Workers and autoscalers that share the GPUs of one host. No test here needs a GPU."""

import signal

import psutil
import pytest

import fleet
from tests.support.projects import is_running
from tests.support.servers import until

TASKS = """
    main = app.profile("main", budget=8, {options})
    main.on_child_start(lambda: note("loaded", os.environ["CUDA_VISIBLE_DEVICES"]))
    pid = main.task(os.getpid, name="pid")
    slow = main.task(lambda: (note("started"), hold()), name="slow")
"""
WAITING = "profile main waits for a GPU"


def load(project, options):
    return project.load(TASKS.format(options=options))


def devices(project, count):
    return sorted(note.details[0] for note in project.noted("loaded", count, 60))


def holds_lock(process):
    return any(file.path.endswith(".gpu-lock") for file in process.open_files())


@pytest.mark.parametrize("executor", ["process", "thread"])
def test_workers_that_start_together_take_different_devices(project, executor):
    tasks = load(project, f"gpus=1, warm=1, executor={executor!r}")
    for _ in range(2):
        project.start("fleet-worker", "tasks:app", CUDA_VISIBLE_DEVICES="0,1")
    assert devices(project, 2) == ["0", "1"]
    until(lambda: sorted(each.gpus for each in tasks.app.workers()) == [("0",), ("1",)])


def test_a_new_worker_says_that_it_waits_until_the_old_one_has_left_the_device(project):
    tasks = load(project, "gpus=1")
    old = project.worker("--gpus", "0")
    running = tasks.slow.submit()
    [started] = project.noted("started")
    old.signal(signal.SIGTERM)
    new = project.worker("--gpus", "0")
    queued = tasks.pid.submit()
    until(lambda: f"{WAITING}, as process {old.pid} of this host uses GPU 0" in new.log)
    until(lambda: WAITING in tasks.app.narrate())
    assert (queued.status(), len(project.notes("loaded"))) == ("queued", 1)
    project.release()
    assert queued.result(20) != started.pid
    assert (running.info().attempts, is_running(started.pid)) == (1, False)
    assert new.log.count(WAITING) == new.log.count("profile main has the GPUs that it waited for") == 1
    until(lambda: WAITING not in tasks.app.narrate())


def test_the_share_of_a_killed_worker_is_free_once_its_child_has_gone(project):
    tasks = load(project, "gpus=0.5, warm=1")
    old = project.worker("--gpus", "0", "--slots", 1)
    [child] = project.noted("loaded")
    assert holds_lock(psutil.Process(child.pid).parent()), "its reaper"
    with fleet.Worker(tasks.app, gpus=[0]) as new:
        new.start("main", slots=2)
        project.noted("loaded", 2)
        until(lambda: [each.slots for each in tasks.app.workers()] == [1, 1])
        old.signal(signal.SIGKILL)
        old.wait()
        tasks.slow.submit_many([()] * 2)
        assert len({note.pid for note in project.noted("started", 2)}) == 2 and not is_running(child.pid)
        project.release()


def test_an_autoscaler_and_a_worker_leave_each_other_their_devices(project):
    load(project, "gpus=1, warm=1, scaling=fleet.Scaling(min_workers=3)")
    first = project.worker("--gpus", "5,6", "--slots", 1)
    assert devices(project, 1) == ["5"]
    project.start("fleet", "coordinator", "--no-http")
    autoscaler = project.start("fleet", "autoscale", "tasks:app", "--gpus", "5,6")
    assert devices(project, 2) == ["5", "6"]
    assert holds_lock(psutil.Process(project.notes("loaded")[1].pid).parent().parent()), "the autoscaler's worker"
    second = project.worker("--gpus", "6")
    until(lambda: f"{WAITING}, as process {autoscaler.pid} of this host uses GPU 6" in second.log)
    first.stop()
    assert devices(project, 3) == ["5", "5", "6"]


def test_a_worker_that_cannot_lock_devices_does_not_start(project):
    load(project, "gpus=1")
    done = project.run("fleet-worker", "tasks:app", "--burst", "--gpus", "0", FLEET_GPU_LOCKS="tasks.py/locks")
    assert done.returncode == 1 and "set FLEET_GPU_LOCKS to a folder that" in done.stderr
