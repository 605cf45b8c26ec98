"""A job's programs end with it. Helpers that belong to the app, or wait for its next job, are left alone."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.projects import is_running
from tests.support.servers import until


@pytest.mark.compat
@pytest.mark.parametrize(
    ("executor", "method"), [("process", None), ("process", "forkserver"), ("thread", None), ("thread", "spawn")]
)
def test_a_multiprocessing_child_ends_before_its_slot_is_free(project, executor, method):
    tasks = project.load(f"""
        import multiprocessing

        @app.profile("main", budget=1, executor={executor!r}).task
        def leave():
            process = multiprocessing.get_context({method!r}).Process(target=time.sleep, args=(600,))
            process.start()
            return process.pid
    """)
    project.worker()
    program = tasks.leave.submit().result(40)
    with tasks.app.profiles["main"].slot(wait=20):
        assert not is_running(program)


DETACHING = """
    @app.profile("main", budget=1).task(max_crashes=1)
    def detach():
        bare = subprocess.Popen(["sleep", "60"], start_new_session=True, env={"PATH": os.environ["PATH"]})
        orphan = subprocess.check_output("setsid sleep 60 >/dev/null & echo $!", shell=True)
        cleared = subprocess.Popen(["env", "-i", "sleep", "60"], process_group=0)
        note("started", bare.pid, int(orphan), cleared.pid)
        hold()
"""


def test_detached_programs_end_when_the_reaper_is_killed(project):
    tasks = project.load(DETACHING)
    job = tasks.detach.submit()
    project.worker()
    [started] = project.noted("started")
    psutil.Process(started.pid).parent().kill()
    assert job.wait(30).error.type == "WorkerCrashed"
    assert not any(map(is_running, started.details))


def test_detached_programs_of_fleet_run_end_when_the_reaper_is_killed(project):
    tasks = project.load(DETACHING)
    with tasks.app.profiles["main"].slot():
        pass
    script = "setsid sleep 60 & echo $PPID $! > pids.new; mv pids.new pids; wait"
    run = project.start("fleet", "run", "main", "--", "sh", "-c", script)
    until((project.folder / "pids").exists)
    reaper, program = map(int, (project.folder / "pids").read_text().split())
    os.kill(reaper, signal.SIGKILL)
    assert run.wait() == 128 + signal.SIGKILL
    assert not is_running(program)


def test_an_orphan_counts_as_left_running_only_while_it_runs(project):
    tasks = project.load("""
        import psutil

        @app.profile("main", budget=1).task
        def orphan(seconds):
            pid = int(subprocess.check_output(f"sleep {seconds} >/dev/null & echo $!", shell=True))
            while not seconds and psutil.pid_exists(pid):
                time.sleep(0.01)
            return os.getpid(), pid
    """)
    project.worker()
    (child, _), (same_child, program) = (tasks.orphan.submit(seconds).result(20) for seconds in (0, 600))
    assert child == same_child
    assert not is_running(program)


@pytest.mark.compat
@pytest.mark.parametrize("victim", ["job", "reaper", "worker"])
def test_shared_memory_of_a_killed_child_is_freed(project, victim):
    tasks = project.load("""
        from multiprocessing.shared_memory import SharedMemory

        @app.profile("main", budget=1).task(max_crashes=1)
        def share():
            memory = SharedMemory(create=True, size=1024)
            note("shared", memory.name)
            hold()
    """)
    job, worker = tasks.share.submit(), project.worker()
    [shared] = project.noted("shared")
    memory = Path("/dev/shm", shared.details[0])
    assert memory.exists()
    try:
        if victim == "job":
            job.cancel()
        else:
            os.kill(worker.pid if victim == "worker" else psutil.Process(shared.pid).ppid(), signal.SIGKILL)
        until(lambda: not memory.exists())
    finally:
        memory.unlink(missing_ok=True)


def test_the_app_reads_the_exit_code_of_its_own_helper(project):
    tasks = project.load("""
        import psutil
        main, helpers = app.profile("main", budget=1), []

        @main.on_child_start
        def start_helper():
            helpers.append(subprocess.Popen(["sh", "-c", "read line; exit 3"], stdin=subprocess.PIPE))

        @main.task
        def end_helper():
            helpers[0].stdin.close()
            while psutil.Process(helpers[0].pid).status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)

        @main.task
        def exit_code():
            return helpers[0].wait()
    """)
    project.worker()
    tasks.end_helper.call()
    assert tasks.exit_code.call() == 3


def test_a_child_is_replaced_before_uncollected_programs_pile_up(project):
    tasks = project.load("""
        @app.profile("main", budget=1).task
        def forget(count):
            for _ in range(count):
                os.waitid(os.P_PID, os.posix_spawnp("true", ["true"], {}), os.WEXITED | os.WNOWAIT)
            return os.getpid()
    """)
    project.worker()
    assert tasks.forget.call(1) == tasks.forget.call(300) != tasks.forget.call(1)


POOLS = """
    import functools, multiprocessing
    from concurrent.futures import ProcessPoolExecutor
    main = app.profile("main", budget=1, executor=EXECUTOR)
    futures, pool = functools.cache(lambda: ProcessPoolExecutor(1)), functools.cache(lambda: multiprocessing.Pool(1))

    @app.profile("other", budget=1).task(timeout=60)
    def timed(n):
        return abs(n)

    @main.task
    def use(kind):
        if kind == "joblib":
            import joblib
            value = joblib.Parallel(n_jobs=2)([joblib.delayed(abs)(-1)])[0]
        elif kind == "futures":
            value = futures().submit(abs, -1).result()
        elif kind == "pool":
            value = pool().apply(abs, (-1,))
        else:
            value = timed.dispatch(-1).result
        return value, os.getpid()

    @main.task
    def leave_busy(kind):
        futures().submit(time.sleep, 600) if kind == "futures" else pool().apply_async(time.sleep, (600,))
        return [process.pid for process in multiprocessing.active_children()]
