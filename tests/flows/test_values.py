"""What flows give, and how values get from step to step."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest

from fleet import DecodeError, Fleet, Progress, TaskFailed, current_job, group
from fleet.admin.deletion import delete_profile
from tests.flows.conftest import declare, left_in


def run(tasks, flow):
    job = flow.submit()
    tasks.app.drain()
    return job.result(0)


@pytest.mark.compat
def test_steps_chains_and_groups_nest(tasks):
    add, total = tasks.add, tasks.total
    assert run(tasks, add.step(1)) == 2
    assert run(tasks, add.step(1).then(add, by=10).then(tasks.check)) == 12
    sums = group(group(add.step(n) for n in range(size)).then(total) for size in range(4))
    assert run(tasks, group([sums, sums.then(total), group([add.step(0)])])) == [[0, 1, 3, 6], 10, [1]]
    assert run(tasks, add.step(5).then(group([add.step(1), add.step(2)])).then(total)) == 5


def test_an_empty_group_gives_an_empty_list(tasks):
    assert run(tasks, group([]).then(tasks.total)) == 0
    assert run(tasks, tasks.add.step(1).then(group([]))) == []
    assert run(tasks, tasks.fan_out.step(0)) == 0
    assert run(tasks, tasks.near.task(lambda: group([]), name="nothing")) == []
    job = group([group([]), group([])]).submit()
    assert (job.result(), job.status(), job.cancel(), asyncio.run(job.aio.result())) == (
        [[], []],
        "succeeded",
        False,
        [[], []],
    )


def test_a_task_that_returns_a_step_goes_on_as_that_flow_and_holds_no_slot(tasks):
    job = tasks.fan_out.submit(3)
    tasks.app.run_one()
    info, metrics = job.info(), tasks.app.metrics()["far"]
    assert (info.state, info.progress, metrics.in_flight, metrics.flows) == ("running", Progress(0, 7), 0, 1)
    tasks.app.drain()
    assert (job.result(0), job.info().progress) == (6, Progress(7, 7))


def test_a_task_may_return_itself_many_times(tasks):
    @tasks.near.task
    def pages(left, found):
        return pages.step(left - 1, found + left) if left else (found, current_job().depth)

    assert run(tasks, pages.step(150, 0)) == (11325, 151)


def test_dispatch_of_a_task_that_returns_a_step_needs_no_worker_of_its_own_profile(tasks):
    admission = tasks.fan_out.dispatch(2)
    assert (admission.queued, tasks.app.metrics()["near"].queued) == (True, 2)
    tasks.app.drain()
    assert admission.job.result(0) == 3


@pytest.mark.parametrize("size", [400, 500, 40_000, 3_000_000])
def test_large_values_and_arguments_are_freed_once_used(tasks, server, size):
    flow = tasks.make.step(size).then(tasks.measure, extra=b"y" * size)
    job = group([flow, group([tasks.make.step(size)] * 2).then(tasks.measure), tasks.make.step(size)]).submit()
    tasks.app.drain()
    assert job.result(0) == [2 * size, 2, b"x" * size]
    kept = sum(len(value) for name in ("outcomes", "blobs") for value in server.client.hvals(f"fleet:{{far}}:{name}"))
    assert size <= kept < size + 1000 or size == 400
    job.forget()
    assert left_in(server) == []


def test_a_value_stays_until_it_is_needed_whatever_keep_result_says(harness):
    tasks = declare(harness.app)
    large = tasks.near.task(lambda: "x" * 5000, name="large", keep_result=0)
    later = tasks.far.task(lambda values: [len(values[0]), values[1]], name="later")
    job = group([large.step(), tasks.add.step(1)]).then(later.options(delay=30 * 86400)).submit()
    harness.drain()
    harness.advance(29 * 86400)
    assert (harness.drain(), job.status()) == (0, "running")
    harness.advance(86400)
    assert job.result() == [5000, 2]


def test_a_step_whose_value_is_gone_fails_by_name(tasks):
    job = tasks.add.step(999).then(tasks.make).then(tasks.measure).submit()
    assert all(map(tasks.app.run_one, ("near", "far")))
    tasks.app.backend.run(delete_profile(tasks.app.backend, "far", id))
    tasks.app.drain()
    with pytest.raises(TaskFailed, match=rf"{DecodeError.__name__}: step measure .* no longer in Redis"):
        job.result(0)


@dataclass
class Page:
    price: Decimal


def test_each_value_is_decoded_with_the_classes_of_the_task_that_returned_it(tasks):
    @tasks.near.task
    def fetch(n: int) -> Page:
        return Page(Decimal(n))

    price = tasks.far.task(lambda page: page.price, name="price")
    assert run(tasks, group([fetch.step(1), fetch.step(2).then(price)])) == [Page(Decimal(1)), Decimal(2)]


def test_each_step_keeps_its_options_and_headers(tasks):
    seen = []

    @tasks.far.task(key=lambda value, tenant: tenant)
    def note(value, tenant):
        seen.append((tenant, dict(current_job().headers)))

    low = note.options(priority=-1, headers={"own": "low"}).step(0, "a")
    high = tasks.add.step(1).then(note.options(priority=1), "b")
    group([low, high]).options(headers={"own": "flow", "request": "7"}).submit()
    tasks.app.drain("near")
    tasks.app.drain()
    assert seen == [("b", {"own": "flow", "request": "7"}), ("a", {"own": "low", "request": "7"})]


def test_older_flows_go_first(tasks):
    for start in (10, 20):
        tasks.add.step(start).then(tasks.add).submit()
    tasks.app.drain()
    assert [value for _, value in tasks.ran] == [10, 11, 20, 21]


def test_flows_run_in_memory_with_no_worker():
    with Fleet("memory://") as app:
        tasks = declare(app)
        assert tasks.fan_out.step(2).then(tasks.add).call() == 4
        assert asyncio.run(tasks.add.step(1).then(tasks.check).aio.call()) == 2
