"""Redis loses replies, forgets, fills up, freezes and goes away."""

import asyncio
import random
import signal
import socket
from collections import Counter

import pytest

import fleet
from fleet import Fleet
from fleet.transport import scripts
from tests.support.projects import is_running
from tests.support.servers import free_port, until

COUNTED = """
    @app.profile("main", budget=4, lease=4, executor="thread").task
    def job(n):
        note("ran", n)
        return n
"""


def is_script(request, name):
    script = scripts.load(name)
    return script.sha in request or script.source[-200:] in request


@pytest.mark.parametrize("fate", ["close", "silence"])
def test_lost_replies_cause_no_duplicate_and_no_stuck_slot(project, proxy, fate):
    tasks = project.load(COUNTED.replace("lease=4", "lease=30"), url=proxy.url)
    tasks.app.backend.timeout = 8
    chance, losses = random.Random(2), Counter()

    def lose(request):
        kind = next((name for name in ("push", "exchange", "collect") if is_script(request, name)), None)
        if kind and chance.random() < 0.3 and losses[kind] < (40 if fate == "close" else 2):
            losses[kind] += 1
            return fate
        return None

    proxy.lose = lose
    project.worker(url=proxy.url)
    jobs = [tasks.job.submit(n) for n in range(150)]
    assert [(job.result(60), job.info().attempts) for job in jobs] == [(n, 1) for n in range(150)]
    assert sorted(note.details[0] for note in project.notes("ran")) == list(range(150))
    metrics = tasks.app.metrics()["main"]
    assert (metrics.submitted, metrics.succeeded, metrics.in_flight, metrics.leases_lost) == (150, 150, 0, 0)
    assert losses["push"]
    assert losses["exchange"]


def test_lost_replies_behind_a_backlog_with_two_exchanges_under_way(project, proxy):
    tasks = project.load(COUNTED.replace("budget=4, lease=4", "budget=32"))
    tasks.job.submit_many([(n,) for n in range(5000)])
    chance = random.Random(4)
    proxy.lose = lambda request: "close" if is_script(request, "exchange") and chance.random() < 0.1 else None
    project.burst(url=proxy.url)
    assert sorted(note.details[0] for note in project.notes("ran")) == list(range(5000))
    metrics = tasks.app.metrics()["main"]
    assert (metrics.succeeded, metrics.in_flight, proxy.lost > 0) == (5000, 0, True)


def test_a_submit_resent_after_its_job_ran_and_was_forgotten(project, proxy, server):
    tasks = project.load(COUNTED.replace(".task", ".task(keep_result=0.001)"), url=proxy.url)
    project.worker("--poll-interval", "50ms")
    tasks.job.submit("warm")
    project.noted("ran")
    sends = []

    def lose(request):
        if not is_script(request, "push"):
            return None
        sends.append(request)
        if len(sends) == 1:
            return "close"
        project.noted("ran", 2)
        until(lambda: not server.client.exists("fleet:{main}:jobs", "fleet:{main}:outcomes"))
        return None

    tasks.app.backend.timeout = 60
    proxy.lose = lose
    tasks.job.submit("once")
    assert len(sends) == 2
    assert tasks.app.metrics()["main"].submitted == 2


def batch(window): ...


@pytest.mark.parametrize("script", ["push", "submit", "add_items"])
def test_a_stray_copy_that_arrives_just_after_the_declaration_adds_nothing(proxy, server, script):
    loaded, sends = scripts.load(script), []
    server.client.script_load(loaded.source)

    def lose(request):
        if loaded.sha in request:
            sends.append(request)
            if len(sends) == 2:
                with socket.create_connection(("127.0.0.1", server.port)) as stray:
                    stray.sendall(sends[0])
                    stray.recv(1)

    proxy.lose = lose
    with Fleet(proxy.url, timeout=60) as app:
        profile = app.profile("main", budget=1)
        task, window = profile.task(plain), profile.window(quiet=3600, max_wait=3600)(batch)
        {"push": task.submit, "submit": task.options(priority=1).submit, "add_items": lambda: window.add("key", 1)}[
            script
        ]()
        assert len(sends) == 2
        metrics = app.metrics()["main"]
        assert metrics.queued + metrics.items == 1


def test_a_flushed_script_cache_is_invisible(project, server):
    tasks = project.load(COUNTED.replace("lease=4", "lease=30"))
    worker = project.worker()
    for n in range(3):
        assert tasks.job.call(n) == n
        server.client.script_flush()
    assert len(worker.log.splitlines()) == 1


def test_workers_wait_for_redis_and_carry_on(project, own_server):
    redis = own_server(password="hunter2")
    tasks = project.load(COUNTED.replace("lease=4", "lease=1"), url=redis.url)
    redis.stop()
    worker = project.worker(url=redis.url)
    for outage in (1, 2):
        until(lambda outage=outage: worker.log.count("trying again") >= outage)
        redis.start()
        until(lambda: redis.client.exists("fleet:{main}:state"), what="the worker to declare its profile")
        assert tasks.job.submit(outage).result(30) == outage
        redis.stop()
    worker.stop()
    assert "hunter2" not in worker.log


