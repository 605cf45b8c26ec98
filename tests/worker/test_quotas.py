"""Quotas, costs and `spent`, on real workers."""

import decimal

import numpy as np
import pytest

import fleet
from fleet import ConfigError, Fleet, Quota
from tests.support.servers import until

TASKS = """
    import threading
    from concurrent.futures import ProcessPoolExecutor
    main = app.profile("main", budget=8, executor={executor}, quotas={{"tokens": fleet.Quota(1000, per={per})}})

    @main.task(cost=lambda estimate, *spent: {{"tokens": estimate}})
    def ask(estimate, *spent):
        for tokens in spent:
            if tokens == "hold":
                note("holding")
                hold()
            else:
                fleet.current_job().spent(tokens=tokens)
        return time.monotonic(), estimate

    @main.task(cost={{"tokens": 400}})
    def leave_thread(*spent):
        job = fleet.current_job()
        for tokens in spent:
            job.spent(tokens=tokens)
        threading.Thread(target=lambda: (hold(), job.spent(tokens=500))).start()
"""


def load(project, executor="'thread'", per=3600):
    return project.load(TASKS.format(executor=executor, per=per))


def used(tasks):
    return tasks.app.metrics()["main"].quotas["tokens"].used


@pytest.mark.parametrize("executor", ["'process'", "'thread'", "'async'", "ProcessPoolExecutor(1)"])
def test_spent_corrects_the_estimate_either_way(project, executor):
    tasks = load(project, executor)
    project.worker()
    tasks.ask.call(500, 100, 50)
    assert used(tasks) == 150
    tasks.ask.call(10, 60)
    tasks.ask.call(40)
    assert used(tasks) == 250
    fleet.gather(tasks.ask.submit_many([(5, 1)] * 300))
    assert used(tasks) == 550


def test_more_than_the_estimate_counts_at_once_and_less_only_at_the_end(project):
    tasks = load(project)
    project.worker()
    jobs = [tasks.ask.submit(400, 10, "hold"), tasks.ask.submit(100, 300, "hold")]
    project.noted("holding", 2)
    until(lambda: used(tasks) == 700)
    project.release()
    fleet.gather(jobs)
    assert used(tasks) == 310


@pytest.mark.parametrize(("in_time", "total"), [((), 500), ((100,), 600)])
def test_what_a_thread_spends_after_its_job_has_ended_is_charged(project, in_time, total):
    tasks = load(project)
    project.worker()
    tasks.leave_thread.call(*in_time)
    project.release()
    until(lambda: used(tasks) == total)


def test_callers_that_run_the_work_themselves_are_counted(project):
    tasks = load(project)
    assert tasks.ask.dispatch(500, 100).admitted
    until(lambda: used(tasks) == 100)
    with tasks.main.slot(cost={"tokens": 900}) as slot:
        assert tasks.ask.dispatch(1).queued
        slot.spent(tokens=200)
    assert (used(tasks), tasks.app.drain(), used(tasks)) == (300, 1, 301)


def test_a_job_that_was_submitted_by_name_is_charged_its_cost_once(project):
    tasks = load(project)
    project.worker()
    tasks.ask.call(0)
    with Fleet(project.url) as stranger:
        fleet.gather([stranger.submit("main", "ask", (30,)) for _ in range(20)])
        with pytest.raises(fleet.TaskFailed, match="a cost of 1,001 is more than the whole quota 'tokens'"):
            stranger.submit("main", "ask", (1001,)).result()
    assert used(tasks) == 600


def test_two_workers_keep_to_the_quota(project):
    tasks = load(project, per=0.5)
    project.worker(), project.worker()
    jobs = tasks.ask.submit_many([(cost,) for cost in (300, 50, 700, 100, 20) * 3])
    starts = [
        (job.info().started_at.timestamp(), cost) for job, (_, cost) in zip(jobs, fleet.gather(jobs), strict=True)
    ]
    assert max(sum(cost for at, cost in starts if since <= at < since + 0.45) for since, _ in starts) <= 1000


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        ({"token": 1}, "names 'token', which is not one of the profile's quotas; did you mean 'tokens'"),
        (5, "must be a dict such as"),
        ({"tokens": -1}, "tokens must be from 0"),
        ({"tokens": float("nan")}, "tokens must be from 0"),
        ({"tokens": 10**400}, "tokens must be from 0"),
        ({"tokens": None}, "tokens must be a number"),
        ({"a b": 1}, "a quota's name must be"),
    ],
)
def test_a_bad_cost_is_named(app, cost, message):
    main = app.profile("main", budget=1, quotas={"tokens": Quota(10, per=1)})
    computed = main.task(name="computed", cost=lambda: cost)(lambda: None)
    for use in (
        computed.submit,
        lambda: computed.options(cost=cost),
        lambda: main.task(name="fixed", cost=cost)(lambda: None),
        lambda: main.slot(cost=cost),
    ):
        with pytest.raises(ConfigError, match=message):
            use()


def test_a_cost_function_with_other_parameters_than_its_task_is_named(app):
    main = app.profile("main", budget=1, quotas={"tokens": Quota(10, per=1)})
    ask = main.task(name="ask", cost=lambda prompt, most: {"tokens": most})(lambda prompt: None)
    with pytest.raises(ConfigError, match="the cost of task 'ask' must take the task's own parameters"):
        ask.submit("prompt")


def test_numbers_of_other_types_are_taken(app):
    main = app.profile("main", budget=4, quotas={"dollars": Quota(10, per=60)})
    task = main.task(name="task", weight=lambda cost: np.int64(2), cost=lambda cost: {"dollars": float(cost)})(float)
    for cost in (np.float32(0.5), np.int64(2), decimal.Decimal("0.25"), 1e-7):
        task.options(cost={"dollars": cost}).dispatch(0)
    assert app.metrics()["main"].quotas["dollars"].used == pytest.approx(2.7500001)
