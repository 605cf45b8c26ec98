"""Everything that format 1 can hold comes through the upgrade whole, and today's code finishes it."""

import json
import re
from collections import Counter

import pytest
import redis

import fleet
from chaos.releases import RELEASED
from chaos.topologies import Cluster
from fleet.store import migrations
from fleet.transport import scripts
from tests.support.invariants import check_invariants
from tests.support.schedules import make_ticks_due
from tests.support.servers import until
from tests.upgrade.old_data import PROFILES
from tests.upgrade.releases import LAST_OF_FORMAT_1, documented_acl_rule, left_of_format_1, make_due, state

ITEMS = ["i1", "i2", "i3"]
LARGE_KEY = "dead/large @\N{SNOWMAN}"
RESULTS = {
    **{name: name for name in ("queued", "delayed", "unique", "deadline", "domain", "blocked", "behind a retry")},
    **{name: name for name in ("unknown", "unknown keyed", "dead", "a1", "a2", "b1", "low", "high")},
    **{f"window {key}": ITEMS for key in ("done", "open", "held", "dead", "dead, revived")},
    **{f"window {key}": ITEMS for key in ("failing", "failing, unknown", "failing trial")},
    f"window {LARGE_KEY}": ["i1" + "a" * 300_000, "i2" + "b" * 300_000, "i3"],
    "large result": b"r" * 700_000,
    "large queued": b"q" * 700_000,
    "large dead": "dead large",
    "like a window": "window a b 0 1\n{x}",
    "retrying": "failing",
    "leased": "held",
    "leased keyed": "held keyed",
    "shaky 1": "failing 1",
    "shaky 2": "failing 2",
    "failed trial": "failing trial",
    "behind the breaker": "fine",
}
# The windows that only today's code makes, and the one that had not taken its items.
NEW_WINDOWS = (
    "failing: i3 i4 i5, 1 old",
    "done: i3 i4, 1 old",
    "waiting: i1, 0 old",
    "quiet: i1, 0 old",
    "open: i1 i2 i3, 0 old",
)


def effects(tasks):
    with tasks.connect() as connection:
        return Counter(name for (name,) in connection.execute("SELECT name FROM effects"))


def check_that_users_see_the_same(data, project):
    done = project.run("python", "describe.py")
    assert done.returncode == 0, done.stderr
    described = json.loads(done.stdout)
    assert {
        name: {field: described[name][field] for field in fields} for name, fields in data.described.items()
    } == data.described


def finish(data, project, tasks, client_of):
    jobs, before = {name: tasks.app.job(job_id) for name, job_id in data.ids.items()}, effects(tasks)
    assert tasks.in_main.options(unique="only one").submit("twin") == jobs["unique"]
    assert not tasks.digests.add("waiting", "again", id="i1")
    assert tasks.digests.add("done", "i4")
    assert [tasks.digests.flush(key) for key in ("waiting", "done")] == [1, 1]

    project.release("mended")
    workers = [project.worker(), project.worker("--domain", "canary", "-p", "main")]
    assert jobs["queued"].result(30) == "queued"
    ticks = {each.name: each.next_tick.timestamp() for each in tasks.app.schedules.list()}
    assert (len(ticks), ticks) == (2, data.next_ticks), "each keeps its next tick"
    assert [jobs[name].status() for name in ("high", "behind the breaker", "behind a retry")] == ["queued"] * 3

    project.fleet("profile", "resume", "ordered")
    for name in ("dead", "large dead", "window dead", f"window {LARGE_KEY}"):
        jobs[name].retry()
    client_of("shaky").hset("fleet:{shaky}:state", "breaker:until", 1)
    for profile in PROFILES:
        make_due(client_of(profile), profile, "delayed")
    assert {name: jobs[name].result(30) for name in RESULTS} == RESULTS
    assert jobs["result"].result() == tasks.Point(1)
    ended = {name: job.status() for name, job in jobs.items() if name not in RESULTS and name != "result"}
    assert ended == {name: name.split()[-1] for name in ended}, "they stay cancelled or expired"
    attempts = {name: jobs[name].info().attempts for name in ("retrying", "window failing", "leased", "failed trial")}
    assert attempts == {"retrying": 3, "window failing": 2, "leased": 1, "failed trial": 1}
    echoed = [note.details[0] for note in project.notes("echo")]
    # A reserved job that goes back, as on a busy machine, may cost its key a turn.
    for order in (["high", "a1", "a2", "low"], ["high", "b1", "low"]):
        assert [name for name in echoed if name in order] == order

    expected = before + Counter(["fine", *NEW_WINDOWS, *(f"by the job's hash, {each}" for each in NEW_WINDOWS)])
    until(lambda: effects(tasks).total() >= expected.total(), what="the last windows")
    assert effects(tasks) == expected, "receipts keep every effect from being repeated"
    until(lambda: not any(each.in_flight for each in tasks.app.metrics().values()))
    assert {(each.queued, each.delayed, each.items, each.stuck_keys) for each in tasks.app.metrics().values()} == {
        (0, 0, 0, 0)
    }
    until(lambda: not client_of("main").exists("fleet:{main}:unreported"))
    for worker in workers:
        worker.stop()

    make_ticks_due(client_of("main"), "main")
    project.burst("-p", "main")
    assert sorted(note.details[0] for note in project.notes("tick")) == ["cron", "interval"]


