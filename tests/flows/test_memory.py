"""Flows on a Redis whose memory they could fill."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet import PayloadTooLarge, ResultTimeout, TaskFailed, Unavailable, group
from fleet.client import result_watcher
from tests.flows.conftest import left_in
from tests.support.invariants import check_invariants
from tests.support.servers import until

MIB = 2**20


@pytest.fixture
def server(own_server):
    server = own_server("--maxmemory", "40mb")
    yield server
    check_invariants(server.client)


def test_a_fan_in_that_would_fill_redis_fails_and_stops(tasks):
    job = group([tasks.make.step(MIB)] * 100).then(tasks.measure).on_failure(tasks.tidy).submit()
    assert tasks.app.drain() == 6
    with pytest.raises(TaskFailed, match="PayloadTooLarge: the values of a group take over 5 MiB"):
        job.result(0)
    assert tasks.ran == [("tidy", "PayloadTooLarge")]


def test_a_fast_step_waits_for_a_slow_one_after_it(tasks):
    jobs = [tasks.make.step(MIB).then(tasks.measure).submit() for _ in range(40)]
    assert tasks.app.drain("far") < 30
    tasks.app.drain()
    assert [job.result(0) for job in jobs] == [MIB] * 40


def test_steps_that_use_values_up_go_first_while_those_hold_the_profile_back(tasks):
    use = tasks.far.task(lambda value: len(value), name="use").options(priority=-1, key="last")
    job = group([tasks.make.step(MIB).then(use)] * 50).submit()
    tasks.app.drain()
    assert job.result(0) == [MIB] * 50


def test_groups_whose_keys_take_turns_do_not_all_stop_halfway(tasks):
    steps = [tasks.make.options(key=tenant).step(MIB // 2) for tenant in range(20)]
    jobs = [group([step] * 8).then(tasks.measure).submit() for step in steps]
    tasks.app.drain()
    assert [job.result(0) for job in jobs] == [8] * 20


@pytest.fixture
def results_of(tasks, monkeypatch):
    """Runs jobs while a caller waits for each of these."""
    monkeypatch.setattr(result_watcher, "POLL_SECONDS", 0.02)

    def wait(*jobs):
        with ThreadPoolExecutor(len(jobs)) as threads:
            waits = [threads.submit(job.result, 20) for job in jobs]
            until(lambda: tasks.app.drain() == 0 and all(each.done() for each in waits))
        return [each.result() for each in waits]

    return wait


def hold_back(tasks):
    """Leaves `far` with results that nobody reads, and a backlog of jobs that are not plain."""
    tasks.make.options(key="backlog").submit_many([(MIB,)] * 150)
    tasks.app.drain()
    assert tasks.app.metrics()["far"].held_by_results


@pytest.mark.parametrize("shape", ["chain", "from another profile", "keyed", "group", "returned", "handled"])
def test_a_flow_that_a_caller_waits_for_goes_on_while_its_profile_is_held_back(tasks, results_of, shape):
    hold_back(tasks)
    add, check = tasks.add, tasks.check
    flow = {
        "chain": check.step(3).then(check).then(check),
        "from another profile": add.step(1).then(check).then(add),
        "keyed": check.options(key="k").step(3).then(check.options(key="k")),
        "group": group(check.step(n % 10 == 0) for n in range(30)).then(tasks.total),
        "returned": add.step(1).then(tasks.fan_out),
        "handled": check.step(3).then(check).on_failure(tasks.tidy),
    }[shape]
    unwanted = check.step(0).then(check).submit()
    assert results_of(flow.submit()) == [3]
    assert unwanted.status() == "queued"


def test_a_flow_that_a_caller_waits_for_needs_no_room_in_the_queue_and_keeps_its_delays(tasks, server, results_of):
    hold_back(tasks)
    server.client.hset("fleet:{far}:state", "max_queue", 10)
    add, check = tasks.add, tasks.check
    delayed = add.step(7).then(check.options(delay=600)).submit()
    keyed = [add.step(n, 0).then(check.options(key="k")).submit() for n in range(3)]
    grouped = group([add.step(4).then(check)]).then(tasks.total).submit()
    tasks.app.drain()
    assert server.client.zcard("fleet:{far}:pending") == 5
    with pytest.raises(ResultTimeout):
        delayed.result(0)
    assert results_of(keyed[-1], grouped) == [2, 5]
    assert [x for name, x in tasks.ran if name == "check" and x != 5] == [0, 1, 2]


def test_a_group_that_a_caller_waits_for_does_not_wait_for_other_leases(tasks, results_of):
    hold_back(tasks)
    with tasks.far.slot():
        assert results_of(group([tasks.check.step(1)] * 2).then(tasks.total).submit()) == [2]


def test_groups_that_callers_wait_for_do_not_all_stop_halfway(tasks, results_of):
    hold_back(tasks)
    jobs = [group([tasks.make.step(MIB // 2)] * 6).then(tasks.measure).submit() for _ in range(6)]
    assert results_of(*reversed(jobs)) == [6] * 6


def test_a_group_with_more_steps_than_are_noted_at_once_ends_before_another_begins(tasks, results_of):
    hold_back(tasks)
    assert results_of(*[group([tasks.check.step(n)] * 25).submit() for n in (1, 2)]) == [[1] * 25, [2] * 25]
    assert len(set(tasks.ran[:25])) == 1


def test_a_group_that_a_caller_waits_for_goes_before_older_ones(tasks, server, results_of):
    tasks.make.submit_many([(MIB,)] * 40)
    tasks.app.drain()
    *_, last = [group([tasks.check.step(MIB)] * 2).then(tasks.total).then(tasks.make).submit() for _ in range(9)]
    with pytest.raises(ResultTimeout):
        last.result(0)
    until(lambda: server.client.exists("fleet:{far}:awaited_groups"))
    assert len(results_of(last)[0]) == 2 * MIB


def test_a_flow_that_is_too_large_for_redis_is_refused_and_leaves_nothing(tasks, server):
    flow = group([tasks.measure.step(b"x" * MIB)] * 11)
    with pytest.raises(PayloadTooLarge, match="take over 10 MiB together"):
        flow.submit()
    assert left_in(server) == []
    job = tasks.far.task(lambda: flow, name="plan").submit()
    assert tasks.app.drain() == 1
    with pytest.raises(TaskFailed, match="take over 10 MiB together"):
        job.result(0)
    job.discard()
    assert left_in(server) == []


def test_a_flow_that_redis_has_no_room_for_leaves_nothing(tasks, server):
    for number in range(28):
        server.client.set(f"other:{number}", b"x" * MIB)
    with pytest.raises(Unavailable, match="out of memory"):
        group([tasks.measure.step(b"x" * MIB)] * 9).submit()
    assert left_in(server) == []
