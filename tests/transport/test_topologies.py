"""Sentinel, Cluster, replicas and access rules."""

import asyncio
import contextlib
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis

import fleet
from chaos.topologies import Cluster, Sentinel, Standalone, slot_of
from fleet import Fleet
from fleet.store import checkpoints, step_values
from fleet.transport.address import parse_address
from tests.support.invariants import check_invariants
from tests.support.servers import Proxy, until

# The three names hash to three shards.
PROFILES = """
    def job(n):
        note("ran", n)
        if n == "held":
            hold()
        return n

    on = {name: app.profile(name, budget=4, lease=LEASE, executor="thread").task(job) for name in "abc"}
"""
LIMITS = """
    quotas = {"tokens": fleet.Quota(1000, per=3600)}
    budget = fleet.Adaptive(min=2, max=8)
    limited = app.profile("limited", budget=budget, quotas=quotas, key_rate=0.01, executor="thread")
    calls = []

    @limited.batch(max_size=4, max_wait=0.01, weight=2, cost={"tokens": 10}, key=lambda n: "acme")
    def double(numbers):
        calls.append(numbers)
        if len(calls) == 1:
            fleet.current_job().spent(tokens=0)
            raise fleet.Throttled(0.05, scope="key")
        return [2 * n for n in numbers]
"""


def load(project, topology, lease=30, url=None, more=""):
    project.url = url or topology.url
    return project.load(PROFILES.replace("LEASE", str(lease)) + more)


def plain(): ...


@contextlib.contextmanager
def frozen(*nodes):
    for node in nodes:
        node.freeze()
    try:
        yield
    finally:
        for node in nodes:
            node.thaw()


def insist(call):
    def attempt():
        with contextlib.suppress(fleet.Unavailable):
            return [call()]

    return until(attempt, 60)[0]


def check_node(node):
    with redis.Redis(node.host, node.port, protocol=2) as client:
        check_invariants(client)


def listeners(node, channel):
    return node.client.pubsub_shardnumsub(channel)[0][1]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis+sentinel://u:hunter2@a,b:1/main", "redis+sentinel://a:26379,b:1/main/0"),
        (
            "REDISS+Sentinel://:hunter2@[::1]:5, b/my%20db/3/?sentinel_password=x",
            "rediss+sentinel://[::1]:5,b:26379/my%20db/3",
        ),
        ("redis+cluster://:hunter,2@a:7000,b/0", "redis+cluster://a:7000,b:6379"),
    ],
)
def test_urls_are_shown_without_secrets(url, shown):
    assert str(parse_address(url)) == shown
    assert "hunter" not in repr(parse_address(url))


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+sentinel://:hunter2@a,b", "service's name"),
        ("redis+sentinel://:hunter2@a,,b/main", "no host"),
        ("redis+sentinel://:hun/ter2@a,b/main", "percent-encode"),
        ("redis+cluster://:hunter2@a:x", "bad host or port"),
        ("redis+cluster://:hunter2@a/1", "must be empty"),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis://:hunter2@127.0.0.1:1?wait_for_replica=maybe", "yes or no"),
        ("redis://:hunter2@127.0.0.1:1?wait_for_replicas=no", "did you mean 'wait_for_replica'"),
    ],
)
def test_a_wrong_url_is_explained(url, cause):
    with pytest.raises(fleet.ConfigError, match=cause) as caught:
        Fleet(url).metrics()
    assert "ter2" not in str(caught.value)