def test_the_old_release_has_used_every_key_that_outlasts_its_processes(old_data, old_release):
    known = set(re.findall(r"(\w+) = \"", (old_release.folder / "lua/lib/keys.lua").read_text()))
    unused = known - {key.rpartition(":")[2] for key in old_data.dumps}
    assert unused <= {"hungry", "waiters", "waiter_times", "orders", "idle"}
    assert known <= {*scripts.key_types(), *scripts.key_types("migrations")}


@pytest.mark.parametrize("commit", [RELEASED, LAST_OF_FORMAT_1])
def test_all_of_it_reads_the_same_and_is_finished(commit, data_of, server, project):
    data = data_of(commit)
    data.restore(lambda key: server.client)
    tasks = data.load(project)
    for profile in PROFILES:
        tasks.app.backend.run(migrations.upgrade(tasks.app.backend.keys(profile), takes_over=True, patient=False))
    check_that_users_see_the_same(data, project)
    assert left_of_format_1(server.client) == []
    check_invariants(server.client)
    assert int(state(server.client, "main", "results:bytes")) in range(700_000, 701_000)

    dead = [info for name in PROFILES for info in tasks.app.search(name)]
    assert sum(cause.count for name in PROFILES for cause in tasks.app.search(name).causes()) == len(dead) > 0
    by_key = [info.id for name in PROFILES for info in tasks.app.search(name, key=LARGE_KEY)]
    assert by_key == [data.ids[f"window {LARGE_KEY}"]]

    finish(data, project, tasks, lambda profile: server.client)
    with pytest.raises(fleet.JobCancelled):
        tasks.app.job(data.ids["window cancelled"]).result()
    if commit == LAST_OF_FORMAT_1:
        # It listed expired jobs for a worker to report, and noted those whose on_error a caller had run.
        expired = [info.id for info in tasks.app.results("main") if info.state == "expired"]
        assert len(expired) == 3
        reported = data.on_error_ran_for + [note.details[0] for note in project.notes("on_error")]
        assert [reported.count(each) for each in expired] == [1, 1, 1]


def test_on_a_cluster_with_the_documented_rights(old_data, project, tmp_path):
    with Cluster(tmp_path, password="admin", node_timeout=30) as cluster:
        for node in cluster.nodes:
            node.call(*documented_acl_rule())
        clients = {node: redis.Redis(node.host, node.port, password="admin", protocol=2) for node in cluster.nodes}
        old_data.restore(lambda key: clients[cluster.primary_of(key)])
        project.url = cluster.url.replace(":admin@", "fleet:PASSWORD@")
        tasks = old_data.load(project)
        finish(old_data, project, tasks, lambda profile: clients[cluster.primary_of(f"{{{profile}}}")])
        for node in cluster.primaries():
            assert left_of_format_1(clients[node]) == []
            check_invariants(clients[node])
            assert node.call("ACL", "LOG") == []
        for client in clients.values():
            client.close()
