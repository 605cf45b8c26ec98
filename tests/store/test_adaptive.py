"""An adaptive budget, with the real scripts against simulated services. Lengths are in ms."""

import pytest

from fleet import Adaptive, Quota
from fleet.store import keys, profiles, throttles
from fleet.util.ids import new_ids
from tests.support.services import FAILED, SUCCEEDED, THROTTLED, TIMED_OUT, Service, Simulation
from tests.support.stores import ERROR, succeed

BOUNDS = {"budget": 200, "adaptive": Adaptive(min=4, max=200)}


def about(ms):
    return lambda chance: ms * chance.uniform(0.8, 1.2)


def mixed(chance):
    return chance.choice((10, 1000))


def log_normal(chance):
    return 500 * chance.lognormvariate(-0.5, 1)


class Workers:
    """Keeps a backlog, and runs it."""

    def __init__(self, store, throttle=b" throttle=500", batches="", **options):
        self.store, self.throttle, self.batches, self.options, self.queued = store, throttle, batches, options, 0

    def exchange(self, ms, ended, free):
        if self.queued < 250:
            self.store.submit(250, **self.options)
        self.store.advance(ms)
        settlements = [self._settlement(claim, outcome) for slot, outcome in ended for claim in slot]
        reply = self.store.exchange(min(free, 256), settlements, batches=self.batches)
        self.queued, slots = reply.queued, {}
        for claim in reply.claim_reply.claims:
            slots.setdefault(claim.slot if self.batches else claim.id, []).append(claim)
        return list(slots.values()), reply.budget

    def _settlement(self, claim, outcome):
        if outcome == THROTTLED:
            return throttles.released(claim, 0, self.throttle)
        flags = {FAILED: b" fault", TIMED_OUT: b" fault timeout"}
        return succeed(claim) if outcome == SUCCEEDED else claim.retried(0, ERROR, flags[outcome])


class Holders:
    """Callers that take slots for as long as they can get any."""

    def __init__(self, store):
        self.store = store

    def exchange(self, ms, ended, free):
        self.store.advance(ms)
        for short_id, _ in ended:
            self.store.release(short_id)
        held = []
        while self.store.acquire(short_id := new_ids(1)[0], waits=False):
            held.append(short_id)
        return held, budget_of(self.store)


def budget_of(store):
    return int(store.client.hget(store.keys.state, "budget"))


@pytest.fixture
def simulate(store):
    def start(service, tick=100, slots=1000, fleet=Workers, settings=BOUNDS, **options):
        return Simulation(fleet(store(lease=3600, **settings), **options), service, tick, slots)

    return start


def assert_at_capacity(simulation, length, seconds=20):
    simulation.run(20)
    period = simulation.run(seconds)
    assert period.per_second >= 0.9 * simulation.service.capacity * 1000 / length
    assert period.latency < 2 * length
    return period


