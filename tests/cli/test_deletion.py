"""`fleet profile purge` and `fleet profile delete`."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import fleet
from fleet import Fleet, JobCancelled, JobNotFound, TaskFailed
from fleet.store import deletion, outbox, published, work
from fleet.store.calls import Sender, call
from fleet.store.published import Publication
from tests.flows.conftest import declare, left_in


def keys_of(server, profile):
    return [key for key in server.client.scan_iter() if profile.encode() in key]


def drained_without_far(server):
    app = Fleet(server.url)
    app.profile("near", budget=2).task(lambda x: x, name="add")
    app.drain()
    return app


def test_purge_says_how_many_and_asks(app, run):
    profile = app.profile("hooks", budget=1)
    job = profile.task(lambda: 1, name="one").submit()
    profile.window(lambda window: 1, name="many", max_items=9).add_many("k", [1, 2])
    said = "About to purge 1 waiting job and 2 window items of profile hooks."
    assert run("profile", "purge", "hooks", status=1).startswith(said)
    assert job.status() == "queued"
    assert run("profile", "purge", "Hooks", "-y").endswith("Purged 1 waiting job and 2 window items.\n")
    with pytest.raises(JobCancelled):
        job.result(0)
    assert run("profile", "purge", "hooks") == "Nothing waits in profile hooks.\n"


def test_delete_leaves_no_key_and_no_caller_waiting(app, server, run):
    old, kept = app.profile("old", budget=1), app.profile("kept", budget=1).task(lambda: 1, name="one").submit()
    task = old.task(lambda size: b"x" * size, name="work")
    task.submit_many([(50_000,), ("wrong",)] + [(1,)] * 600)
    app.drain("old")
    waiting = task.options(key="k", delay=600).submit(b"y" * 50_000)
    old.window(lambda window: 1, name="many", max_items=2).add_many("k", range(1200), ids=range(1200))
    app.schedules.put("nightly", task, args=(1,), every=3600)
    old.set_key("k", budget=1)
    term = app.backend.run(published.lead("fleet", "test", 60))
    publication = Publication("old", {"domain:gpu:queued": "1"}, {"": 2, "gpu": 1}, "[0]")
    app.backend.run(published.publish("fleet", term, 9, [publication]))

    assert "1 dead letter, 1 schedule" in run("profile", "delete", "old", "--dry-run")
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(waiting.result, 60)
        assert "Deleted profile old." in run("profile", "delete", "old", "-y")
        assert isinstance(waiter.exception(), JobCancelled | JobNotFound)
    assert keys_of(server, "old") == []
    assert server.client.smembers("fleet:profiles") == {b"kept"}
    assert not server.client.hexists("fleet:schedules", "nightly")
    assert kept.status() == "queued"
    assert "has no profile 'old'" in run("profile", "delete", "old", "-y", status=1)


def test_delete_refuses_a_profile_that_is_in_use(project, run):
    tasks = project.load('main = app.profile("main", budget=1)\nwork = main.task(lambda: 1, name="work")')
    worker = project.worker()
    done = tasks.work.submit()
    done.result(20)
    assert "has 1 live worker; stop its workers first" in run("profile", "delete", "main", "-y", status=1)
    worker.stop()
    with tasks.main.slot():
        assert "slot() holders" in run("profile", "delete", "main", "-y", status=1)
    assert done.result(0) == 1
    run("profile", "delete", "main", "-y")


@pytest.mark.parametrize("finisher", ["the command", "a producer"])
def test_an_interrupted_delete_is_finished_by_whoever_comes_next(app, server, run, finisher):
    task = app.profile("old", budget=1).task(lambda: 1, name="work")
    before, keys = task.submit(), app.backend.keys("old")
    app.drain()
    declared_at = app.backend.run(deletion.begin(keys)).declared_at
    assert app.backend.run(deletion.begin(keys, declared_at)).is_deleted
    if finisher == "the command":
        assert "what is left of profile old" in run("profile", "delete", "old", "-y")
        assert app.backend.run(work.sweep(keys)) == math.inf, "a caller's late sweep does not declare it again"
        assert keys_of(server, "old") == []
    after = task.submit()
    app.drain()
    assert not app.backend.run(deletion.begin(keys, declared_at)).is_deleted, "a late copy spares the new profile"
    assert (after.result(0), app.metrics()["old"].succeeded) == (1, 1)
    with pytest.raises(JobNotFound):
        before.info()


def test_deleting_a_flows_home_stops_and_frees_its_steps_elsewhere(app, server, run):
    tasks = declare(app)
    done = tasks.add.step(50_000).then(tasks.make).submit()
    app.drain()
    assert len(done.result(0)) == 50_001
    fleet.group(tasks.add.step(n).then(tasks.check) for n in range(300)).submit()
    app.drain("near")
    assert app.metrics()["far"].queued == 300
    run("profile", "delete", "near", "-y")
    assert left_in(server) == []


def test_flows_fail_and_do_not_hang_when_a_profile_of_their_steps_is_deleted(app, server, run):
    tasks = declare(app)
    ended = tasks.add.step(1).then(tasks.check).submit()
    app.drain()
    queued_there = tasks.add.step(1).then(tasks.check).submit()
    app.drain("near")
    due_there = tasks.add.step(1).then(tasks.fan_out).submit()
    run("profile", "delete", "far", "-y")
    late_acknowledgement = {"receiver": "far", "delivered": "0000000000001 ", "wants_more": False}
    app.backend.run(call("take_messages", app.backend.keys("near"), late_acknowledgement))
    with drained_without_far(server) as without_far:
        with pytest.raises(TaskFailed, match="was cancelled"):
            without_far.job(queued_there.id).result(0)
        with pytest.raises(TaskFailed, match=r"step fan_out \(far:.*profile 'far' has been deleted"):
            without_far.job(due_there.id).result(0)
        assert ended.result(0) == 2
        assert without_far.search("near", "ended").forget() >= 3
    assert left_in(server) == keys_of(server, "far") == []


def test_a_step_that_waits_behind_a_dead_workers_lease_fails_too(app, server, run):
    tasks, far = declare(app), app.backend.keys("far")
    flow = tasks.add.step(1).then(tasks.check).options(deadline=600).submit()
    app.drain("near")
    app.backend.run(work.exchange(far, Sender().next(), worker="w", tasks="check", free=1, settle=()))
    server.client.zadd("fleet:{near}:deadlines", {flow.id.removeprefix("near:"): 1})
    assert flow.status() == "expired"
    flow.retry()
    [step] = server.client.hkeys(far.named("step_restarts"))
    server.client.zadd(far.named("leases"), {step: 1})
    run("profile", "delete", "far", "-y")
    with drained_without_far(server):
        assert flow.status() == "failed"


def test_a_delete_that_gives_up_leaves_what_has_ended_and_the_schedules(app, run, monkeypatch):
    tasks, flush = declare(app), outbox.flush
    ended = tasks.add.step(1).then(tasks.check).submit()
    app.drain()
    app.schedules.put("nightly", tasks.add, args=(1,), every=3600)
    monkeypatch.setattr(outbox, "flush", lambda *arguments: tasks.add.submit(1) and flush(*arguments))
    assert "jobs keep arriving" in run("profile", "delete", "near", "-y", status=1)
    assert (ended.result(0), len(app.schedules.list())) == (2, 1)


def test_a_profile_of_another_format_holds_up_no_delete(app, server, run):
    app.profile("old", budget=1).task(lambda: 1, name="work").submit()
    server.client.sadd("fleet:profiles", "other")
    server.client.hset("fleet:{other}:state", "format", 1)
    run("profile", "delete", "old", "-y")
    assert server.client.hgetall("fleet:{other}:state") == {b"format": b"1"}
    server.client.delete("fleet:{other}:state")
