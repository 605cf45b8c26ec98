"""The budget bounds the sum of the slots' weights, and a slot can carry several jobs."""

import pytest

from fleet import Breaker
from fleet.store import formats, profiles
from tests.support.stores import ERROR, fail, ids, succeed


def usage(main):
    return main.metrics().in_flight


def test_a_heavy_job_takes_its_weight_and_light_ones_do_not_overtake_it(store):
    main = store(budget=5)
    [first], [second], light = main.submit(weight=3), main.submit(weight=3), main.submit(5)
    reply = main.exchange(5)
    assert (ids(reply.claim_reply.claims), reply.startable, usage(main)) == ([first], 0, 3)
    assert main.claim(5) == []
    assert ids(main.claim(5, map(succeed, reply.claim_reply.claims))) == [second, *light[:2]]
    assert (usage(main), main.acquire("holder", waits=False)) == (5, None)


def test_a_heavy_job_keeps_its_keys_turn(store):
    main = store(budget=3)
    main.submit(50, key="light")
    running = main.claim(3)
    [heavy] = main.submit(key="heavy", weight=3)
    started = []
    while heavy not in started:
        claims = main.claim(3, [succeed(running.pop(0))])
        running, started = running + claims, started + ids(claims)
    assert len(started) <= 2


def test_a_dispatch_needs_room_for_its_whole_weight(store):
    main = store(budget=5)
    assert main.offer(["first"], weight=3, dispatch="caller").claim_reply
    assert not main.offer(["second"], weight=3, dispatch="caller").claim_reply
    assert (usage(main), main.info("second").state) == (3, "queued")


@pytest.mark.parametrize(
    "settlement",
    [
        succeed,
        fail,
        lambda claim: claim.retried(1, ERROR),
        lambda claim: claim.overdue(1),
        lambda claim: claim.cancelled(1, ERROR, 1),
        lambda claim: claim.put_back(formats.CRASHED),
        # A job that goes back to the queue cannot keep its lease.
        lambda claim: claim.retried(1, ERROR, formats.KEEP_LEASE),
    ],
)
def test_a_slot_weighs_as_its_heaviest_job_until_its_last_job_is_settled(store, settlement):
    main = store(budget=4)
    main.submit(), main.submit(weight=3), main.submit(weight=2)
    claims, seen = main.claim(1, per_slot=3), []
    main.twice = True
    for claim in claims:
        seen.append(usage(main))
        main.exchange(settle=[settlement(claim)])
    assert (seen, usage(main)) == ([3, 3, 3], 0)


def test_slots_are_filled_in_turn_within_the_budget(store):
    main = store(budget=3)
    queued = main.submit(20)
    first = main.claim(2, per_slot=4)
    second = main.claim(2, per_slot=4)
    assert (ids(first), ids(second), usage(main)) == (queued[:8], queued[8:12], 3)
    assert len({claim.slot for claim in first + second}) == 3
    assert main.claim(2, map(succeed, first[1:7]), per_slot=4) == []
    assert ids(main.claim(2, [succeed(first[0])], per_slot=4)) == queued[12:16]


@pytest.mark.parametrize("setting", [{"rate": 1000}, {"breaker": Breaker()}])
def test_a_slot_carries_one_job_under_a_rate_or_a_breaker(store, setting):
    main = store(budget=3, **setting)
    main.submit(20)
    assert len(main.claim(2, per_slot=4)) == 2


def test_a_key_cap_counts_each_job_of_a_slot(store):
    main = store(budget=3, key_budget=2)
    main.submit(20, key="k")
    assert (len(main.claim(3, per_slot=4)), usage(main)) == (2, 1)


def test_a_cancelled_job_keeps_its_weight_until_its_work_has_stopped(store):
    main = store(budget=4)
    [job] = main.submit(weight=4)
    [claim] = main.claim()
    main.cancel(job)
    assert usage(main) == 4
    main.exchange(settle=[claim.released(0)])
    assert usage(main) == 0


def test_recovery_frees_a_slot_with_its_last_lease(store):
    main = store(budget=4, lease=10)
    main.submit(2, weight=3)
    renewed, _ = main.claim(1, per_slot=2)
    for _ in range(3):
        main.advance(4000)
        main.renew([renewed])
    assert (main.maintain().recovered, usage(main)) == (1, 3)
    for _ in range(3):
        main.advance(4000)
        main.maintain()
    assert (usage(main), main.metrics().queued) == (0, 2)


def test_a_revived_job_keeps_its_weight(store):
    main = store(budget=4)
    [job] = main.submit(weight=3)
    main.exchange(settle=map(fail, main.claim()))
    main.revive(job)
    assert (ids(main.claim()), usage(main)) == ([job], 3)


def test_a_lowered_budget_admits_nothing_until_the_usage_is_under_it(store):
    main = store(budget=6)
    main.submit(2, weight=3), main.submit(5)
    first, second = main.claim(6)
    main.run(profiles.override(main.keys, {"budget": 2}))
    assert main.claim(6, [succeed(first)]) == []
    assert len(main.claim(6, [succeed(second)])) == 2


def test_a_repair_counts_the_usage_afresh(store):
    main = store(budget=6)
    main.submit(2, weight=3), main.submit(9)
    main.claim(2, per_slot=2)
    main.client.hset(main.keys.state, mapping={"usage": 0, "writes:begun": 0})
    assert main.acquire("holder")
    assert usage(main) == 5
    main.maintain()
    assert (len(main.claim(6)), usage(main)) == (1, 6)


def test_idle_workers_are_woken_when_a_heavy_job_may_fit(store):
    main = store(budget=4)
    main.submit(weight=2), main.submit(weight=3)
    [running] = main.claim(4)
    with main.client.pubsub() as channel:
        channel.ssubscribe(main.keys.wake)
        assert channel.get_message(timeout=20)["type"] == "ssubscribe"
        # This worker is stopping, so it takes no other job.
        main.exchange(0, [succeed(running)])
        main.client.spublish(main.keys.wake, "that was all")
        assert channel.get_message(timeout=20)["data"] == b""