@pytest.mark.parametrize("kind", [Standalone, Sentinel, Cluster])
def test_everything_works_through_one_url_with_the_documented_rights(project, tmp_path, kind):
    page = (Path(__file__).parents[2] / "docs/operating/redis.md").read_text()
    rule = re.search("^ACL SETUSER.*", page, re.M)[0].replace("PASSWORD", "p@ss").split()
    # A node that stalls must not be failed over.
    options = {Sentinel: {"sentinel_password": "third", "down_after": 60}, Cluster: {"node_timeout": 10}}
    with kind(tmp_path, password="other", **options.get(kind, {})) as topology:
        for node in topology.nodes:
            node.call(*rule)
        url = topology.url.replace(":other@", "fleet:p%40ss@").replace("sentinel_", "sentinel_username=w&sentinel_")
        for node in topology.sentinels:
            node.call("ACL", "SETUSER", "w", "on", ">third", *re.findall(r"\+sentinel\|[a-z-]+", page))
        tasks = load(project, topology, url=url, more=LIMITS)
        worker = project.worker("--poll-interval", "1h")
        project.start("fleet", "coordinator", "--port", "0")
        for name, task in tasks.on.items():
            channel = f"fleet:{{{name}}}:wake"
            until(lambda channel=channel: listeners(topology.primary_of(channel), channel))
            assert task.options(key="k", delay=0.01).call(name) == name
            assert asyncio.run(task.aio.call(1)) == 1
            with task.profile.slot():
                assert task.dispatch(2).result == 2
        assert len({topology.primary_of(f"{{{name}}}") for name in tasks.on}) == (3 if kind is Cluster else 1)
        assert [each["succeeded"] for each in json.loads(project.fleet("status", "--json")).values()] == [3, 3, 3, 0]
        published = topology.primary_of("{fleet}").client
        until(lambda: all(int(published.hget(f"{{fleet}}:metrics:{name}", "succeeded") or 0) == 3 for name in "abc"))
        assert fleet.gather([task.submit(4) for task in tasks.on.values()]) == [4, 4, 4]
        assert list(tasks.on["a"].map(range(20))) == list(range(20))
        tasks.limited.set_key("acme", rate=1000)
        assert fleet.gather(tasks.double.submit_many([(n,) for n in range(9)])) == list(range(0, 18, 2))
        limited = tasks.app.metrics()["limited"]
        assert limited.throttled and limited.adaptive and limited.quotas["tokens"].used == 90
        assert "problem" not in project.fleet("doctor")
        worker.stop()
        assert all("throttled" in line for line in worker.log.splitlines() if "WARNING" in line)
        assert [tasks.app.search(name, "succeeded", key="k").forget() for name in "ab"] == [1, 1]
        tasks.on["c"].submit(5)
        project.fleet("profile", "delete", "c", "--yes")
        assert list(json.loads(project.fleet("status", "--json"))) == ["a", "b", "limited"]
        denied = [entry for node in topology.nodes for entry in node.client.acl_log()]
        assert {entry["object"] for entry in denied} <= {"config|get"}


def test_mistaken_topologies_are_named(tmp_path):
    def submit(url, timeout=8):
        with Fleet(url, timeout=timeout) as app:
            for name in "abc":
                app.profile(name, budget=1).task(plain).submit()

    with (
        Cluster(tmp_path, replicas=0, node_timeout=60) as cluster,
        pytest.raises(fleet.ConfigError, match=r"redis\+cluster://"),
    ):
        submit(f"redis://127.0.0.1:{cluster.nodes[0].port}")
    with Sentinel(tmp_path, replicas=0, sentinel_password="hunter2") as sentinel:
        with pytest.raises(fleet.Unavailable, match=r"'typo'.*No such master"):
            submit(sentinel.url.replace("/main", "/typo"), timeout=0.5)
        with pytest.raises(fleet.AccessDenied, match="sentinel_password"):
            submit(sentinel.url.partition("?")[0])
        with pytest.raises(fleet.Unavailable, match="cluster support disabled"):
            submit(f"redis+cluster://127.0.0.1:{sentinel.nodes[0].port}", timeout=0.5)
        with frozen(sentinel.sentinels[0]):
            submit(sentinel.url)


def test_nothing_is_accepted_or_started_before_the_replica_has_it(project, own_server, tmp_path):
    primary = own_server("--repl-diskless-sync-delay", "0")
    replica = own_server("--replicaof", "127.0.0.1", str(primary.port))
    until(lambda: primary.client.wait(1, 100) and primary.client.info("replication")["slave0"]["state"] == "online")
    tasks = load(project, primary)
    job = tasks.on["a"].options(delay=3600).submit(0)
    assert replica.client.hexists("fleet:{a}:jobs", job.id.partition(":")[2])
    tasks.app.backend.timeout = 0.5
    with replica.frozen(), Fleet(primary.url + "?wait_for_replica=no") as hasty:
        with pytest.raises(fleet.Unavailable, match="0 of 1 replicas confirmed"):
            tasks.on["a"].submit(1)
        hasty.submit("a", "job", args=(2,))
        with pytest.raises(fleet.Unavailable, match="0 of 1 replicas confirmed"):
            tasks.app.run_one("a")
        assert (hasty.metrics()["a"].in_flight, project.notes("ran")) == (1, [])
    replica.stop()
    # A claim that timed out would keep the last job leased.
    tasks.app.backend.timeout = 8
    # The claim that failed is withdrawn in the background, so its job may be back at the head of the queue.
    until(lambda: insist(lambda: tasks.app.run_one("a").result(0)) == 2)
    assert [note.details[0] for note in project.notes("ran")] in ([2], [1, 2])


