"""The budget bounds the sum of the slots' weights, and a slot can carry several jobs."""

import pytest

from fleet import OverLimit
from fleet.store import formats, jobs, profiles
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
        lambda claim: claim.crashed(ERROR),
        # A job that goes back to the queue cannot keep its lease.
        lambda claim: claim.retried(1, ERROR, formats.KEEP_LEASE),
    ],
)
def test_a_slot_weighs_as_its_heaviest_job_until_its_last_job_is_settled(store, settlement):
    main = store(budget=4)
    main.submit(), main.submit(weight=3), main.submit(weight=2)
    claims, seen = main.claim(1, batches="a 3 0"), []
    main.twice = True
    for claim in claims:
        seen.append(usage(main))
        main.exchange(settle=[settlement(claim)])
    assert (seen, usage(main)) == ([3, 3, 3], 0)


def test_slots_are_filled_in_turn_within_the_budget(store):
    main = store(budget=3)
    queued = main.submit(20)
    first = main.claim(2, batches="a 4 0")
    second = main.claim(2, batches="a 4 0")
    assert (ids(first), ids(second), usage(main)) == (queued[:8], queued[8:12], 3)
    assert len({claim.slot for claim in first + second}) == 3
    assert main.claim(2, map(succeed, first[1:7]), batches="a 4 0") == []
    assert ids(main.claim(2, [succeed(first[0])], batches="a 4 0")) == queued[12:16]


def test_a_key_cap_counts_each_job_of_a_slot(store):
    main = store(budget=3, key_budget=2)
    main.submit(20, key="k")
    assert (len(main.claim(3, batches="a 4 0")), usage(main)) == (2, 1)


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
    renewed, _ = main.claim(1, batches="a 2 0")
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
    main.claim(2, batches="a 2 0")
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


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"priority": 1}, {"dispatch": "caller"}])
def test_a_job_that_weighs_more_than_the_budget_is_refused(store, options):
    main = store(budget=4)
    with pytest.raises(OverLimit, match="a weight of 5 is more than the whole budget of profile 'main', which is 4"):
        main.submit(weight=5, **options)
    with pytest.raises(OverLimit):
        main.acquire("holder", weight=5)
    assert (main.metrics().submitted, main.size("jobs")) == (0, 0)
    main.run(profiles.override(main.keys, {"budget": 5}))
    assert main.submit(weight=5, **options)


def test_a_job_that_weighs_more_than_its_keys_budget_is_refused(store):
    main = store(budget=9, key_budget=4)
    main.run(jobs.check_resources(main.keys, [("+5", ""), ("+4", "k")]))
    for refused in (
        lambda: main.submit(weight=5, key="k"),
        lambda: main.run(jobs.check_resources(main.keys, [("+5", "k")])),
    ):
        with pytest.raises(OverLimit, match="budget of its key"):
            refused()


def test_a_resent_request_gets_its_first_answer_though_the_budget_has_fallen(store):
    main = store(budget=4)
    request = main.sender.next()
    main.offer(["job"], weight=4, request=request)
    main.run(profiles.override(main.keys, {"budget": 2}))
    assert main.offer(["job"], weight=4, request=request).letters == "+"


@pytest.mark.parametrize("key", [None, "k"])
def test_a_job_above_a_lowered_budget_blocks_no_other_and_starts_once_it_is_raised(store, key):
    main = store(budget=4)
    [heavy], [cancelled], light = main.submit(1, key, weight=4), main.submit(1, key, weight=4), main.submit(3, key)
    main.run(profiles.override(main.keys, {"budget": 3}))
    running = main.claim(4)
    assert (ids(running), main.size("oversized"), main.info(heavy).state) == (light, 2, "queued")
    main.cancel(cancelled)
    assert main.claim(4, map(succeed, running)) == []
    main.run(profiles.override(main.keys, {"budget": 4}))
    assert ids(main.claim(4)) == [heavy]


def test_light_jobs_of_another_domain_do_not_starve_a_heavy_one(store):
    main = store(budget=4)
    main.submit(50, domains=["light"])
    running = main.claim(4, domain="light")
    [heavy] = main.submit(weight=4)
    while running:
        assert main.claim(1) == []
        running += main.claim(5 - len(running), [succeed(running.pop(0))], domain="light")
        assert main.metrics().succeeded <= 6
    assert ids(main.claim(1)) == [heavy]


def test_a_heavy_job_goes_first_in_the_end_though_its_domain_runs_the_most(store):
    main = store(budget=10)
    main.submit(weight=5), main.submit(50, domains=["light"])
    main.claim(1)
    running = main.claim(5, domain="light")
    [heavy] = main.submit(weight=5)
    for _ in range(20):
        main.advance(200)
        if started := main.claim(1):
            break
        running += main.claim(6 - len(running), [succeed(running.pop(0))], domain="light")
    assert ids(started) == [heavy]


