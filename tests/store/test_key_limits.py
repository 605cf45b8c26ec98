"""A key's cap counts weight, its rate spaces its starts, and it may have limits of its own."""

import random
from collections import Counter

import pytest

from fleet.errors import ConfigError
from fleet.store import formats, key_limits
from tests.support.stores import ERROR, ids, succeed


def set_key(store, key, reset=(), **limits):
    store.run(key_limits.change(store.keys, key, limits, reset))


def submit(store, key, *weights):
    return [store.submit(key=key, weight=weight)[0] for weight in weights]


def dispatch(store, short_id, key, **options):
    """The claim, if the job was leased to its caller."""
    reply = store.offer([short_id], keys=[key], dispatch="caller", **options).claim_reply
    return reply and reply.claims[0]


def wakes(store, action):
    """How often the action wakes every worker."""
    with store.client.pubsub() as listener:
        listener.execute_command("SSUBSCRIBE", store.keys.wake)
        listener.parse_response()
        action()
        store.client.execute_command("SPUBLISH", store.keys.wake, "end")
        return len(list(iter(lambda: listener.parse_response()[2], b"end")))


# Weight


def test_a_heavy_job_waits_for_its_key_and_holds_back_only_that(store):
    main = store(budget=20, key_budget=4)
    a, b = submit(main, "A", 2, 3, 1), submit(main, "B", 1, 1, 1)
    claims = main.claim(20)
    assert sorted(ids(claims)) == sorted([a[0], *b])
    assert main.claim(20) == [], "the light job would fit, but must not overtake"
    assert ids(main.claim(20, map(succeed, claims))) == a[1:]


