"""Schedules on real workers."""

import json
import re
from collections import Counter

import pytest
import redis

from chaos.topologies import Cluster
from fleet import Fleet, Unavailable
from fleet.model.schedule import Schedule
from fleet.store import measuring, schedules
from tests.support.invariants import check_invariants
from tests.support.schedules import make_ticks_due
from tests.support.servers import until
from tests.upgrade.releases import documented_acl_rule

YEARLY = {"cron": "@yearly"}
TASKS = """
    from dataclasses import dataclass

    main = app.profile("main", budget=50, executor="thread", **json.loads(os.environ.get("PROFILE", "{}")))
    ran = main.task(lambda n: note("ran", n), name="ran")

    @app.on_submit
    def hook(submission):
        if submission.via == "schedule":
            note("hook", list(map(str, submission.args)), threading.current_thread() is threading.main_thread())
            if list(submission.args) == ["slow"]:
                hold()

    if "OLD" not in os.environ:
        @dataclass
        class Tenant:
            name: str

        @main.task
        def newer(tenant: Tenant):
            note("newer", tenant.name)
"""


def ran(project):
    return Counter(note.details[0] for note in project.notes("ran"))


def test_many_that_fall_due_together_each_fire_once_among_racing_workers(project, server):
    tasks, count = project.load(TASKS), 1500
    for number in range(count):
        tasks.app.schedules.put(number, tasks.ran, (number,), **YEARLY)
    workers = [project.worker() for _ in range(2)]
    until(lambda: len(tasks.app.workers()) == 2)
    make_ticks_due(server.client, "main")
    server.client.spublish("fleet:{main}:ticks", "0")
    until(lambda: tasks.app.metrics()["main"].succeeded >= count, 60)
    for worker in workers:
        worker.stop()
    assert ran(project) == Counter(range(count))
    assert tasks.app.metrics()["main"].submitted == count
    assert {note.details[1] for note in project.notes("hook")} == {False}, "no hook ran on a supervisor's loop"


def test_a_new_schedule_wakes_an_old_worker_whose_hook_may_be_slow(project):
    tasks = project.load(TASKS)
    old = project.worker(OLD="1")
    tasks.ran.call("first")
    # With no message, the worker would next look 30 s after its start, which is longer than `noted` waits.
    tasks.app.schedules.put("newer", tasks.newer, (tasks.Tenant("acme"),), every=0.5)
    assert project.noted("hook")[0].details[0] == [], "it cannot decode the arguments, and fires the tick all the same"
    until(lambda: tasks.app.metrics()["main"].unknown)
    tasks.app.schedules.delete("newer")

    tasks.app.schedules.put("slow", tasks.ran, ("slow",), every=0.5)
    until(lambda: project.notes("hook")[-1].details[0] == ["slow"])
    tasks.ran.call("beside the hook")
    tasks.app.schedules.delete("slow")
    old.stop()
    project.burst()
    assert {note.details[0] for note in project.notes("newer")} == {"acme"}
    assert ran(project) == {"first": 1, "beside the hook": 1}


def test_with_no_worker_ticks_ask_for_one_and_a_burst_worker_runs_them_all(project, server):
    tasks, count = project.load(TASKS), 250
    for number in range(count):
        tasks.app.schedules.put(number, tasks.ran, (number,), **YEARLY)
    make_ticks_due(server.client, "main")
    backend = tasks.app.backend
    assert backend.run(measuring.measure(backend.keys("main"))).domains[""].due_soon == count
    project.burst(PROFILE='{"max_queue": 30}')
    assert ran(project) == Counter(range(count))


def test_the_commands(project):
    tasks = project.load(
        TASKS + '    main.task(lambda: None, name="nightly", cron="30 2 * * *", timezone="Europe/Paris")'
    )
    assert project.fleet("schedules", "list") == "No schedules.\n"
    name = "for:joe@acme\x1b[2J"
    tasks.app.backend.run(tasks.app.backend.declare(tasks.main.definition, "worker"))
    tasks.app.schedules.put(name, tasks.newer, (tasks.Tenant("acme"),), every=3600, headers={"plan": "gold"})
    time = r"\d{4}-\d\d-\d\d \d\d:\d\d:00"
    assert re.fullmatch(
        r"NAME +PROFILE +TASK +FROM +WHEN +LAST SUCCESS \(UTC\) +NEXT TICK \(UTC\)\n"
        rf"nightly +main +nightly +code +30 2 \* \* \* Europe/Paris +never +{time}\n"
        rf"for:joe@acme\\x1b\[2J +main +newer +put +every 1h +never +{time}\n",
        project.fleet("schedules", "list"),
    )
    cursor = tasks.app.schedules.list(limit=1).cursor
    [listed] = json.loads(project.fleet("schedules", "list", "main", "--cursor", cursor, "--json"))["schedules"]
    assert (listed["name"], listed["args"], listed["options"]) == (
        name,
        [{"name": "acme"}],
        {"headers": {"plan": "gold"}},
    )
    assert (listed["next_tick"], listed["last_success"]) == (tasks.app.schedules.get(name).next_tick.isoformat(), None)

    done = project.run("fleet", "schedules", "delete", "nightly", name, "redis://:secret@127.0.0.1")
    assert (done.returncode, done.stdout) == (1, "for:joe@acme\\x1b[2J deleted\n")
    assert "no schedule was put under 'nightly'" in done.stderr and "secret" not in done.stderr


def test_on_a_cluster_with_the_documented_rights_a_name_moves_between_shards(project, tmp_path):
    with Cluster(tmp_path, password="admin", node_timeout=30) as cluster:
        for node in cluster.nodes:
            node.call(*documented_acl_rule())
        project.url = cluster.url.replace(":admin@", "fleet:PASSWORD@")
        tasks = project.load("on = {p: app.profile(p, 1, lease=30, executor='thread').task(note) for p in 'ab'}")
        assert cluster.primary_of("{a}") != cluster.primary_of("{b}")
        worker = project.worker()
        for profile in "ab":
            tasks.app.schedules.put("s", tasks.on[profile], (profile,), every=0.2)
            project.noted(profile)
        with Fleet(project.url) as without_code:
            until(lambda: without_code.schedules.get("s").last_success)
            assert [each.profile for each in without_code.schedules.list()] == ["b"]
            assert without_code.schedules.delete("s")
        worker.stop()
        for node in cluster.primaries():
            assert node.call("ACL", "LOG") == []
            with redis.Redis(node.host, node.port, password="admin", protocol=2) as client:
                check_invariants(client)


def test_a_worker_finishes_a_move_that_the_caller_did_not(project, monkeypatch):
    def fail(*args):
        raise Unavailable("the shard is down")

    tasks = project.load(TASKS)
    tasks.app.schedules.put("acme", tasks.app.profile("old", budget=1).task(lambda: None, name="job"), **YEARLY)
    monkeypatch.setattr(schedules, "_MOVE_CHECKS", Schedule(None, 100, "UTC"))
    monkeypatch.setattr(schedules, "delete", fail)
    with pytest.raises(Unavailable):
        tasks.app.schedules.put("acme", tasks.ran, (7,), every=0.05)
    project.worker()
    assert project.noted("ran")[0].details == [7]
    assert [each.profile for each in tasks.app.schedules.list()] == ["main"]