def test_neither_jobs_nor_later_waiters_starve_a_heavy_slot(store):
    main = store(budget=4)
    main.submit(50)
    running = main.claim(4)
    assert not main.acquire("heavy", weight=4)
    while running:
        running += main.claim(5 - len(running), [succeed(running.pop(0))])
        token = main.acquire("heavy", weight=4)
        assert not main.acquire("light")
        assert main.metrics().succeeded <= 6
    assert (bool(token), usage(main)) == (True, 4)
    main.release("heavy")
    assert (bool(main.acquire("light")), usage(main)) == (True, 1)


def test_short_jobs_of_one_weight_are_reserved_and_take_over_a_slot_of_that_weight(store):
    main = store(budget=6)
    alike, _ = main.submit(4, weight=3), main.submit(weight=2)
    first, second, third, fourth = claims = main.claim(2, reserve=9, short_tasks=b"a")
    assert (ids(claims), usage(main)) == (alike, 6)
    assert main.exchange(settle=[succeed(first), succeed(third)], handovers=[(first, fourth)]).refused == []
    assert usage(main) == 6
    main.exchange(settle=[succeed(fourth)])
    assert usage(main) == 3
    main.exchange(settle=[succeed(second)])
    assert usage(main) == 0


def submit_weights(main, *weights):
    for weight in weights:
        main.submit(weight=weight)


def test_padded_slots_let_jobs_of_any_lighter_weight_be_reserved(store):
    main = store(budget=11)
    submit_weights(main, 1, 3, 2, 4, 1, 5, 1)
    reply = main.exchange(8, reserve=9, short_tasks=b"a", padded_weight=4)
    first, second, *reserved = reply.claim_reply.claims
    assert ([each.weight for each in reserved], usage(main), reply.startable) == ([2, 4, 1], 8, 0)
    reserved[0].padding = 2
    assert main.exchange(settle=[succeed(first)], handovers=[(first, reserved[0])]).refused == []
    assert usage(main) == 8
    assert main.exchange(settle=[succeed(reserved[0])], handovers=[(reserved[0], reserved[2])]).refused == []
    assert usage(main) == 5
    main.exchange(shrunk_slots=[second])
    assert usage(main) == 4
    main.exchange(settle=[succeed(second), succeed(reserved[2])])
    assert usage(main) == 0


def test_a_worker_with_no_padded_slot_takes_the_room_that_is_too_little_to_pad(store):
    main = store(budget=3)
    submit_weights(main, 1, 2, 1)
    assert main.claim(8, padded_weight=4, lightest_slot=4) == []
    assert (len(main.claim(8, padded_weight=4)), usage(main)) == (2, 3)


@pytest.mark.parametrize("has_rival", [False, True])
def test_no_slot_is_padded_while_nothing_may_be_reserved(store, has_rival):
    main = store(budget=8, **({} if has_rival else {"rate": 100}))
    submit_weights(main, 1, 1, 1)
    if has_rival:
        main.submit(domains=["other"])
        assert main.acquire("all", weight=8) and main.claim(1, domain="other") == []
        main.release("all")
    assert (len(main.claim(1, padded_weight=4)), usage(main)) == (1, 1)


def test_a_reserved_job_cannot_take_over_a_lighter_slot(store):
    main = store(budget=6)
    main.submit(), main.submit(weight=3)
    [light] = main.claim(1)
    assert main.claim(0, reserve=1, lightest_slot=1, short_tasks=b"a") == []
    [heavy] = main.claim(0, reserve=1, lightest_slot=3, short_tasks=b"a")
    assert main.exchange(settle=[succeed(light)], handovers=[(light, heavy)]).refused == [heavy.token]


@pytest.mark.parametrize("options", [{}, {"priority": 1}, {"key": "k"}])
def test_workers_are_woken_for_a_job_that_goes_before_one_that_does_not_fit(store, options):
    main = store(budget=4)
    main.submit(), main.submit(weight=4, priority=-1, key=options.get("key"))
    assert len(main.claim(4)) == 1
    with main.client.pubsub() as channel:
        channel.ssubscribe(main.keys.wake)
        assert channel.get_message(timeout=20)["type"] == "ssubscribe"
        main.submit(**options)
        main.client.spublish(main.keys.wake, "that was all")
        assert channel.get_message(timeout=20)["data"] == b""


def test_a_worker_asks_again_when_a_job_that_does_not_fit_expires(store):
    main = store(budget=4)
    main.submit(), main.submit(weight=4, deadline=200), main.submit()
    assert main.exchange(4).ask_again_in == 0.2
