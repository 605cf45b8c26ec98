"""A replica that comes into sync while a request is on its way may be promoted, so it must confirm that request."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from fleet import Fleet
from tests.support.servers import Proxy, until


@pytest.mark.parametrize("had_replica", [False, True])
@pytest.mark.parametrize("size", [10, 100_000])
def test_a_slow_submit_waits_for_a_replica_that_came_meanwhile(own_server, had_replica, size):
    primary = own_server("--repl-diskless-sync-delay", "0")

    def add_replica(number):
        replica = own_server("--replicaof", "127.0.0.1", str(primary.port))
        until(lambda: primary.client.info("replication").get(f"slave{number}", {}).get("state") == "online")
        return replica

    proxy, held, let_go = Proxy(primary), threading.Event(), threading.Event()

    def hold(request):
        if b"slow job" in request:
            held.set()
            let_go.wait(30)

    with Fleet(proxy.url, timeout=100) as app, ThreadPoolExecutor(1) as thread:
        main = app.profile("main", budget=1)
        task = main.task(lambda value: None, name="a")
        task.submit("declares the profile")
        if had_replica:
            add_replica(0)
            time.sleep(1.1)
            task.submit("counts the replica")
        proxy.lose = hold
        submitting = thread.submit(task.submit, "slow job" + "x" * size)
        assert held.wait(30)
        late = add_replica(int(had_replica))
        time.sleep(1.2)
        # A replica reports once a second, and must still count as in sync when it is frozen.
        until(lambda: primary.client.info("replication")[f"slave{int(had_replica)}"]["lag"] == 0)
        with late.frozen():
            let_go.set()
            assert not wait([submitting], 0.5).done
        short_id = submitting.result(60).id.partition(":")[2]
        assert late.client.hexists("fleet:{main}:jobs", short_id)
        assert app.metrics()["main"].queued == 2 + had_replica
    proxy.close()