def test_an_outcome_outlasts_an_outage(project, own_server):
    redis = own_server()
    source = COUNTED.replace("return n", "hold(); return n")
    tasks = project.load(source, url=redis.url)
    job = tasks.job.submit(1)
    worker = project.worker(url=redis.url)
    project.noted("ran")
    with redis.frozen():
        project.release()
        until(lambda: "trying again" in worker.log)
    assert (job.result(30), len(project.notes("ran"))) == (1, 1)


@pytest.mark.parametrize("taken_over", [False, True])
def test_a_profile_may_let_its_work_finish_through_an_outage(project, own_server, taken_over):
    redis = own_server()
    source = COUNTED.replace("lease=4", "lease=1, on_outage='finish'").replace("return n", "hold(); return os.getpid()")
    tasks = project.load(source, url=redis.url)
    job, worker = tasks.job.submit(1), project.worker(url=redis.url)
    [first] = project.noted("ran")
    if taken_over:
        worker.signal(signal.SIGSTOP)
        project.worker(url=redis.url)
        project.noted("ran", 2)
        worker.signal(signal.SIGCONT)
        until(lambda: "runs on" in worker.log)
    else:
        project.worker(url=redis.url)
        with redis.frozen():
            until(lambda: "runs on" in worker.log and all("trying again" in each.log for each in project.workers))
    assert is_running(first.pid)
    project.release()
    assert job.result(30) == project.notes("ran")[-1].pid
    assert len(project.notes("ran")) == 1 + taken_over
    until(lambda: ("refused" in worker.log) == taken_over)


def test_work_that_an_emptied_redis_no_longer_counts_is_stopped(project, server):
    tasks = project.load(COUNTED.replace("lease=4", "lease=3600").replace("return n", "n or hold(); return n"))
    project.worker()
    tasks.job.submit(0)
    [forgotten] = project.noted("ran")
    server.client.flushall()
    until(lambda: not is_running(forgotten.pid))
    assert tasks.job.call(1) == 1
    until(lambda: tasks.app.metrics()["main"].workers == 1)


def plain(): ...


def test_a_producer_hears_of_an_outage_with_the_address_and_no_password(own_server):
    redis = own_server(password="hunter2")
    with Fleet(redis.url, timeout=0.3) as app:
        task = app.profile("main", budget=1).task(plain)
        until(lambda: redis.client.ping())
        job = app.job("main:abc")

        async def crowd():
            return await asyncio.gather(*(task.aio.submit() for _ in range(2000)), return_exceptions=True)

        def check():
            for call in (task.submit, app.metrics, job.result, job.status):
                with pytest.raises(fleet.Unavailable, match=f"127.0.0.1:{redis.port}") as caught:
                    call()
                assert "hunter2" not in repr(caught.value) + repr(app)
            assert {type(error) for error in asyncio.run(crowd())} == {fleet.Unavailable}

        with redis.frozen():
            check()
        redis.stop()
        check()


def test_a_wrong_password_is_named_at_once(project, own_server):
    url = own_server(password="right").url.replace("right", "hunter2")
    project.load(COUNTED)
    for command in (["fleet-worker", "tasks:app"], ["fleet", "status"]):
        done = project.run(*command, url=url)
        assert done.returncode == 1
        assert "refused access" in done.stderr
        assert "hunter2" not in done.stderr


def test_a_burst_worker_does_not_wait_for_a_redis_that_is_not_there(project):
    project.load(COUNTED)
    done = project.run("fleet-worker", "tasks:app", "--burst", url=f"redis://127.0.0.1:{free_port()}")
    assert done.returncode == 1
    assert "unavailable" in done.stderr


def test_a_full_redis_refuses_submits_and_still_drains(project, own_server):
    redis = own_server()
    tasks = project.load(COUNTED, url=redis.url)
    jobs = tasks.job.submit_many([(n,) for n in range(20)])
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(fleet.Unavailable, match="out of memory"):
        tasks.job.submit(99)
    project.burst(url=redis.url)
    assert [job.result(0) for job in jobs] == list(range(20))
    assert tasks.app.metrics()["main"].submitted == 20


def test_a_newer_format_is_refused_by_name(project, server):
    tasks = project.load(COUNTED)
    tasks.job.submit(1)
    server.client.hset("fleet:{main}:state", "format", 99)
    with pytest.raises(fleet.NewerFormat, match="format 99"):
        tasks.job.submit(2)
    done = project.run("fleet-worker", "tasks:app")
    assert done.returncode == 1
    assert "format 99" in done.stderr
    assert server.client.hget("fleet:{main}:state", "format") == b"99"
