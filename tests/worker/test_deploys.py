"""Old and new code share a queue during a deploy, and no job pays for that."""

import contextvars

import pytest

from fleet import ConfigError
from fleet.model.records import ErrorInfo
from fleet.store import jobs
from fleet.store.calls import Sender
from tests.support.servers import until
from tests.support.stores import succeed

OLD = """
    import dataclasses, functools
    main = app.profile("main", budget=2, executor=EXECUTOR)

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            note("ran", "old")
            return function(*args, **kwargs)
        return wrapper

    @app.around_job
    def hook(job):
        note("hook")
        yield

    @main.task(retries=3, retry_delay=0)
    @logged
    def send(to):
        return "old"
"""
NEW = """
    import dataclasses
    main = app.profile("main", budget=2)

    @dataclasses.dataclass
    class Address:
        name: str

    @main.task(retries=3)
    def send(to: str | Address, urgent=False):
        return "new"
"""
WHY = ErrorInfo("BadArguments", "too many")


@pytest.mark.parametrize("executor", ["process", "thread"])
def test_a_job_that_old_code_cannot_take_waits_for_new_code(project, executor):
    project.load(OLD.replace("EXECUTOR", repr(executor)), "old")
    new = project.load(NEW, "new")
    waiting = [new.send.submit("a", urgent=True), new.send.submit("b", True), new.send.submit(new.Address("c"))]
    first = project.worker(spec="old:app")
    assert new.send.call("d") == "old"
    until(lambda: new.app.metrics()["main"].unknown == 3)
    assert first.log.count("cannot take its arguments") == 3
    assert "unexpected keyword argument 'urgent'" in waiting[0].info().error.message
    assert "takes the arguments" in project.run("fleet", "doctor").stdout

    # A worker that starts later tries them again, and then it too leaves them alone.
    assert "cannot take" in project.burst(spec="old:app").log
    assert len(project.notes("ran")) == len(project.notes("hook")) == 1

    project.worker(spec="new:app")
    assert [(job.result(20), job.info().attempts) for job in waiting] == [("new", 1)] * 3


def test_a_caller_that_drains_leaves_such_a_job_too(project):
    old, new = project.load(OLD.replace("EXECUTOR", "None"), "old"), project.load(NEW, "new")
    job = new.send.submit("a", urgent=True)
    old.app.drain()
    assert old.app.drain() == 0
    assert (new.app.drain(), job.result(0)) == (1, "new")


def test_each_version_of_the_code_gets_one_try(store):
    main = store(budget=5, key_budget=1)

    def claim(version, *settle):
        return main.claim(5, settle, code_version=version)

    [job], _ = main.submit(key="k"), main.submit(key="k")
    [first] = claim("v1")
    assert claim("v1", first.refused(WHY, "v1")) == []
    assert main.exchange(code_version="v1").queued == 1, "only the job that waits behind it"
    assert main.claim(5, tasks="other", code_version="v2") == []
    [second] = claim("v2")
    assert claim("v2", second.refused(WHY, "v2")) == claim("v1") == []
    [third] = claim("v3")
    assert (third.id.decode(), third.attempt) == (job, 1)
    assert len(claim("v1", succeed(third))) == 1


def test_of_the_workers_with_one_code_only_those_that_started_later_try_again(store):
    main = store(budget=1)
    main.submit()

    def tries(version):
        claims = main.claim(code_version=version)
        main.exchange(settle=[claim.refused(WHY, version) for claim in claims], code_version=version)
        return bool(claims)

    versions = ["a@5", "a@5", "a@4", "a@6", "a@5", "a@6", "b@1", "b@1", "a@6"]
    assert [version for version in versions if tries(version)] == ["a@5", "a@6", "b@1"]


