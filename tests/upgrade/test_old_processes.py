"""What happens to the workers, producers and waiters of the old release that are running during the upgrade."""

import logging

import pytest

import fleet
from fleet.store import migrations, published
from tests.support.servers import until
from tests.upgrade.releases import documented_acl_rule, make_due, state

TASKS = """
    main = app.profile("main", budget=2, lease=600, executor="thread")
    idle = app.profile("idle", budget=1, lease=600, executor="thread")


    @main.task(max_crashes=1)
    def job(name):
        note("started", name)
        hold()
        return name
"""
OLD_CALLER = """
from tasks import *
slot = main.acquire()
held = job.submit("old")
note("submitted", held.id)
for action in (held.result, lambda: job.submit("late")):
    try:
        action()
    except fleet.FleetError as error:
        note("raised", type(error).__name__)
hold()
"""


def formats(server):
    return [int(state(server.client, profile, "format")) for profile in ("main", "idle")]


def test_a_new_worker_lets_old_workers_finish_their_jobs(old_release, project, server, caplog):
    caplog.set_level(logging.INFO, "fleet")
    tasks = project.load(TASKS)
    old = old_release.worker(project, "--slots", "1")
    ids = old_release.python(project, "-c", "from tasks import *; print(job.submit('a').id, job.submit('b').id)")
    project.noted("started")

    with pytest.raises(fleet.Unavailable, match="format of an older release"):
        tasks.app.job(ids.split()[0]).result(30)
    status = project.run("fleet", "status")
    assert status.returncode == 1 and "format of an older release" in status.stdout + status.stderr
    assert formats(server) == [1, 1] and "stopping" not in old.log, "looking changes nothing"

    new = project.worker()
    until(lambda: "1 running jobs finish first" in old.log and new.log.count("waiting up to") == 2)
    assert formats(server) == [1, 1], "an upgrade of the idle profile would stop the old worker's job"
    project.release()
    assert old.wait() == 0
    until(lambda: formats(server) == [2, 2])
    assert [tasks.app.job(each).result(30) for each in ids.split()] == ["a", "b"]
    assert [note.details for note in project.notes("started")] == [["a"], ["b"]]
    # Whoever takes the last step logs it, and that may be the caller who asked for the results.
    until(lambda: (new.log + caplog.text).count("is now in format 2") == 2)
    assert tasks.app.metrics()["main"].leases_lost == 0


def test_a_new_producer_waits_only_briefly_and_old_leases_keep_their_slots(old_release, project, server):
    tasks = project.load(TASKS)
    old = old_release.worker(project)
    old_release.start(project, "-c", OLD_CALLER)
    [started], [submitted] = project.noted("started"), project.noted("submitted")
    interrupted = tasks.app.job(submitted.details[0])

    queued = tasks.job.submit("new")
    assert old.wait() == 1 and "stored in format 2" in old.log
    until(lambda: started.pid not in [each.pid for each in project.processes()], what="the old job to stop")
    assert [note.details for note in project.noted("raised", 2)] == [["NewerFormat"]] * 2
    assert old_release.worker(project).wait() == 1, "there is no way back"

    project.release()
    assert tasks.app.drain() == 0
    assert (interrupted.status(), queued.status(), tasks.app.metrics()["main"].in_flight) == ("running", "queued", 2)
    make_due(server.client, "main", "leases")
    project.worker()
    assert (interrupted.result(30), queued.result(30), interrupted.info().attempts) == ("old", "new", 1)


def test_a_new_worker_waits_for_one_lease_at_most(old_release, project, own_server):
    server = own_server()
    server.client.execute_command(*documented_acl_rule())
    project.url = server.url.replace("//", "//fleet:PASSWORD@")
    tasks = project.load(TASKS)
    old = old_release.worker(project)
    job_id = old_release.python(project, "-c", "from tasks import *; print(job.submit('a').id, end='')")
    project.noted("started")
    # A lease that was granted keeps its length, so the old job cannot lose it on a busy machine.
    server.client.hset("fleet:{main}:state", "lease", 1000)
    new = project.worker("-p", "main")
    assert old.wait() == 1 and "waiting up to 1s" in new.log
    project.release()
    make_due(server.client, "main", "leases")
    assert tasks.app.job(job_id).result(30) == "a"
    assert len(project.notes("started")) == 2
    assert server.client.acl_log() == []


def test_a_new_coordinator_takes_the_lead_once_a_profile_is_upgraded(old_release, project, server):
    tasks = project.load(TASKS)
    old_release.python(project, "-c", "from tasks import *; job.submit('a')")
    old = old_release.start(project, "-c", "from fleet.cli.main import main; main()", "coordinator", "--no-http")
    until(lambda: server.client.exists("{fleet}:metrics:main"), 30)

    def lead():
        return tasks.app.backend.run(published.lead("fleet", "new", 600))

    assert lead() is None
    tasks.job.submit("b")
    assert int(state(server.client, "main", "format")) == migrations.FORMAT
    term = lead()
    until(lambda: "no longer leads" in old.log)
    assert term and lead() == term
