"""A Lua script that fails is named, is sent only once, and leaves nobody waiting."""

import contextlib
import re

import pytest

import fleet
from fleet.transport import scripts
from tests.support.servers import until

TASKS = """
    main = app.profile("main", budget=2, executor="thread")

    @main.task
    def job(name="ready"):
        note("ran")
        hold(name)
        return name
"""


def spoil(redis, name):
    """With a key of the wrong type, the next command on it fails inside its script."""
    redis.client.set(f"fleet:{{main}}:{name}", "spoilt")


def line_named_in(message):
    file, line = re.search(r"lua/(\S+\.lua), line (\d+)", message).groups()
    return (scripts.LUA / file).read_text().splitlines()[int(line) - 1]


@pytest.fixture
def redis(own_server):
    return own_server()


@pytest.fixture
def tasks(project, redis):
    project.url = redis.url
    project.release("ready")
    return project.load(TASKS)


@pytest.mark.parametrize("key", ["queue", "jobs", "dedup"])
@pytest.mark.parametrize("options", [{}, {"priority": 1}])
def test_the_error_names_the_line(tasks, redis, key, options):
    tasks.job.submit()
    spoil(redis, key)
    redis.client.config_resetstat()
    with pytest.raises(fleet.ScriptError, match="WRONGTYPE") as caught:
        tasks.job.options(**options).submit()
    assert not isinstance(caught.value, fleet.Unavailable)
    assert "redis.call(" in line_named_in(str(caught.value))
    assert redis.client.info("errorstats")["errorstat_WRONGTYPE"]["count"] == 1


def test_an_error_in_lua_itself_names_the_line(tasks, redis):
    tasks.job.submit()
    redis.client.hset("fleet:{main}:state", "budget", "many")
    with pytest.raises(fleet.ScriptError, match="arithmetic") as caught:
        tasks.job.submit()
    assert "budget" in line_named_in(str(caught.value))
    assert "user_script" not in str(caught.value)


def test_a_waiter_gets_the_error(tasks, redis):
    job = tasks.job.submit()
    spoil(redis, "outcomes")
    with pytest.raises(fleet.ScriptError):
        job.result(30)


def test_a_worker_exits_and_says_why(project, tasks, redis):
    worker = project.worker()
    tasks.job.submit("go")
    project.noted("ran")
    spoil(redis, "outcomes")
    project.release()
    assert worker.wait() == 1
    assert "redis.call(" in line_named_in(worker.log)
    assert "trying again" not in worker.log


def test_other_profiles_finish_their_jobs_before_the_worker_exits(project, redis):
    project.url = redis.url
    tasks = project.load(TASKS + '\n    other = app.profile("other", budget=1).task(job.function)')
    worker = project.worker()
    healthy, _ = tasks.other.submit("later"), tasks.job.submit("go")
    project.noted("ran", 2)
    spoil(redis, "outcomes")
    project.release()
    until(lambda: "stopping" in worker.log)
    project.release("later")
    assert (worker.wait(), healthy.result(0)) == (1, "later")


def test_a_caller_goes_on_after_an_outcome_that_could_not_be_recorded(redis, caplog):
    with fleet.Fleet(redis.url, timeout=60) as app:

        @app.profile("main", budget=2, lease=2).task
        def job(spoils):
            if spoils:
                spoil(redis, "outcomes")
            return "value"

        assert job.dispatch(True).result == "value"
        assert "redis.call(" in line_named_in(caplog.text)
        redis.client.flushall()
        assert job.dispatch(False).job.status() == "succeeded"


def test_a_caller_renews_its_slots_again_after_a_renewal_has_failed(redis, caplog):
    with fleet.Fleet(redis.url) as app:
        profile = app.profile("main", budget=2, lease=2)
        with contextlib.suppress(fleet.LeaseLost), profile.slot():
            spoil(redis, "lease_records")
            until(lambda: "lua/" in caplog.text)
        redis.client.flushall()
        with profile.slot():
            first = redis.client.zrange("fleet:{main}:leases", 0, 0, withscores=True)
            until(lambda: redis.client.zrange("fleet:{main}:leases", 0, 0, withscores=True) != first)