def test_the_day_counts_from_the_first_refusal_since_the_job_last_ran(store):
    main, hour = store(budget=1), 3_600_000
    main.submit()

    def refuse(version):
        main.exchange(settle=[claim.refused(WHY, version) for claim in main.claim(code_version=version)])

    refuse("a@0")
    main.exchange(settle=[claim.released(0) for claim in main.claim(code_version="b")])
    main.advance(100 * hour)
    given_up = []
    for number in range(1, 6):
        refuse(f"a@{number}")
        main.advance(5 * hour)
        given_up.append(main.maintain().given_up)
    assert given_up == [0, 0, 0, 0, 1]


def test_a_job_that_many_versions_refuse_takes_a_rest(store):
    main = store(budget=1)
    main.submit()
    for number in range(9):
        [claim] = main.claim(code_version=f"v{number}")
        main.exchange(settle=[claim.refused(WHY, f"v{number}")], code_version=f"v{number}")
    assert main.claim(code_version="v0") == []
    main.advance(60_000)
    assert len(main.claim(code_version="v0")) == 1


def test_a_refused_job_can_be_cancelled_and_is_a_dead_letter_after_a_day(store):
    main = store(budget=2)
    cancelled, left = main.submit(2)
    main.exchange(settle=[claim.refused(WHY, "v1") for claim in main.claim(2)], code_version="v1")
    assert main.run(jobs.cancel(main.keys, Sender().next(), cancelled))
    main.advance(86_400_001)
    assert main.maintain().given_up == 1
    info = main.run(jobs.inspect(main.keys, left))
    assert (info.state, info.error.type) == ("failed", "BadArguments")
    assert info.error.message.endswith("its last error was BadArguments: too many")


def test_a_renamed_task_takes_the_jobs_of_its_old_name(project):
    old = project.load(
        """
        main = app.profile("main", budget=2)
        @main.task
        def send(to): ...
        @main.window(max_items=2)
        def digest(window): ...
        """,
        "old",
    )
    new = project.load(
        """
        main = app.profile("main", budget=2)
        @main.task(aliases=["send", "mail"], timeout=30, on_error=lambda error, info: note("error", info.task))
        def deliver(to):
            return 1 / to
        @main.window(aliases="digest")
        def summary(window):
            note("window", window.items)
        """,
        "new",
    )
    good, bad = old.send.submit(2), old.send.submit(0)
    old.digest.add_many("k", [1, 2])
    project.burst(spec="new:app")
    assert (good.result(0), bad.info().error.type) == (0.5, "ZeroDivisionError")
    assert [note.details for note in project.notes("error") + project.notes("window")] == [["send"], [[1, 2]]]
    job = old.send.submit(4)
    assert (new.app.drain(), job.result(0)) == (1, 0.25)


def test_an_alias_cannot_be_another_tasks_name(app):
    main = app.profile("main", budget=1)
    main.task(print, name="new", aliases=["old"])
    with pytest.raises(ConfigError, match="already has a task with the alias 'old'"):
        main.task(print, name="old")
    with pytest.raises(ConfigError, match="already has a task named 'new'"):
        main.task(print, name="other", aliases=["new"])
    with pytest.raises(ConfigError, match="aliases must be 1 to 128 letters"):
        main.task(print, name="other", aliases=["two words"])


def test_unique_until_start_queues_one_more_job_for_changes_that_come_during_a_run(harness):
    during = []

    @harness.app.profile("main", budget=2).task(retries=1, retry_delay=5)
    def sync(fails=False):
        if not during:
            # As from another process, and not from inside the job.
            during.extend(contextvars.Context().run(changed.submit) for _ in range(2))
        if fails:
            raise OSError

    changed = sync.options(unique="acme", unique_until="start")
    first = changed.submit()
    assert changed.submit() == first
    assert harness.drain() == 2
    assert during[0] == during[1] != first

    retrying = changed.submit(fails=True)
    harness.drain()
    assert sync.options(unique="acme").submit() == retrying != changed.submit()
    with pytest.raises(ConfigError, match="only goes with unique"):
        sync.options(unique_until="start")
    with pytest.raises(ConfigError, match='must be "start" or "end"'):
        sync.options(unique="a", unique_until="finish")