"""


@pytest.mark.compat
@pytest.mark.parametrize("executor", ["process", "thread"])
def test_idle_pools_and_the_child_of_a_dispatch_cost_no_child(project, executor):
    tasks = project.load(POOLS.replace("EXECUTOR", repr(executor)))
    worker = project.worker("-p", "main")
    kinds = ["futures", "pool", "joblib", "dispatch"]
    [(value, _)] = {tasks.use.submit(kind).result(60) for kind in kinds * 2}
    assert value == 1
    assert "left a program running" not in worker.log


@pytest.mark.parametrize("kind", ["futures", "pool"])
def test_work_that_is_left_in_a_pool_ends_with_its_job(project, kind):
    tasks = project.load(POOLS.replace("EXECUTOR", "'process'"))
    project.worker("-p", "main")
    tasks.use.call(kind)
    [process] = tasks.leave_busy.call(kind)
    assert not is_running(process)


def test_a_task_that_dispatches_runs_each_hook_once(project):
    tasks = project.load("""
        main, other = app.profile("main", budget=2), app.profile("other", budget=1)
        for owner, name in [(app, "app"), (main, "main"), (other, "other")]:
            owner.on_child_start(lambda name=name: note(name))
        inner = [profile.task(lambda: 1, name="inner") for profile in (main, other)]
        outer = main.task(lambda: [task.dispatch().result for task in inner], name="outer")
    """)
    project.worker("-p", "main", "--slots", 1)
    assert tasks.outer.call() == tasks.outer.call() == [1, 1]
    assert [note.event for note in project.notes()] == ["app", "main", "other"]


@pytest.mark.parametrize("executor", ["process", "thread", "async"])
@pytest.mark.parametrize("detached", [False, True])
def test_programs_of_a_killed_job_never_see_the_end_of_their_input(project, executor, detached):
    tasks = project.load(f"""
        @app.profile("main", budget=1, executor={executor!r}).task
        def export():
            options = dict(shell=True, stdout=subprocess.PIPE, start_new_session={detached})
            programs = [subprocess.Popen("exec cat", stdin=subprocess.PIPE, **options)]
            for _ in range(8):
                programs.append(subprocess.Popen("read line; : > published", stdin=programs[-1].stdout, **options))
            note("started", *(program.pid for program in programs))
            hold()
    """)
    job = tasks.export.submit()
    project.worker()
    [started] = project.noted("started")
    job.cancel()
    until(lambda: not any(map(is_running, started.details)), 30)
    assert not (project.folder / "published").exists()


@pytest.mark.compat
@pytest.mark.parametrize("method", [None, "spawn", "forkserver"])
def test_shared_memory_that_a_killed_child_only_attached_to_stays(project, method):
    tasks = project.load("""
        import multiprocessing
        from multiprocessing.shared_memory import SharedMemory

        def attach(kept, removed):
            SharedMemory(kept).close()
            SharedMemory(removed).unlink()

        @app.profile("main", budget=1).task
        def read(method, *names):
            own = SharedMemory(create=True, size=8)
            SharedMemory(own.name).close()
            if method:
                process = multiprocessing.get_context(method).Process(target=attach, args=names)
                process.start(), process.join()
            else:
                attach(*names)
            note("attached", own.name)
            hold()
    """)
    kept, removed = (Path("/dev/shm", f"fleet-test-{os.urandom(8).hex()}") for _ in range(2))
    try:
        kept.write_bytes(b"data"), removed.write_bytes(b"data")
        job, worker = tasks.read.submit(method, kept.name, removed.name), project.worker()
        [attached] = project.noted("attached")
        job.cancel()
        with tasks.app.profiles["main"].slot(wait=20):
            assert [path.exists() for path in (kept, removed, Path("/dev/shm", *attached.details))] == [1, 0, 0]
        assert "KeyError" not in worker.log
    finally:
        kept.unlink(missing_ok=True), removed.unlink(missing_ok=True)
