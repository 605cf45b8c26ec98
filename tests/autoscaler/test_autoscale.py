import json
import signal
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from fleet.autoscaler.worker_group import WorkerGroup
from fleet.worker import worker_process
from tests.support.projects import Project, is_running, peak
from tests.support.servers import until

TASKS = """
work = app.profile("work", budget=4, executor="thread", scaling=fleet.Scaling(cooldown=2, lead=1))

@work.task
def held(name="go"):
    note("start", name)
    hold(name)
    note("end", name)
"""


class Autoscaler:
    def __init__(self, project, *args, **env):
        self.command = project.start("fleet", "autoscale", "tasks:app", "--log-format", "json", *args, **env)
        self.wait_for("autoscaler_started")

    def events(self, name):
        lines = (json.loads(line) for line in self.command.log.split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if line["event"] == name]

    def wait_for(self, name, count=1):
        until(lambda: len(self.events(name)) >= count, 30, f"{count} of {name}")
        return self.events(name)

    def pids(self):
        return {event["pid"] for event in self.events("worker_spawned") if is_running(event["pid"])}

    def settle_at(self, count):
        until(lambda: len(self.pids()) == count, 30, f"{count} workers")


def publish(server, desired, age=-600, **fields):
    """In place of a coordinator. Dated ahead, the metrics stay fresh however slowly the test goes."""
    fields |= {"desired_workers": desired, "updated_at": server.client.time()[0] - age}
    server.client.hset("{fleet}:metrics:work", mapping=fields)


def published(server, field):
    return float(server.client.hget("{fleet}:metrics:work", field) or 0)


def coordinator(project):
    return project.start("fleet", "coordinator", "--no-http")


def states(app):
    return sorted(worker.state for worker in app.workers())


def next_heartbeat(app, pid):
    ages = [0]

    def came():
        ages.extend(worker.seen_ago for worker in app.workers() if worker.pid == pid)
        return ages[-1] < max(ages)

    until(came, what="a heartbeat")


def test_follows_a_burst_from_no_workers_to_the_budget_and_back(project, server):
    tasks = project.load(TASKS)
    coordinator(project)
    scaler = Autoscaler(project, "--slots", 2, "--grace", "0s")
    until(lambda: server.client.exists("{fleet}:metrics:work"))
    assert scaler.pids() == set()

    jobs = tasks.held.submit_many([()] * 200)
    project.noted("start", 4)
    project.release()
    scaler.wait_for("worker_stopped", 2)
    scaler.settle_at(0)

    assert [(job.info().state, job.info().attempts) for job in jobs] == [("succeeded", 1)] * 200
    starts, ends = project.notes("start"), project.notes("end")
    assert len(starts) == len(ends) == 200
    assert peak([(start.time, end.time) for start, end in zip(starts, ends, strict=True)]) == 4
    steps = [event["workers"] for event in scaler.events("scaled")]
    assert (max(steps), steps[-1]) == (2, 0)
    assert len(scaler.events("worker_spawned")) == 2
    scaler.command.stop()


def test_the_first_start_takes_one_start_up_which_is_measured_with_the_load_of_the_model(project, server):
    tasks = project.load("""
        work = app.profile("work", budget=4, executor="thread", warm=1)
        held = work.task(hold, name="held")

        @work.on_child_start
        def load_model():
            note("loading")
            hold("loaded")
    """)
    tasks.held.submit_many([()] * 100)
    coordinator(project)
    until(lambda: published(server, "desired_workers") == 4, what="a guess of one slot for each worker")
    scaler = Autoscaler(project, "--slots", 2)
    loading = project.noted("loading", 2)
    launch = until(lambda: published(server, "startup"))
    least_load = time.monotonic() - loading[-1].time
    project.release("loaded")

    assert until(lambda: published(server, "startup_load")) >= least_load
    assert published(server, "startup") > max(least_load, min(1, launch))
    assert len(scaler.events("worker_spawned")) == 2
    project.release()


def test_a_delayed_job_and_a_schedule_get_workers_when_there_are_none(project):
    tasks = project.load(
        TASKS
        + """
clock = app.profile("clock", budget=1, executor="thread")

@clock.task(every=2)
def tick():
    note("tick")
"""
    )
    project.release()
    job = tasks.held.options(delay=3).submit()
    coordinator(project)
    Autoscaler(project)
    job.result(timeout=30)
    project.noted("tick")


