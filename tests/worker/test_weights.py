"""Weights, through each way to queue a job, on real workers."""

import asyncio
import time

import pytest

import fleet
from fleet import ConfigError, OverLimit
from tests.support.servers import until

TASKS = """
    main = app.profile("main", budget=8, executor="{executor}")

    @main.task(weight=lambda weight, seconds=0.03: weight)
    def work(weight, seconds=0.03):
        began = time.monotonic()
        time.sleep(seconds)
        return began, time.monotonic(), weight

    @main.task
    def choose(weight):
        return weight

    @main.task(weight=8)
    def whole():
        return app.metrics()["main"].in_flight

    @main.window(max_items=2, weight=lambda window: 3 * len(window.items))
    def pair(window):
        note("window", app.metrics()["main"].in_flight)

    app.on("started", lambda info: note("started", info.id))
"""


def peak_weight(spans):
    changes = sorted([(began, weight) for began, _, weight in spans] + [(end, -weight) for _, end, weight in spans])
    now = most = 0
    for _, change in changes:
        now += change
        most = max(most, now)
    return most


@pytest.fixture
def tasks(project):
    return project.load(TASKS.format(executor="thread"))


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_the_weights_of_short_jobs_never_pass_the_budget(project, executor):
    tasks = project.load(TASKS.format(executor=executor))
    weights = [weight for weight in (4, 1, 8, 3, 1, 5, 4, 2) for _ in range(60)] + [1, 4, 2, 8] * 25
    jobs = tasks.work.submit_many([(weight, 0.001) for weight in weights])
    project.worker("--slots", 3), project.worker("--slots", 3)
    assert peak_weight(fleet.gather(jobs)) == 8


# Every job counts as short and padding always pays, so that nothing depends on the machine's speed.
PADDED = """
    if sys.argv[0].endswith("fleet-worker"):
        from fleet.engine import forecast
        forecast.HORIZON_SECONDS, forecast.Forecast.use_with_waits = 600, lambda self, jobs: 0
        forecast.Forecast.slow_if_started_before = lambda self: time.monotonic() - 0.02
        fleet.store.work.ASK_AGAIN_SECONDS = 600

    main = app.profile("main", budget=8, executor="{executor}")

    @main.task(weight=lambda weight, holds=False: weight)
    def work(weight, holds=False):
        began = time.monotonic()
        if holds:
            note("holding")
            hold()
        return began, time.monotonic(), weight

    @main.task
    def other():
        pass
"""


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_job_that_turns_slow_gives_back_the_padding_of_its_slot(project, executor):
    tasks = project.load(PADDED.format(executor=executor))
    calls = [(weight,) for weight in (1, 4, 2, 3, 1) * 400]
    jobs = tasks.work.submit_many([*calls, (1, True)])
    project.worker("--slots", 4)
    project.noted("holding")
    assert peak_weight(fleet.gather(jobs[:-1])) <= 8
    with tasks.main.slot(weight=7, wait=20):
        project.release()
        assert jobs[-1].result(20)[2] == 1


def test_beside_a_slow_job_the_room_that_is_too_little_to_pad_is_used(project):
    tasks = project.load(PADDED.format(executor="thread"))
    *earlier, _ = tasks.work.submit_many([*[(weight,) for weight in (1, 5, 5) * 100], (5, True)])
    job = tasks.other.submit()
    project.worker("--slots", 4, "--poll-interval", 600)
    project.noted("holding")
    # A reserved job that went back to the queue may have been overtaken. A heavy one would hold up all behind it.
    for each in earlier:
        each.cancel()
    job.result(20)


def test_a_worker_works_out_a_weight_that_the_producer_could_not(project, tasks):
    project.worker()
    tasks.choose.call(1)
    stranger = fleet.Fleet(project.url)
    project.apps.append(stranger)
    by_name = [stranger.submit("main", "work", (5,)) for _ in range(4)]
    steps = [tasks.choose.step(5).then(tasks.work).submit() for _ in range(4)]
    assert peak_weight([job.result() for job in by_name + steps]) == 5
    assert {job.info().attempts for job in by_name} == {1}
    assert stranger.submit("main", "whole").result() == 8
    tasks.pair.add("key", "a"), tasks.pair.add("key", "b")
    assert project.noted("window")[0].details == [6]
    assert [note.details for note in project.notes("started")].count([by_name[0].id]) == 1
    with pytest.raises(fleet.TaskFailed, match="the weight of task 'work' must be at least 1"):
        stranger.submit("main", "work", (0,)).result()


