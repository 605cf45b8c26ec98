"""Unsafe servers are refused, and `fleet doctor` names what is wrong."""

import json

import pytest

import fleet
from fleet.transport.info import Info
from tests.support.servers import until

TASKS = """
    @app.profile("main", budget=1).task
    def job(): ...
"""


def findings(project, url):
    done = project.run("fleet", "doctor", "--json", url=url)
    return done.returncode, {each["check"]: (each["level"], each["text"]) for each in json.loads(done.stdout)}


def test_eviction_that_drops_jobs_is_refused_until_it_is_fixed(project, own_server):
    redis = own_server("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
    tasks = project.load(TASKS, url=redis.url)
    with pytest.raises(fleet.UnsafeServer, match=r"allkeys-lru.*set maxmemory-policy to noeviction"):
        tasks.job.submit()
    done = project.run("fleet-worker", "tasks:app", url=redis.url)
    assert (done.returncode, "noeviction" in done.stderr, redis.client.keys()) == (1, True, [])
    code, found = findings(project, redis.url)
    assert (code, found["eviction"][0]) == (1, "problem")

    redis.client.config_set("maxmemory-policy", "volatile-lru")
    assert tasks.job.submit().status() == "queued"


def test_an_old_server_is_unsafe():
    assert "6.2.14" in Info(b"# Server\r\nredis_version:6.2.14\r\n").too_old
    assert Info(b"redis_version:10.0.0\r\n").too_old is None


def test_doctor_follows_what_is_put_right(project, own_server):
    redis = own_server("--repl-diskless-sync-delay", "0")
    tasks = project.load(TASKS, url=redis.url)
    job = tasks.job.submit()
    code, found = findings(project, redis.url)
    assert code == 1
    assert {check: level for check, (level, _) in found.items() if check != "latency"} == {
        "version": "ok",
        "eviction": "ok",
        "persistence": "warning",
        "replication": "warning",
        "job": "ok",
        "pub/sub": "ok",
        "workers": "problem",
    }

    redis.client.config_set("appendonly", "yes")
    replica = own_server("--replicaof", "127.0.0.1", str(redis.port))
    until(lambda: redis.client.info("replication").get("slave0", {}).get("state") == "online")
    project.worker(url=redis.url)
    job.result(30)
    code, found = findings(project, redis.url)
    assert (code, {level for check, (level, _) in found.items() if check != "latency"}) == (0, {"ok"})
    assert "ms" in found["latency"][1]
    assert findings(project, redis.url + "?wait_for_replica=no")[1]["replication"][0] == "warning"
    assert findings(project, replica.url)[1]["replication"][0] == "problem"
    redis.client.config_set("maxmemory", 1)
    assert findings(project, redis.url)[1]["eviction"][0] == "problem"