def test_scaling_down_drains_idle_workers_first_and_busy_ones_can_be_resumed(project, server):
    tasks = project.load(TASKS)
    publish(server, 3)
    scaler = Autoscaler(project, "--slots", 1, "--grace", "0s")
    until(lambda: states(tasks.app) == ["active"] * 3)
    jobs = tasks.held.submit_many([()] * 2)
    project.noted("start", 2)
    busy = until(lambda: len(pids := {w.pid for w in tasks.app.workers() if w.running}) == 2 and pids)
    # A worker sends its status on the same loop as its heartbeats, and many times between two of them.
    for pid in busy:
        next_heartbeat(tasks.app, pid)

    publish(server, 2)
    scaler.settle_at(2)
    assert scaler.pids() == busy
    for _ in range(2):
        publish(server, 0)
        until(lambda: states(tasks.app) == ["draining"] * 2)
        publish(server, 2)
        until(lambda: states(tasks.app) == ["active"] * 2)
    assert len(scaler.events("worker_spawned")) == 3

    publish(server, 0)
    until(lambda: states(tasks.app) == ["draining"] * 2)
    late = tasks.held.submit()
    project.release()
    scaler.settle_at(0)
    assert [(job.info().state, job.info().attempts) for job in jobs] == [("succeeded", 1)] * 2
    assert len(project.notes("start")) == 2
    assert late.status() == "queued"


def test_max_workers_counts_a_worker_that_an_operator_drains(project, server):
    tasks = project.load(TASKS)
    publish(server, 0, **{"domain:eu:desired_workers": 5})
    scaler = Autoscaler(project, "--max-workers", 1, "--domain", "EU")
    job = tasks.held.options(domain="eu").submit()
    project.noted("start")
    [first] = until(scaler.pids)
    project.fleet("workers", "drain", "all")
    until(lambda: states(tasks.app) == ["draining"])
    project.fleet("status")
    assert len(scaler.events("worker_spawned")) == 1

    project.release()
    job.result(timeout=20)
    scaler.wait_for("worker_spawned", 2)
    assert not is_running(first)
    assert scaler.events("worker_died") == []


def test_a_worker_that_keeps_dying_is_replaced_ever_more_slowly(project, server):
    tasks = project.load(TASKS + 'if (HERE / "broken").exists():\n    os._exit(3)\n')
    publish(server, 1)
    scaler = Autoscaler(project)
    [first] = until(tasks.app.workers)
    project.release("broken")
    psutil.Process(first.pid).kill()
    deaths = scaler.wait_for("worker_died", 2)[:2]
    (project.folder / "broken").unlink()

    assert [death["message"].split(" ", 4)[4] for death in deaths] == [
        "was killed by SIGKILL; none is started for 500ms",
        "exited with code 3; none is started for 1s",
    ]
    project.release()
    tasks.held.submit().result(timeout=40)
    assert len(until(scaler.pids)) == 1


def test_stale_metrics_keep_the_number_of_workers(project, server):
    tasks = project.load(TASKS)
    publish(server, 1)
    scaler = Autoscaler(project)
    [first] = until(tasks.app.workers)

    publish(server, 0, age=60)
    [warning] = scaler.wait_for("autoscaler_holding")
    assert "`fleet coordinator` seems not to run" in warning["message"]
    assert scaler.pids() == {first.pid}
    publish(server, 3, age=60)
    psutil.Process(first.pid).kill()
    scaler.wait_for("worker_started", 2)
    assert [event["workers"] for event in scaler.events("scaled")] == [1]

    publish(server, 0)
    scaler.wait_for("autoscaler_resumed")
    scaler.settle_at(0)
    assert len(scaler.events("autoscaler_holding")) == 1


def test_outlives_redis_and_keeps_its_password_off_command_lines(own_server, tmp_path, monkeypatch):
    server = own_server(password="hunter2")
    project = Project(tmp_path, server.url, monkeypatch)
    try:
        tasks = project.load(TASKS)
        publish(server, 1)
        scaler = Autoscaler(project, "--url", server.url, url="memory://")
        [worker] = until(tasks.app.workers)
        assert "hunter2" not in str(psutil.Process(worker.pid).cmdline())

        server.stop()
        scaler.wait_for("autoscaler_holding")
        assert scaler.pids() == {worker.pid}
        server.start()
        publish(server, 0)
        scaler.settle_at(0)
        scaler.command.stop()
        assert "hunter2" not in scaler.command.log
    finally:
        project.close()


