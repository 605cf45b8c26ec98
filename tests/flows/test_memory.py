"""Flows on a Redis whose memory they could fill."""

import pytest

from fleet import PayloadTooLarge, TaskFailed, Unavailable, group
from tests.flows.conftest import left_in
from tests.support.invariants import check_invariants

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