def test_a_job_has_its_weight_however_it_is_run(project, tasks):
    assert tasks.whole.dispatch().result == 8
    assert tasks.whole.options(weight=3).dispatch().result == 3
    job = tasks.choose.step(2).then(tasks.work).submit()
    assert (tasks.app.drain(), job.result()[2]) == (2, 2)
    project.worker()
    assert tasks.whole.step().submit().result() == 8
    assert tasks.app.submit("main", "whole", weight=2).result() == 2
    tasks.app.schedules.put("often", tasks.whole, every=1, weight=5)
    [tick] = until(
        lambda: [each for each in tasks.app.results("main") if each.id == tasks.app.schedules.get("often").last_job]
    )
    assert tasks.app.job(tick.id).result() == 5


def test_nothing_is_queued_if_a_job_could_never_start(tasks):
    for submit in (
        lambda: tasks.work.submit(9),
        lambda: tasks.work.call(9),
        lambda: tasks.work.dispatch(9),
        lambda: tasks.work.submit_many([(1,)] * 1500 + [(9,)]),
        lambda: list(tasks.work.map([9])),
        lambda: tasks.choose.step(1).then(tasks.work.options(weight=9)).submit(),
        lambda: tasks.app.schedules.put("often", tasks.work, (9,), every=1),
        lambda: tasks.main.acquire(weight=9),
    ):
        with pytest.raises(OverLimit, match="a weight of 9 is more than the whole budget of profile 'main'"):
            submit()
    assert tasks.app.metrics()["main"].submitted == 0


def test_a_map_gives_the_values_before_an_item_that_could_never_start(project, tasks):
    project.worker()
    values = []
    with pytest.raises(OverLimit, match="item 5: a weight of 9"):
        for _, _, weight in tasks.work.map([1, 2, 3, 4, 5, 9, *[1] * 50], [0] * 56):
            values.append(weight)
    assert (values, tasks.app.metrics()["main"].submitted) == ([1, 2, 3, 4, 5], 5)


def test_one_refusal_does_not_fail_the_submits_that_share_its_request(tasks):
    async def submit_all():
        return await asyncio.gather(*map(tasks.work.aio.submit, [1, 2, 9, 3]), return_exceptions=True)

    assert [type(each) for each in asyncio.run(submit_all())] == [fleet.Job, fleet.Job, OverLimit, fleet.Job]
    assert tasks.app.metrics()["main"].submitted == 3


@pytest.mark.parametrize("weight", [0, -1, 1.5, "2", None])
def test_a_weight_must_be_a_whole_number(tasks, weight):
    with pytest.raises(ConfigError, match="the weight of task 'work' must be"):
        tasks.work.submit(weight)
    with pytest.raises(ConfigError, match="a slot's weight must be"):
        tasks.main.slot(weight=weight)


def test_a_slot_takes_its_weight_in_one_step(tasks):
    with tasks.main.slot(weight=5):
        with pytest.raises(fleet.NoSlot):
            tasks.main.acquire(wait=0.05, weight=4)
        assert tasks.app.metrics()["main"].in_flight == 5
        with tasks.main.slot(wait=0, weight=3):
            assert tasks.app.metrics()["main"].in_flight == 8
    assert tasks.app.metrics()["main"].in_flight == 0


def test_a_job_waits_while_the_budget_is_beneath_its_weight(project, tasks):
    heavy = tasks.work.submit(8)
    project.fleet("profile", "set", "main", "--budget", "4")
    project.worker()
    assert tasks.work.call(4)[2] == 4
    raised_at = time.monotonic()
    project.fleet("profile", "reset", "main")
    assert heavy.result(20)[0] > raised_at