@pytest.mark.parametrize("lost", ["everything", "the list of profiles"])
def test_profiles_that_redis_lost_before_any_metrics_are_declared_again(project, server, lost):
    project.load(TASKS)
    Autoscaler(project)
    until(lambda: server.client.exists("fleet:profiles", "fleet:{work}:state") == 2)
    server.client.flushall() if lost == "everything" else server.client.delete("fleet:profiles")
    until(lambda: server.client.exists("fleet:profiles", "fleet:{work}:state") == 2, 10)


@pytest.fixture
def busy(project, server):
    """An autoscaler whose one worker runs a job, and the job."""
    tasks = project.load(TASKS)
    publish(server, 1)
    scaler, job = Autoscaler(project, "--grace", "5m"), tasks.held.submit()
    project.noted("start")
    return scaler, job


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_finish_their_jobs_and_leave_when_it_ends(project, busy, number):
    scaler, job = busy
    [pid] = until(scaler.pids)
    scaler.command.signal(number)
    scaler.wait_for("worker_stopping")
    # As a service manager does, which signals every process.
    psutil.Process(pid).terminate()
    project.fleet("status")
    project.release()

    assert scaler.command.wait() == (0 if number == signal.SIGTERM else -number)
    until(lambda: not project.processes())
    assert (job.status(), len(project.notes("start"))) == ("succeeded", 1)


def test_a_second_signal_puts_jobs_back(project, busy):
    scaler, job = busy
    scaler.command.signal(signal.SIGINT)
    scaler.wait_for("worker_stopping")
    scaler.command.signal(signal.SIGINT)
    assert scaler.command.wait() == 0
    assert scaler.pids() == set()
    assert job.status() == "queued"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_that_hangs_in_its_import_is_not_left_behind(project, server, number):
    project.load(TASKS + 'if "--control-channel" in sys.argv:\n    note("importing")\n    time.sleep(600)\n')
    publish(server, 1)
    scaler = Autoscaler(project)
    project.noted("importing")
    scaler.command.signal(number)
    until(lambda: not project.processes())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Missing argument 'MODULE:APP'"),
        (["tasks:app", "-p", "wrok"], "did you mean 'work'"),
        (["tasks:app", "--grace", "soon"], "'soon' is not a duration"),
        (["tasks:app", "--burst"], "takes no --burst"),
        (["tasks:app", "--url", "memory://"], "needs a real Redis"),
    ],
)
def test_mistakes_are_refused_at_once(project, args, message):
    project.load(TASKS)
    done = project.run("fleet", "autoscale", *args)
    assert done.returncode and message in done.stderr


def test_a_frozen_worker_is_replaced(project, server, monkeypatch, caplog):
    project.load(TASKS.replace("budget=4", "budget=4, lease=50"))
    monkeypatch.chdir(project.folder)
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(worker_process, "time", clock)
    command = [sys.executable, "-m", "fleet.cli.worker", "tasks:app"]
    group = WorkerGroup("work", lambda grant: worker_process.WorkerProcess(command, server.url), 1, None)

    def after(seconds, step=1):
        for _ in range(seconds // step):
            clock.now += step
            group.maintain()

    group.set_target(1)
    group.maintain()
    [worker] = group.workers
    try:
        until(lambda: group.maintain() or worker.report, 30)
        for _ in range(2):
            worker.silent_for = 1
            until(lambda: group.maintain() or worker.silent_for == 0, 30, "an idle worker to report")
        psutil.Process(worker.pid).suspend()
        after(95)
        # The whole host was asleep.
        after(3600, step=3600)
        assert "frozen" not in caplog.text
        after(10)
        until(lambda: group.maintain() or group.workers not in ([], [worker]), 30, "a new worker")
        assert (worker.poll(), caplog.text.count("has been frozen")) == (-signal.SIGKILL, 1)
    finally:
        group.stop(now=True)
        group.kill()
        until(lambda: group.maintain() or not group.workers)
