"""What a caller leaves behind when its process ends or forks, or its app is dropped."""

import asyncio
import gc
import logging
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet import Fleet, JobCancelled
from fleet.inline import inline_runner
from tests.support.projects import is_running
from tests.support.servers import until


@pytest.mark.parametrize(
    ("call", "number"),
    [
        ("batch.submit(1); batch.submit(2); app.drain()", signal.SIGINT),
        ("job.dispatch()", signal.SIGTERM),
        ("asyncio.run(job.aio.dispatch())", signal.SIGINT),
    ],
)
def test_a_job_in_a_child_goes_back_to_the_queue_when_its_caller_ends(project, call, number):
    tasks = project.load("""
        main = app.profile("main", budget=1, lease=3600)

        def wait(*items):
            note("began")
            hold()

        job = main.task(wait, name="job", timeout=600)
        batch = main.batch(wait, name="batch", timeout=600)
    """)
    script = f"""
from tasks import *
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    {call}
except KeyboardInterrupt:
    pass
"""
    caller = project.start("python", "-c", script)
    project.noted("began")
    caller.signal(number)
    caller.wait()
    metrics = tasks.app.metrics()["main"]
    assert (metrics.in_flight, metrics.queued) == (0, 2 if "batch" in call else 1)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, SystemExit])
def test_an_interrupted_command_ends_its_programs_before_its_slot_is_free(app, monkeypatch, interruption):
    pids, processes = [], []

    def interrupt(self, process):
        pids.extend([process.pid, int(process.stdout.readline())])
        processes.append(process)
        raise interruption

    monkeypatch.setattr("fleet.api.command.ExternalCommand._read", interrupt)
    with pytest.raises(interruption):
        app.profile("main", budget=1).command("nap", ["sh", "-c", "sleep 60 & echo $!; sleep 30"]).dispatch()
    assert processes[0].returncode == -signal.SIGKILL
    until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("output", ["", "exec >&- 2>&-;", "yes &"])
def test_a_command_in_its_caller_is_killed_when_its_job_is_cancelled(app, tmp_path, output):
    pid = tmp_path / "pid"
    script = f'{output} echo $$ > "$0.new"; mv "$0.new" "$0"; sleep 40; touch "$0.ended"'
    nap = app.profile("main", budget=1, lease=4).command("nap", ["sh", "-c", script, str(pid)])
    with ThreadPoolExecutor() as pool:
        dispatched = pool.submit(nap.options(id="nap").dispatch)
        until(pid.exists)
        app.job("main:nap").cancel()
        assert isinstance(dispatched.exception(), JobCancelled)
    assert not is_running(int(pid.read_text())) and not pid.with_suffix(".ended").exists()


def test_an_app_that_is_dropped_leaves_no_task_and_no_connection(server, monkeypatch, caplog):
    monkeypatch.setattr(inline_runner, "_IDLE_SECONDS", 0.01)
    # The timers of a lease keep the app for as long as the lease would have lasted.
    monkeypatch.setattr("fleet.engine.leases.Alarm.wake_by", lambda alarm, when: None)

    def use():
        app = Fleet(f"{server.url}?client_name=dropped")
        app.profile("main", budget=1).task(lambda: 1, name="job").submit()
        assert app.drain() == 1
        assert connections()
        return weakref.ref(app.backend)

    def connections():
        return [each for each in server.client.client_list() if each["name"] == "dropped"]

    # What earlier tests have dropped must not be logged here.
    gc.collect()
    caplog.clear()
    backend = use()
    until(lambda: (gc.collect(), backend())[1] is None, what="the app to be collected")
    assert not [record.message for record in caplog.records if record.levelno >= logging.ERROR]
    until(lambda: not connections())


def test_a_slot_belongs_to_the_process_that_took_it(project):
    project.load("main = app.profile('main', budget=1, lease=3600)")
    script = """
from tasks import *
slot = main.slot()
if not os.fork():
    with slot:
        pass
    os._exit(0)
os.wait()
print(app.metrics()["main"].in_flight)
"""
    assert project.run("python", "-c", script).stdout == "0\n"


def test_a_dispatch_runs_though_a_declaring_module_is_no_longer_imported(project, monkeypatch):
    tasks = project.load("job = app.profile('main', budget=1).task(lambda: 7, name='job')")
    monkeypatch.delitem(sys.modules, "tasks")
    results = []
    threading.Thread(target=lambda: results.append(tasks.job.dispatch().result), daemon=True).start()
    assert until(lambda: results) == [7]


def test_a_batch_goes_back_if_its_thread_cannot_start(app, monkeypatch):
    batch = app.profile("main", budget=1, lease=3600).batch(lambda items: items, name="batch")
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == "fleet-job":
            raise RuntimeError("can't start new thread")
        thread.daemon = True
        start(thread)

    batch.submit_many([(1,), (2,)])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(RuntimeError, match="thread"):
        asyncio.run(app.aio.drain())
    until(lambda: app.metrics()["main"].queued == 2)


@pytest.mark.parametrize("kind", ["task", "batch"])
@pytest.mark.parametrize("thread_has_begun", [False, True])
def test_an_interrupt_as_a_jobs_thread_starts_frees_the_slot_only_if_the_job_never_runs(
    app, monkeypatch, kind, thread_has_begun
):
    began, go, threads, start = threading.Event(), threading.Event(), [], threading.Thread.start

    def work(items):
        began.set()
        go.wait(30)
        return items

    def interrupted(thread):
        if thread.name != "fleet-job":
            return start(thread)
        threads.append(thread)
        if thread_has_begun:
            start(thread)
            began.wait(30)
        raise KeyboardInterrupt

    job = getattr(app.profile("main", budget=1, lease=3600), kind)(work).submit([1])
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        asyncio.run(app.aio.run_one())
    go.set()
    if not thread_has_begun:
        start(threads[0])
    threads[0].join(30)
    until(lambda: job.status() != "running")
    assert (job.status(), began.is_set()) == ("succeeded" if thread_has_begun else "queued", thread_has_begun)