def promote(topology, replica):
    if isinstance(topology, Sentinel):
        topology.sentinels[-1].call("SENTINEL", "FAILOVER", topology.service)
    else:
        replica.call("CLUSTER", "FAILOVER", "TAKEOVER")


@pytest.mark.parametrize("kind", [Sentinel, Cluster])
@pytest.mark.parametrize("how", ["killed", "deposed"])
def test_a_failover_loses_no_job_and_no_lease(project, tmp_path, kind, how):
    with kind(tmp_path) as topology:
        tasks = load(project, topology, lease=60)
        task, old = tasks.on["a"], topology.primary_of("{a}")
        [replica] = topology.replicas_of(old)
        worker, held = project.worker(), task.submit("held")
        project.noted("ran")
        accepted, stop = {}, threading.Event()

        async def submit(n):
            with contextlib.suppress(fleet.Unavailable):
                accepted[n] = await task.aio.submit(n)

        async def submit_together(numbers):
            await asyncio.gather(*map(submit, numbers))

        def produce():
            for n in range(0, 1_000_000, 4):
                if stop.is_set():
                    return
                with contextlib.suppress(fleet.Unavailable):
                    accepted[n] = task.submit(n)
                asyncio.run(submit_together(range(n + 1, n + 4)))

        producer = threading.Thread(target=produce)
        producer.start()
        try:
            until(lambda: len(accepted) > 50)
            old.kill() if how == "killed" else promote(topology, replica)
            until(lambda: topology.primary_of("{a}") is replica, 40)
            until(lambda: listeners(replica, "fleet:{a}:wake") or how == "deposed")
            before = len(accepted)
            until(lambda: len(accepted) > before + 50, 40)
        finally:
            stop.set()
            producer.join()
        project.release()
        assert held.result(60) == "held"
        assert [job.result(60) for job in accepted.values()] == list(accepted)
        ran = [note.details[0] for note in project.notes("ran")]
        assert len(ran) == len(set(ran))
        worker.stop()
        check_node(replica)


@pytest.mark.parametrize(("kind", "link"), [(Sentinel, "silent"), (Cluster, "silent"), (Cluster, "closed")])
def test_a_replica_is_given_up_unless_the_primary_is_the_one_cut_off(tmp_path, kind, link):
    slow = {"down_after": 60, "replicas": 2} if kind is Sentinel else {"node_timeout": 10}
    with kind(tmp_path, **slow) as topology, Fleet(topology.url, timeout=1) as app:
        task, primary = app.profile("a", budget=1).task(plain), topology.primary_of("{a}")
        replica = topology.replicas_of(primary)[0]
        insist(task.submit)
        witnesses = topology.sentinels[1:] or [node for node in topology.nodes if node not in (primary, replica)]
        with frozen(replica):
            with frozen(*witnesses):
                if link == "closed":
                    primary.call("CLIENT", "KILL", "TYPE", "replica")
                for _ in range(3):
                    with pytest.raises(fleet.Unavailable):
                        task.submit()
                    with Fleet(topology.url, timeout=1) as newcomer, pytest.raises(fleet.Unavailable):
                        newcomer.submit("a", "plain")
                # By now another primary could have a later checkpoint, or a value that is missing here.
                keys = app.backend.keys("a")
                for read in (checkpoints.load(keys, b"any"), step_values.fetch(keys, b"@1 a any")):
                    with pytest.raises(fleet.Unavailable):
                        app.backend.run(read)
            assert insist(insist(task.submit).status) == "queued"


def test_a_producer_that_once_gave_the_replica_up_does_not_write_to_a_deposed_primary(tmp_path):
    with Sentinel(tmp_path) as topology, Fleet(topology.url, timeout=30) as app, ThreadPoolExecutor() as threads:
        task, (old, replica) = app.profile("a", budget=1).task(plain), topology.nodes
        task.submit()
        replica.kill()
        task.submit()
        replica.start()
        topology.settle()
        # A count is trusted for about a second.
        time.sleep(1.2)
        with frozen(old):
            sent = threads.submit(task.submit)
            until(lambda: topology.primary_of() is replica, 40)
        assert replica.client.hexists("fleet:{a}:jobs", sent.result().id.partition(":")[2])


