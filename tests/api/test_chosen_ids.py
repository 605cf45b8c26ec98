"""`options(id=)` names a job, and `forget` frees the name."""

import asyncio
import itertools
import threading
import uuid
from types import SimpleNamespace

import pytest

import fleet
from fleet.store import jobs as stored_jobs
from tests.support.servers import until
from tests.support.stores import succeed


@pytest.fixture
def double(app):
    return app.profile("main", budget=2, max_queue=2).task(lambda n: 2 * n, name="a", aliases=["old"])


@pytest.mark.parametrize("chosen", ["import-42", "acme:report.2027", 7, uuid.UUID(int=5), "x" * 128])
def test_every_way_to_submit_gives_the_same_job(app, double, chosen):
    named, first = double.options(id=chosen), double.options(id=chosen).submit(1)
    double.submit(0)

    async def awaited():
        together = await asyncio.gather(*(named.aio.submit(n) for n in range(3)))
        return [*together, (await named.aio.dispatch(2)).job, await app.aio.submit("main", "a", (2,), id=chosen)]

    again = [named.submit(2), named.prepare(2)(), app.submit("main", "old", (2,), id=chosen), *asyncio.run(awaited())]
    assert {job.id for job in again} == {first.id} == {f"main:{chosen}"}
    assert app.drain() == 2
    assert named.call(2) == named.options(deadline=60).call(2) == app.job(first.id).result() == 2
    assert named.dispatch(2) == fleet.Admission(queued=True, job=first)
    assert (app.metrics()["main"].submitted, app.metrics()["main"].shed) == (2, 0)


def test_forgetting_frees_the_id(app, double):
    job = double.options(id="x").submit(1)
    with pytest.raises(fleet.FleetError, match="has not ended"):
        job.forget()
    app.drain()
    job.forget()
    asyncio.run(job.aio.forget())
    with pytest.raises(fleet.JobNotFound):
        job.result()
    assert double.options(id="x").dispatch(2) == fleet.Admission(admitted=True, result=4, job=job)


def test_an_id_that_another_task_has_is_an_error(app, double):
    other = double.profile.task(lambda n: n, name="b", fallback=lambda n: "fallback").options(id="x")
    double.options(id="x").submit(1)
    for submit in (other.submit, other.call, other.dispatch, lambda n: asyncio.run(other.aio.submit(n))):
        with pytest.raises(fleet.IdConflict, match="main:x belongs to a job of task 'a'"):
            submit(1)


def test_a_submit_waits_for_the_work_of_a_forgotten_job_to_stop(app, store, double, monkeypatch):
    main, job = store(budget=2), double.options(id="x").submit(1)
    [claim] = main.claim()
    job.cancel(), job.forget()
    with monkeypatch.context() as patch, pytest.raises(fleet.IdConflict, match="has not stopped"):
        patch.setattr("fleet.client.chosen_ids.time", SimpleNamespace(monotonic=itertools.count(step=3).__next__))
        double.options(id="x").submit(2)

    def stop_the_work(seconds):
        main.exchange(settle=[claim.released(0)])
        return fleet.transport.plans.pause(seconds)

    monkeypatch.setattr("fleet.client.chosen_ids.pause", stop_the_work)
    assert double.options(id="x").submit(2).arguments() == ([2], {})


@pytest.mark.parametrize("chosen", ["", "a b", "a/b", "a~1", "é", "-a", "..", "a\n", "x" * 129, True, 1.5])
def test_an_id_that_is_not_a_plain_word_is_refused(double, chosen):
    with pytest.raises(fleet.ConfigError, match="id must be"):
        double.options(id=chosen)


def test_an_id_does_not_go_with_many_jobs(app, double):
    named = double.options(id="x")
    for wrong in (
        lambda: named.submit_many([(1,)]),
        lambda: named.options(unique="u"),
        lambda: app.schedules.put("often", named, (1,), every=60),
    ):
        with pytest.raises(fleet.ConfigError, match=r"\bid\b"):
            wrong()
    assert named.options(id=None).submit(1).id != "main:x"


def test_the_end_of_a_job_with_the_same_id_in_another_database_is_not_believed(app, server, double):
    with fleet.Fleet(server.url.removesuffix("/0") + "/1") as other:
        theirs = other.profile("main", budget=1).task(lambda n: "theirs", name="a")
        job, got = double.options(id="x").submit(1), []
        waiter = threading.Thread(target=lambda: got.append(job.result(60)))
        waiter.start()
        until(lambda: server.client.pubsub_shardnumsub("fleet:{main}:endings")[0][1])
        theirs.options(id="x").dispatch(1)
        app.drain()
        waiter.join()
    assert got == [2]


def test_a_read_that_was_under_way_does_not_answer_for_the_next_job_with_the_id(app, store, double, monkeypatch):
    main, collect, waits = store(budget=2), stored_jobs.collect_up_to, []
    job, results = double.options(id="x").submit(1), app.backend.connections.results
    main.exchange(settle=[succeed(claim, value=b"\x02") for claim in main.claim()])

    def replace_the_job(*arguments):
        collected = yield from collect(*arguments)
        if not waits:
            job.forget(), double.options(id="x").submit(2)
            main.exchange(settle=[succeed(claim, value=b"\x04") for claim in main.claim()])
            waits.append(asyncio.ensure_future(job.aio.result(60)))
            while len(results._watches["main"][0].waiters["x"]) < 2:
                yield fleet.transport.plans.pause(0.001)
        return collected

    monkeypatch.setattr(stored_jobs, "collect_up_to", replace_the_job)
    assert job.result(60) == 2
    until(waits[0].done)
    assert waits[0].result() == 4


@pytest.mark.parametrize("reraise", [(), [ZeroDivisionError]])
@pytest.mark.parametrize("swept_first", [False, True])
def test_a_failed_flow_that_is_forgotten_at_once_has_had_its_on_error_once(harness, reraise, swept_first):
    heard, profile = [], harness.app.profile("main", budget=1)
    part = profile.task(lambda: 1 / 0, name="part", retries=0)
    job = profile.task(lambda: part.step(), name="whole", on_error=lambda error, info: heard.append(info.id)).submit()
    if swept_first:
        harness.drain()
    with pytest.raises((fleet.TaskFailed, ZeroDivisionError)):
        job.result(reraise=reraise)
    until(lambda: not harness.app.backend.connections.error_hooks.unfinished)
    job.forget()
    harness.drain()
    assert heard == [job.id]