@pytest.mark.parametrize(("kind", "length"), [("queue", 2000), ("share", 1000), ("throttled", 1000)])
def test_it_follows_a_hidden_capacity(simulate, kind, length):
    simulation = simulate(Service(kind, 0, lambda _: length), tick=length // 20)
    for simulation.service.capacity in (20, 5, 60):
        period = assert_at_capacity(simulation, length)
        assert period.losses <= 6


@pytest.mark.parametrize("kind", ["hang", "fail"])
def test_it_stays_below_where_jobs_fail(simulate, kind):
    simulation = simulate(Service(kind, 12, lambda _: 400, timeout=1200))
    simulation.run(10)
    period = assert_at_capacity(simulation, 400)
    assert period.budget < 13
    assert period.losses < 0.05 * period.per_second * 20


def test_it_comes_down_when_every_job_times_out(simulate):
    simulation = simulate(Service("queue", 30, about(500), timeout=1500))
    simulation.run(15)
    simulation.service.capacity = 5
    assert assert_at_capacity(simulation, 500).losses == 0


def test_it_takes_over_from_a_fixed_budget_that_overloads_the_service(simulate):
    simulation = simulate(Service("queue", 10, about(300)), tick=50, settings={"budget": 60})
    simulation.fleet.store.declare(lease=3600, **BOUNDS)
    assert simulation.run(1).budgets[0] == 60
    assert_at_capacity(simulation, 300, 10)


@pytest.mark.parametrize("length", [mixed, log_normal])
def test_mixed_lengths_do_not_bring_it_down(simulate, length):
    settings = {"budget": 40, "adaptive": Adaptive(min=4, max=40)}
    simulation = simulate(Service("queue", 1000, length), settings=settings)
    simulation.run(20)
    assert simulation.run(60).budget > 36


def test_longer_jobs_do_not_bring_it_down_nor_shorter_ones_up(simulate):
    simulation = simulate(Service("queue", 12, None), tick=50)
    for length in (300, 1200, 300):
        simulation.service.length = about(length)
        assert_at_capacity(simulation, length, 10)


@pytest.mark.parametrize(
    ("slots", "limits"),
    [(10, {}), (1000, {"rate": 20}), (1000, {"quotas": {"requests": Quota(100, per=5)}})],
    ids=["workers", "rate", "quota"],
)
def test_it_does_not_grow_while_something_else_is_the_limit(simulate, slots, limits):
    simulation = simulate(Service("queue", 1000, about(500)), slots=slots, settings=BOUNDS | limits)
    assert max(simulation.run(40).budgets) <= 32


def test_it_sees_that_jobs_of_under_a_millisecond_fill_it(store):
    fast = store(**BOUNDS)
    fast.submit(20)
    claims, start_us = fast.claim(4), fast.now * 1000
    for step in range(1, 800):
        fast.client.set(keys.clock("fleet"), start_us + step * 600)
        fast.submit(4)
        claims = fast.claim(4, [succeed(claim) for claim in claims])
    assert budget_of(fast) > 4


def test_it_stays_as_it_is_while_idle(simulate):
    simulation = simulate(Service("queue", 1000, about(500)), slots=1)
    assert set(simulation.run(30).budgets) == {4}


def test_it_learns_from_slot_holders(simulate):
    assert_at_capacity(simulate(Service("queue", 10, about(1000)), fleet=Holders), 1000, 10)


@pytest.mark.parametrize(("options", "weight"), [({"weight": 6}, 6), ({"batches": "a 3 0"}, 1)])
def test_it_counts_slots_by_their_weight(simulate, options, weight):
    period = assert_at_capacity(simulate(Service("queue", 8, about(1000)), **options), 1000)
    assert 8 * weight <= period.budget < 12 * weight


@pytest.mark.parametrize("weight", [1, 2])
def test_a_throttled_batch_lowers_it_by_one_slot(store, weight):
    main = store(budget=20)
    main.declare(**BOUNDS)
    main.submit(160, weight=weight)
    claims = main.claim(20, batches="a 8 0")
    main.exchange(settle=[throttles.released(claim, 0, b" throttle=500") for claim in claims[:8]])
    assert budget_of(main) == 20 - weight


def test_a_key_that_is_throttled_does_not_lower_it(simulate):
    simulation = simulate(Service("throttled", 1000, about(500)), slots=20, throttle=b" throttle_key=100", key="k")
    before = simulation.run(10).budgets[-1]
    simulation.service.capacity = 0
    period = simulation.run(3)
    assert period.losses
    assert min(period.budgets) == before >= 20


def test_very_long_jobs_cannot_keep_it_at_a_lower_budget_that_it_tests(simulate):
    simulation = simulate(Service("queue", 20, about(500)))
    store = simulation.fleet.store
    while store.metrics().adaptive.reason != "a test of a lower budget":
        assert simulation.now < 60_000
        before, _ = budget_of(store), simulation.run(0.1)
    store.advance(11_000)
    assert store.exchange().budget == before


def test_it_outlasts_deploys_within_its_bounds_and_yields_to_an_operator(simulate):
    simulation = simulate(Service("queue", 1000, about(500)), settings=BOUNDS | {"adaptive": Adaptive(min=4, max=24)})
    store = simulation.fleet.store

    def state():
        metrics = store.metrics()
        return metrics.budget, metrics.adaptive and (metrics.adaptive.budget, metrics.adaptive.reason)

    assert state() == (4, (4, "it was declared"))
    assert max(simulation.run(5).budgets) == 24
    reached = store.metrics().adaptive
    assert store.now - 5000 < reached.changed_at * 1000 < store.now
    store.declare(budget=24, adaptive=Adaptive(min=4, max=24), lease=3600)
    assert store.metrics().adaptive == reached

    store.run(profiles.override(store.keys, {"budget": 30}))
    assert set(simulation.run(5).budgets[10:]) == {30}
    store.declare(budget=20, adaptive=Adaptive(min=4, max=20), lease=3600)
    assert state() == (30, (20, "its min or max changed"))
    store.run(profiles.override(store.keys, {}, ["budget"]))
    assert state() == (20, (20, "an operator's budget was reset"))

    simulation.run(5)
    simulation.service.capacity = 2
    assert min(simulation.run(40).budgets) == 4
    store.declare(budget=7, lease=3600)
    assert state() == (7, None)
    assert not [name for name in store.client.hkeys(store.keys.state) if name.startswith(b"adaptive")]
