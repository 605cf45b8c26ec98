"""Servers that forbid commands, or describe themselves in their own way, as hosted services do."""

import contextlib
import json

import pytest

import fleet
from fleet import Fleet
from tests.support.servers import Proxy, until

TASKS = """
    main = app.profile("main", budget=1, lease=3600, executor="thread")

    @main.task
    def job(n):
        note("ran", n)
        if n == "held":
            hold()
        return n
"""


def plain(): ...


def doctor(project, url):
    done = project.run("fleet", "doctor", "--json", url=url)
    return done.returncode, {each["check"]: (each["level"], each["text"]) for each in json.loads(done.stdout)}


def restricted(own_server, how, *options):
    """A server without the commands that `how` names, and its URL."""
    if how.startswith("no "):
        redis = own_server(*options, *(word for name in how.split()[1:] for word in ("--rename-command", name, "")))
        return redis, redis.url
    redis = own_server(*options)
    redis.client.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", "+@all", how)
    return redis, redis.url.replace("//", "//app:pw@")


def add_replica(own_server, primary):
    own_server("--replicaof", "127.0.0.1", str(primary.port))
    until(lambda: primary.client.info("replication").get("slave0", {}).get("state") == "online")


@pytest.mark.parametrize("how", ["-wait", "no wait"])
def test_without_wait_nothing_is_queued_until_the_url_says_so(project, own_server, how):
    redis, url = restricted(own_server, how, "--repl-diskless-sync-delay", "0")
    tasks = project.load(TASKS, url=url)
    tasks.job.submit("with no replica")
    add_replica(own_server, redis)
    with Fleet(url) as app, pytest.raises(fleet.UnsafeServer, match=r"WAIT.*wait_for_replica=no"):
        app.submit("main", "job", args=(1,))
    done = project.run("fleet-worker", "tasks:app", url=url)
    assert (done.returncode, "WAIT" in done.stderr, tasks.app.metrics()["main"].queued) == (1, True, 1)
    code, found = doctor(project, url)
    assert (code, found["job"][0], "WAIT" in found["job"][1]) == (1, "problem", True)

    url += "?wait_for_replica=no"
    project.worker(url=url)
    with Fleet(url) as app:
        assert app.submit("main", "job", args=(2,)).result(30) == 2
    assert doctor(project, url)[0] == 0


@pytest.mark.parametrize("how", ["resetchannels", "-spublish", "no spublish ssubscribe sunsubscribe"])
def test_without_pub_sub_everything_works_by_polling(project, own_server, monkeypatch, how):
    # No slower poll may come to the rescue.
    monkeypatch.setattr("fleet.client.result_watcher.POLL_SECONDS", 3600)
    _, url = restricted(own_server, how)
    tasks = project.load(TASKS, url=url)
    worker = project.worker("--poll-interval", "1h", url=url)
    assert [tasks.job.submit(n).result(4) for n in range(1, 4) if tasks.job.call(0) == 0] == [1, 2, 3]
    held = tasks.job.submit("held")
    project.noted("ran", 7)
    assert held.cancel()
    with tasks.main.slot(wait=30):
        pass
    code, found = doctor(project, url)
    assert (code, found["job"][0], found["pub/sub"][0]) == (0, "ok", "warning")
    worker.stop()
    assert worker.log.count("polls") == 1
    job = tasks.job.submit(4)
    project.burst(url=url)
    assert job.result(0) == 4


@pytest.mark.parametrize("command", ["zadd", "hincrby", "time"])
def test_a_missing_right_is_named_before_the_first_write(project, own_server, command):
    redis, url = restricted(own_server, f"-{command}")
    with Fleet(url) as app, pytest.raises(fleet.AccessDenied, match=command.upper()):
        app.profile("main", budget=1).task(plain).submit()
    code, found = doctor(project, url)
    assert (code, command.upper() in found["job"][1], redis.client.keys()) == (1, True, [])


@contextlib.contextmanager
def described_as(redis, old, new):
    """The server's URL through a proxy that rewords its INFO, and keeps the length."""
    with contextlib.closing(Proxy(redis)) as proxy:
        proxy.reword = lambda reply: reply.replace(old, new.ljust(len(old), b"\n"))
        yield proxy.url


@pytest.mark.parametrize(
    ("policy", "old", "new", "named"),
    [
        ("allkeys-lru", b"maxmemory:0", b"", "allkeys-lru"),
        ("noeviction", b"policy:noeviction", b"policy:eviction", "policy eviction"),
        ("noeviction", b"maxmemory:0", b"", None),
        ("volatile-lru", b"maxmemory:0", b"", None),
    ],
)
def test_eviction_as_other_servers_report_it(project, own_server, policy, old, new, named):
    redis = own_server("--maxmemory-policy", policy)
    with described_as(redis, old, new) as url, Fleet(url) as app:
        task = app.profile("main", budget=1).task(plain)
        assert doctor(project, url)[1]["eviction"][0] == ("problem" if named else "ok")
        if named:
            with pytest.raises(fleet.UnsafeServer, match=named):
                task.submit()
            assert redis.client.keys() == []
        else:
            assert task.submit().status() == "queued"


def test_a_server_that_comes_back_unsafe_is_refused(own_server):
    redis = own_server()
    with Fleet(redis.url + "?wait_for_replica=no") as app:
        task = app.profile("main", budget=1).task(plain)
        task.submit()
        redis.stop()
        redis.start()
        redis.client.config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
        with pytest.raises(fleet.UnsafeServer):
            task.submit()


def test_doctor_runs_a_job_and_leaves_nothing(project, server):
    server.client.config_resetstat()
    code, found = doctor(project, server.url)
    assert (code, found["job"][0], found["pub/sub"][0], server.client.keys()) == (0, "ok", "ok", [])
    assert server.client.info("commandstats")["cmdstat_zadd"]["calls"]
