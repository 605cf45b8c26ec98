"""Fleet has Redis rewrite its append-only file once after each start."""

import os

from fleet import Fleet
from tests.support.servers import until

LOGGED = ("--appendonly", "yes", "--appendfsync", "always")


def plain(): ...


def submit(redis):
    with Fleet(redis.url) as app:
        return app.profile("main", budget=1).task(plain).submit().id


def rewrites(redis):
    until(lambda: not redis.client.info("persistence")["aof_rewrite_in_progress"])
    return redis.client.info("persistence")["aof_rewrites"]


def test_short_lived_clients_ask_once(own_server):
    redis = own_server(*LOGGED)
    for _ in range(2):
        for _ in range(3):
            submit(redis)
            assert rewrites(redis) == 1
        redis.stop()
        redis.start()


def test_an_idle_worker_asks_after_a_restart(project, own_server):
    redis = own_server(*LOGGED)
    project.load('app.profile("main", budget=1).task(abs)')
    project.worker(url=redis.url)
    until(lambda: rewrites(redis))
    redis.stop()
    redis.start()
    until(lambda: rewrites(redis))


def test_a_server_may_forbid_it(own_server):
    redis = own_server(*LOGGED, "--rename-command", "BGREWRITEAOF", "")
    submit(redis)
    assert (rewrites(redis), redis.client.info("errorstats")["errorstat_ERR"]["count"] > 0) == (0, True)


def test_a_torn_file_still_loads_if_redis_stops_during_the_rewrite(own_server, tmp_path):
    redis = own_server(*LOGGED)
    submit(redis)
    rewrites(redis)
    job_id = submit(redis)
    redis.client.eval("redis.call('SET', 'a', 1) redis.call('SET', 'b', 1)", 0)
    redis.stop()
    [file] = tmp_path.glob("appendonlydir/*.incr.aof")
    os.truncate(file, file.stat().st_size - 20)
    redis.start()
    redis.client.config_set("rdb-key-save-delay", 60_000_000)
    submit(redis)
    assert redis.client.info("persistence")["aof_rewrite_in_progress"]
    redis.process.terminate()
    redis.process.wait()
    redis.start()
    with Fleet(redis.url) as app:
        assert app.job(job_id).status() == "queued"