def test_workers_are_woken_for_a_job_that_goes_before_one_that_does_not_fit_its_key(store):
    main = store(budget=20, key_budget=4)
    submit(main, "A", 2, 3)
    assert len(main.claim(20)) == 1
    assert wakes(main, lambda: main.submit(key="A")) == 0
    assert wakes(main, lambda: main.submit(key="A", priority=1)) == 1
    assert len(main.claim(20)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_the_weights_of_a_keys_running_jobs_never_pass_its_cap(store, seed):
    main, chance, caps = store(budget=1000, key_budget=7), random.Random(seed), {"A": 7, "B": 7, "big": 120}
    set_key(main, "big", budget=120)
    jobs = [(key, chance.choice([1, 2, 2, 2, 3, 7])) for key in chance.choices(list(caps), [1, 1, 6], k=160)]
    about = {submit(main, key, weight)[0]: (key, weight) for key, weight in jobs}
    waiting, running = list(about), []
    while waiting or running:
        chance.shuffle(running)
        ended, running = running[:6], running[6:]
        started = main.claim(256, map(succeed, ended))
        running += started
        used = Counter()
        for key, weight in map(about.get, ids(running)):
            used[key] += weight
        for job in ids(started):
            assert job == next(each for each in waiting if about[each][0] == about[job][0]), "in order"
            waiting.remove(job)
        for key, cap in caps.items():
            following = next((weight for its, weight in map(about.get, waiting) if its == key), cap + 1)
            assert cap - following < used[key] <= cap


@pytest.mark.parametrize("ending", ["retry", "release", "lost", "cancel"])
def test_however_a_heavy_job_leaves_its_weight_goes_with_it(store, ending):
    main = store(budget=20, key_budget=4, lease=4)
    first, _ = submit(main, "A", 3, 4)
    [claim] = main.claim(20)
    if ending == "lost":
        for _ in range(5):
            main.advance(1000)
            main.maintain()
    else:
        if ending == "cancel":
            main.cancel(first)
        main.exchange(settle=[claim.retried(60, ERROR) if ending == "retry" else claim.put_back(formats.RELEASED)])
    assert main.size("running") == 0
    assert len(main.claim(20)) == 1


def test_a_new_cap_counts_the_weight_that_is_running_already(store):
    main = store(budget=20)
    submit(main, "A", 3)
    main.claim()
    set_key(main, "A", budget=4)
    light, _ = submit(main, "A", 1, 1)
    assert ids(main.claim(20)) == [light]


def test_dispatch_counts_weight(store):
    main = store(budget=20, key_budget=4)
    assert dispatch(main, "x", "A", weight=3)
    assert not dispatch(main, "y", "A", weight=2)


@pytest.mark.parametrize("ending", ["starts", "is cancelled"])
def test_light_jobs_leave_room_for_their_keys_heavy_job_in_another_domain(store, ending):
    main = store(budget=20, key_budget=4)
    main.client.zadd(main.keys.named("domains"), {"": main.now + 60_000, "gpu": main.now + 60_000})
    submit(main, "A", 1, 1, 1, 1)
    running = main.claim(20)
    [heavy] = main.submit(key="A", weight=4, domains=["gpu"])
    light = submit(main, "A", 1, 1)
    for claim in running:
        assert main.claim(20, [succeed(claim)]) == []
    assert not dispatch(main, "x", "A", domains=["other"])
    if ending == "starts":
        main.exchange(settle=map(succeed, main.claim(20, domain="gpu")), domain="gpu")
    else:
        main.cancel(heavy)
        main.advance(round(main.exchange(20).ask_again_in * 1000))
    assert ids(main.claim(20)) == light


def test_a_job_that_was_only_measured_has_used_no_start(store):
    main = store(budget=20, rate=0.1, key_rate=0.1)
    first, _ = submit(main, "A", 1, 1)
    [claim] = main.claim(20)
    [again] = main.claim(20, [(claim.id, claim.token, b"measured 0", b"+3")])
    assert (ids([again]), again.weight, again.attempt) == ([first], 3, 1)
    assert main.claim(20, [succeed(again)]) == []


def test_a_job_above_a_lowered_cap_blocks_nothing_and_runs_once_it_is_raised(store):
    main = store(budget=20, key_budget=8)
    heavy, light = submit(main, "A", 6, 1)
    set_key(main, "A", budget=4)
    claims = main.claim(20)
    assert ids(claims) == [light]
    set_key(main, "A", reset=["budget"])
    assert ids(main.claim(20)) == [heavy]


def test_a_repair_keeps_the_weight_of_reserved_and_running_jobs(store):
    main = store(budget=20, key_budget=4)
    submit(main, "A", 2, 2, 1)
    assert len(main.claim(1, reserve=5, short_tasks=b"a")) == 2
    main.client.zremrangebylex(main.keys.named("running"), "[weight/", "+")
    main.client.hincrby(main.keys.state, "writes:begun")
    main.maintain()
    assert main.claim(20) == []


# Rate


@pytest.mark.parametrize(("rate", "seconds"), [(0.2, 60), (3, 5), (40, 1), (700, 0.2)])
def test_each_key_starts_at_its_rate_if_workers_ask_when_they_are_told(store, rate, seconds):
    main = store(budget=1000, key_rate=rate)
    owners = {job: key for key in "AB" for job in main.submit(250, key=key)}
    starts, end, claims = Counter(), main.now + seconds * 1000, []
    while main.now < end:
        reply = main.exchange(256, map(succeed, claims))
        claims = reply.claim_reply.claims
        assert claims, "it was not woken early"
        starts.update(map(owners.get, ids(claims)))
        main.advance(round(reply.ask_again_in * 1000))
    assert starts["A"] == starts["B"]
    assert rate * seconds <= starts["A"] <= rate * (seconds + 0.02) + 1


def test_jobs_without_a_key_have_no_key_rate(store):
    main = store(budget=10, key_rate=1)
    main.submit(3, key="A")
    main.submit(3)
    assert len(main.claim(10)) == 4


def test_keys_that_wait_for_their_rate_cost_the_exchange_nothing(store):
    main = store(budget=20_000, key_rate=0.01)

    def cost(keys):
        for start in range(0, len(keys), 250):
            for copy in "xy":
                main.offer([copy + key for key in keys[start : start + 250]], keys=keys[start : start + 250])
        while main.claim(256):
            pass
        main.submit(5, keys=[f"{len(keys)}-{n}" for n in range(5)])
        return main.commands(lambda: main.claim(5))

    assert cost([f"few{n}" for n in range(10)]) == cost([f"many{n}" for n in range(2000)])


def test_a_rate_outlasts_a_keys_jobs_and_is_then_forgotten(store):
    main = store(budget=10, key_rate=1)
    main.exchange(settle=[succeed(dispatch(main, "x", "A"))])
    main.advance(500)
    main.maintain()
    assert not dispatch(main, "y", "A")
    assert dispatch(main, "z", "B")
    main.advance(500)
    main.exchange(settle=map(succeed, main.claim()))
    main.advance(1010)
    main.maintain()
    assert main.size("key_times") == 0


def test_other_workers_are_woken_only_for_a_time_that_they_cannot_know(store):
    main = store(budget=10, key_rate=1)
    main.submit(5, key="A")
    assert wakes(main, main.claim) == 1
    main.advance(1000)
    assert wakes(main, main.claim) == 0
    set_key(main, "B", rate=10)
    main.submit(5, key="B")
    assert wakes(main, main.claim) == 1


def test_a_key_with_a_rate_is_neither_reserved_nor_overtaken(store):
    main = store(budget=2)
    set_key(main, "B", rate=1000)
    a, b = main.submit(9, key="A"), main.submit(9, key="B")
    assert ids(main.claim(1, reserve=9, short_tasks=b"a")) == a[:1]
    assert ids(main.claim(1, reserve=9, short_tasks=b"a")) == [b[0], a[1]]


@pytest.mark.parametrize("setting", ["rate", "key_rate", "own"])
def test_a_raised_rate_takes_effect_at_once(store, setting):
    main = store(budget=10, **{"rate" if setting == "rate" else "key_rate": 0.001})
    main.submit(5, key="A")
    assert len(main.claim(5)) == 1
    if setting == "own":
        set_key(main, "A", rate=10)
    else:
        main.declare(budget=10, **{setting: 10})
        main.maintain()
    for _ in range(2):
        main.advance(100)
        assert len(main.claim(5)) == 1


# Limits of its own


@pytest.mark.parametrize("key_budget", [None, 1])
def test_a_key_has_its_own_cap_until_that_is_lifted_or_reset(store, key_budget):
    main = store(budget=100, key_budget=key_budget)
    owners = {job: key for key in "AB" for job in main.submit(10, key=key)}
    set_key(main, "A", budget=3)
    assert Counter(map(owners.get, ids(main.claim(100)))) == {"A": 3, "B": key_budget or 10}
    assert wakes(main, lambda: set_key(main, "A", budget=None)) == 1
    assert len(main.claim(2)) == 2
    set_key(main, "A", reset=["budget"])
    assert len(main.claim(100)) == (0 if key_budget else 5)
    assert main.size("key_settings") == 0


def test_an_own_cap_of_1_keeps_strict_order(store):
    main = store(budget=5)
    set_key(main, "A", budget=1)
    first, _ = main.submit(2, key="A")
    [claim] = main.claim(5)
    assert main.claim(5, [claim.retried(1, ERROR)]) == []
    main.advance(1000)
    assert ids(main.claim(5)) == [first]


def test_a_key_has_its_own_max_queue(store):
    main = store(budget=5, key_max_queue=2)
    set_key(main, "A", max_queue=4)
    set_key(main, "B", max_queue=None)
    assert [len(main.submit(9, key=key)) for key in "ABC"] == [4, 9, 2]


def test_workers_are_told_how_many_jobs_a_keys_own_cap_lets_start(store):
    main = store(budget=100)
    set_key(main, "A", budget=2)
    main.submit(50, key="A")
    assert main.exchange().ready == 2


def test_only_so_many_keys_have_their_own_limits(store, monkeypatch):
    monkeypatch.setattr("fleet.model.key_limits.MAX_KEYS", 2)
    main = store(budget=5)
    for key in "ABA":
        set_key(main, key, budget=1)
    with pytest.raises(ConfigError, match="already has 2 keys"):
        set_key(main, "C", budget=1)
    set_key(main, "B", reset=["budget"])
    set_key(main, "C", budget=1)
