"""Checkpoints and Snooze: a long job goes on from where it was."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

import fleet
from fleet import ConfigError, Snooze, TaskFailed, current_job
from fleet.store import checkpoints
from tests.support.servers import until
from tests.support.stores import ERROR, Store, fail, succeed

TEN_STEPS = """
    main = app.profile("main", budget=1, executor=EXECUTOR)

    def is_held(step):
        return step in (3, 7) and not (HERE / f"go-{step}").exists()

    @main.task
    def plain():
        job = fleet.current_job()
        for step in range(job.last_checkpoint or 0, 10):
            note("began", step)
            while is_held(step):
                time.sleep(0.01)
            note("finished", step)
            job.checkpoint(step + 1)
        return job.attempt

    @main.task
    async def coroutine():
        job = fleet.current_job()
        for step in range(job.last_checkpoint or 0, 10):
            note("began", step)
            while is_held(step):
                await asyncio.sleep(0.01)
            note("finished", step)
            await job.aio.checkpoint(step + 1)
        return job.attempt
"""


@pytest.mark.parametrize(("executor", "task"), [("process", "plain"), ("thread", "plain"), ("async", "coroutine")])
def test_ten_steps_go_through_two_deploys_and_none_is_repeated(project, executor, task):
    tasks = project.load(TEN_STEPS.replace("EXECUTOR", repr(executor)))
    job = getattr(tasks, task).submit()
    for held in (3, 7):
        worker = project.worker("--grace", 0.1)
        until(lambda held=held: [held] in [note.details for note in project.notes("began")])
        worker.stop()
        project.release(f"go-{held}")
    project.burst()
    assert job.result(0) == 1
    assert [note.details[0] for note in project.notes("finished")] == list(range(10))
    assert len({note.pid for note in project.notes("finished")}) == 3


def test_a_checkpoint_survives_a_crash_and_an_outage(project, proxy):
    source = """
        app = Fleet(timeout=0.1)

        @app.profile("main", budget=1).task
        def crashes():
            job = fleet.current_job()
            if job.last_checkpoint:
                return job.last_checkpoint
            job.checkpoint({"next row": (7, b"x")})
            os.kill(os.getpid(), signal.SIGKILL)
    """
    job = project.load(source).crashes.submit()
    # The call gives up on a silent Redis after 0.1 s, so it takes several calls to get through this.
    proxy.lose = lambda request: "silence" if b"next row" in request and proxy.lost < 4 else None
    project.worker(url=proxy.url)
    assert (job.result(30), proxy.lost >= 4) == ({"next row": (7, b"x")}, True)


@dataclass
class Cursor:
    rows: list[int]


def test_it_survives_retries_and_a_dead_letter_and_goes_with_the_job(harness):
    harness.app.register(Cursor)
    seen = []

    @harness.app.profile("main", budget=1).task(retries=1, retry_delay=0)
    def load():
        job = current_job()
        cursor = job.last_checkpoint or Cursor([])
        cursor.rows.append(len(seen))
        job.checkpoint(cursor)
        cursor.rows.append("not saved")
        seen.append((job.last_checkpoint.rows, job.retries_left))
        if len(seen) < 3:
            raise OSError

    job = load.submit()
    assert harness.drain() == 2
    job.retry()
    job.result()
    assert seen == [([0], 1), ([0, 1], 0), ([0, 1, 2], 1)]


def test_a_state_that_cannot_be_saved_is_a_clear_error_and_the_last_one_stays(harness):
    @harness.app.profile("main", budget=1).task
    def save():
        job = current_job()
        job.checkpoint("first")
        with pytest.raises(fleet.PayloadTooLarge, match="may take 262,144"):
            job.checkpoint(bytes(300_000))
        with pytest.raises(fleet.EncodeError, match="the checkpoint of save"):
            job.checkpoint(object())
        return job.last_checkpoint

    assert save.call() == "first"


def test_a_job_that_has_ended_is_stopped_at_its_next_checkpoint(harness):
    steps = []

    @harness.app.profile("main", budget=1).task
    def cancels_itself():
        harness.app.job(current_job().id).cancel()
        try:
            current_job().checkpoint(1)
            steps.append("went on")
        finally:
            steps.append("cleaned up")

    job = cancels_itself.submit()
    harness.drain()
    assert (steps, job.status(), harness.app.metrics()["main"].in_flight) == (["cleaned up"], "cancelled", 0)


def test_only_the_holder_of_the_lease_can_save(store):
    main = store(budget=1, lease=1)

    def save(claim, state, request=None):
        return main.run(checkpoints.save(main.keys, request or main.sender.next(), claim.id, claim.token, state))

    main.submit()
    [old] = main.claim()
    assert not old.has_checkpoint
    assert save(old, b"old")
    for _ in range(2):
        main.advance(5000)
        main.maintain()
    assert not save(old, b"recovered")
    [new] = main.claim()
    assert not save(old, b"replaced")
    assert (new.has_checkpoint, main.run(checkpoints.load(main.keys, new.id))) == (True, b"old")
    [again] = main.claim(1, [new.retried(0, ERROR)])
    assert again.has_checkpoint
    main.exchange(settle=[succeed(again)])
    assert main.run(checkpoints.load(main.keys, new.id)) == b""

    main.submit()
    [dead] = main.claim()
    save(dead, b"kept")
    main.exchange(settle=[fail(dead)])
    assert main.run(checkpoints.load(main.keys, dead.id)) == b"kept"
    main.advance(15 * 86_400_000)
    main.maintain()
    assert main.run(checkpoints.load(main.keys, dead.id)) == b""


def test_snooze_uses_no_retry_and_is_no_failure(harness):
    app, attempts, heard = harness.app, [], []
    app.on("retried", heard.append)
    main = app.profile("main", budget=1, breaker=fleet.Breaker(min_calls=1))

    @main.task(on_error=lambda *args: heard.append(args))
    async def poll():
        attempts.append(current_job().attempt)
        if len(attempts) == 1:
            raise Snooze(timedelta(seconds=30))
        async with asyncio.TaskGroup() as group:
            group.create_task(snooze_if(len(attempts) < 5))
        return "ready"

    async def snooze_if(wanted):
        if wanted:
            raise Snooze(0)

    job = poll.submit()
    assert (harness.drain(), job.status(), app.metrics()["main"].in_flight) == (1, "delayed", 0)
    harness.advance(29)
    assert harness.drain() == 0
    harness.advance(1)
    assert (job.result(), attempts, heard) == ("ready", [1] * 5, [])


def test_snooze_hides_no_error_and_keeps_a_keys_order(harness):
    main, ran = harness.app.profile("main", budget=2, key_budget=1), []

    @main.task
    def mixed():
        raise ExceptionGroup("two", [Snooze(1), OSError("disk")])

    @main.task(key=lambda name: "k")
    def step(name):
        ran.append(name)
        if len(ran) == 1:
            raise Snooze(5)

    job = mixed.submit()
    step.submit("a"), step.submit("b")
    harness.drain()
    harness.advance(5)
    harness.drain()
    assert ran == ["a", "a", "b"]
    with pytest.raises(TaskFailed, match="disk"):
        job.result()


@pytest.mark.parametrize("after", ["30", None, float("nan"), float("inf"), True])
def test_a_bad_snooze_is_refused(after):
    with pytest.raises(ConfigError, match="Snooze takes"):
        Snooze(after)


def test_progress_works_in_a_job_and_in_a_direct_call(harness):
    @harness.app.profile("main", budget=1).task
    def count():
        fleet.progress(1, 2)
        return "done"

    assert count() == "done"
    assert count.submit().wait().progress == (1, 2)


def test_a_full_redis_takes_only_checkpoints_that_need_little_more_memory(own_server):
    server = own_server()
    main = Store(server, budget=1)
    main.submit()
    [claim] = main.claim()

    def save(size):
        return main.run(checkpoints.save(main.keys, main.sender.next(), claim.id, claim.token, bytes(size)))

    save(50_000)
    server.client.config_set("maxmemory", 1)
    with pytest.raises(fleet.Unavailable):
        save(60_000)
    assert (save(50_000), save(10), save(4000)) == (True, True, True)
    main.close()


def test_a_job_whose_checkpoint_old_code_cannot_read_waits_for_new_code(project):
    source = """
        import enum
        Step = app.register(enum.Enum("Step", STEPS))

        @app.profile("main", budget=1).task
        def long():
            job = fleet.current_job()
            if not job.last_checkpoint:
                job.checkpoint(list(Step)[-1])
                raise fleet.Snooze(0)
            return job.last_checkpoint.name
    """
    old = project.load(source.replace("STEPS", "'A'"), "old")
    new = project.load(source.replace("STEPS", "'A B'"), "new")
    job = new.long.submit()
    new.app.run_one()
    old.app.drain()
    assert (job.status(), job.info().error.type) == ("queued", "DefinitionMismatch")
    assert (new.app.drain(), job.result(0), job.info().attempts) == (1, "B", 1)