def test_a_replica_that_was_given_up_is_not_waited_for_again_until_it_is_back(tmp_path):
    with Cluster(tmp_path, node_timeout=9) as cluster, Fleet(cluster.url, timeout=40) as app:
        task, primary = app.profile("a", budget=1).task(plain), cluster.primary_of("{a}")
        [replica] = cluster.replicas_of(primary)

        def waits_after_a_gap():
            time.sleep(1.2)
            before = primary.info("commandstats")["cmdstat_wait"]["calls"]
            task.submit()
            return primary.info("commandstats")["cmdstat_wait"]["calls"] > before

        # The Cluster still hears from it, and so never marks it as failed.
        replica.call("CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
        primary.call("CLIENT", "KILL", "TYPE", "replica")
        task.submit()
        assert not waits_after_a_gap()
        replica.call("CONFIG", "SET", "masteruser", "", "masterauth", "")
        cluster.settle()
        assert waits_after_a_gap()


def test_the_new_primary_is_found_when_a_sentinel_dies_with_the_old(tmp_path):
    with Sentinel(tmp_path) as topology:
        first, second, _ = topology.sentinels
        with Fleet(f"redis+sentinel://127.0.0.1:{first.port},127.0.0.1:{second.port}/main") as app:
            task = app.profile("a", budget=1).task(plain)
            job = task.submit()
            topology.primary_of().kill()
            second.kill()
            insist(task.submit)
            assert job.status() == "queued"


@pytest.mark.parametrize("delay", [1.2, 4])
def test_a_slow_replica_is_waited_for_or_given_up(own_server, delay):
    primary = own_server("--repl-diskless-sync-delay", "0")
    with contextlib.closing(Proxy(primary)) as link, Fleet(primary.url) as app:
        replica = own_server("--replicaof", "127.0.0.1", str(link.port))
        until(lambda: primary.client.info("replication").get("slave0", {}).get("state") == "online")
        task = app.profile("a", budget=1).task(plain)
        insist(task.submit)
        link.delay = delay
        job = insist(task.submit)
        assert replica.client.hexists("fleet:{a}:jobs", job.id.partition(":")[2]) == (delay < 2)


def test_a_dead_shard_stops_only_its_own_profiles(project, tmp_path):
    with Cluster(tmp_path, replicas=0, node_timeout=60) as cluster:
        tasks = load(project, cluster, lease=2)
        # This shard has the list of profiles too.
        dead = cluster.primary_of("fleet:profiles")
        [lost] = [name for name in "abc" if cluster.primary_of(f"{{{name}}}") is dead]
        first, second = sorted(set("abc") - {lost})
        worker = project.worker()
        assert [task.call(1) for task in tasks.on.values()] == [1, 1, 1]
        held = tasks.on[first].submit("held")
        project.noted("ran", 4)

        async def beside_a_crowd():
            crowd = asyncio.gather(*(tasks.on[lost].aio.submit(0) for _ in range(50)), return_exceptions=True)
            assert [await tasks.on[second].aio.call(n) for n in range(5)] == list(range(5))
            assert not crowd.done()
            assert {type(error) for error in await crowd} == {fleet.Unavailable}

        with frozen(dead):
            asyncio.run(beside_a_crowd())
            project.release()
            assert (held.result(20), held.info().attempts) == ("held", 1)
            worker.stop()
            project.worker()
            assert tasks.on[second].submit(7).result(20) == 7
        assert insist(lambda: tasks.on[lost].call(8)) == 8

        other = next(name for name in (first, second) if cluster.primary_of(f"{{{name}}}") is not dead)
        cluster.primary_of(f"{{{other}}}").kill()
        tasks.app.backend.timeout = 2.5
        metrics = tasks.app.metrics()
        assert metrics[lost].succeeded
        with pytest.raises(fleet.Unavailable, match="node 127"):
            metrics[other]
        for command in ("status", "doctor"):
            done = project.run("fleet", command)
            assert (done.returncode, "unavailable" in done.stdout + done.stderr) == (1, True)
        assert re.search(f"^{lost} ", project.run("fleet", "status").stdout, re.M)


def test_a_profile_moves_to_another_shard_under_load(project, tmp_path):
    with Cluster(tmp_path, replicas=0, node_timeout=10) as cluster:
        tasks = load(project, cluster)
        task, target = tasks.on["a"], cluster.primary_of("{b}")
        worker, held = project.worker(), task.submit("held")
        jobs = task.submit_many([(n,) for n in range(600)])
        project.noted("ran", 10)

        def halfway():
            with Fleet(cluster.url, timeout=0.3) as other, pytest.raises(fleet.Unavailable):
                other.submit("a", "job", args=(0,))
            assert tasks.on["b"].call("b") == "b"

        cluster.move_slot(slot_of("a"), target, halfway)
        project.release()
        assert [job.result(30) for job in (held, *jobs)] == ["held", *range(600)]
        assert len(project.notes("ran")) == 602
        until(lambda: listeners(target, "fleet:{a}:wake"))
        worker.stop()
        check_node(target)
